"""How much better a model does than a reference prediction."""


def skill(loss: float, reference_loss: float) -> float | None:
    """1 − loss / reference_loss, or None where the reference makes no error to improve on.

    It is 1 for a perfect model, and negative for one that is worse than the reference. R² is the
    skill of the squared error, with the rows' own average as the reference.
    """
    return float(1 - loss / reference_loss) if reference_loss > 0 else None
