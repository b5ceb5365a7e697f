"""Which inputs matter over a region: Sobol's indices, with the model's own uncertainty."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc, t
from sklearn.base import is_classifier

from elmvar.checks import check_probability, seed_from
from elmvar.data.space import Space
from elmvar.explanation.black_box import (
    ROUNDING,
    at_most_inputs,
    fitted,
    like_y,
    means_at,
    output_names,
    training_rows,
)
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report

__all__ = ["Sensitivity", "sensitivity"]

MAX_INPUTS = 500  # the work grows with the square of the inputs

_REPEATS = 8  # scramblings of the sequence, whose spread gives the error of the integration
_POINTS = 1024  # in each, which gives an index of a smooth function to about 0.003
_MOST_ROWS = 2**15  # predicted for each, so that many inputs get fewer points
_FEWEST_POINTS = 128
_DRAWN_SHARE = 4  # a draw costs more than a mean, so it is taken at one point in so many
_DRAWS = 200
MUCH_EXTRAPOLATION = 0.1  # a share; new rows like the training rows have a few per cent


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Each input's share of the variance of the prediction. `sensitivity` makes these.

    Several targets add a last axis to each array.

    Attributes
    ----------
    first_order : ndarray of shape (d,)
        The share that the input explains alone: what knowing it would remove, on average.
    total : ndarray of shape (d,)
        The share that involves the input, alone or with others. Near zero, it can be held fixed.
    first_order_interval, total_interval : tuple of ndarray
        Lower and upper bounds, each (d,), for the indices of the true function.
    level : float
        The intervals' level.
    extrapolating_share : float
        The share of the space that is unlike the training rows.
    names, target_names : tuple of str
        The inputs' names, and the targets'.
    """

    first_order: Array
    total: Array
    first_order_interval: tuple[Array, Array]
    total_interval: tuple[Array, Array]
    level: float
    extrapolating_share: float
    names: tuple[str, ...]
    target_names: tuple[str, ...]


def sensitivity(
    model: Any, space: Any, random_state: Any = None, *, level: float = 0.9
) -> Sensitivity:
    """Sobol's first-order and total indices, with the inputs drawn independently from a space.

    The indices are those of the model's mean. Their intervals allow for the model's uncertainty,
    by repeating the analysis on draws of the true function, and for the integration's error.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        With at most 500 inputs.
    space : list or dict
        For each input, in order or by name: a ``(low, high)`` tuple, a list of equally likely
        levels, a distribution of ``scipy.stats``, or one value to hold it fixed.
    random_state : int or NumPy generator, optional
        Fixes the points and the draws.
    level : float
        The intervals' level.

    Returns
    -------
    Sensitivity
        The indices, one for each input column.

    Warns
    -----
    UserWarning
        If over a tenth of the space is unlike the training rows.

    References
    ----------
    A. Saltelli and others, "Variance based sensitivity analysis of model output. Design and
    estimator for the total sensitivity index", Computer Physics Communications 181, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from elmvar import ELMRegressor, sensitivity
    >>> X = np.random.default_rng(0).uniform(0, 1, (200, 2))
    >>> model = ELMRegressor(random_state=0).fit(X, 2 * X[:, 0] + X[:, 1])
    >>> sensitivity(model, [(0, 1), (0, 1)], random_state=0).total.round(2)
    array([0.8, 0.2])
    """
    region = Space.of(space, fitted(model)._layout, training_rows(model), distributions=True)
    return sobol_indices(model, region, random_state, level)


def sobol_indices(model: Any, space: Space, random_state: Any, level: float) -> Sensitivity:
    """`sensitivity`, for a space that has been checked."""
    level = check_probability("level", level)
    n_inputs = at_most_inputs(model, MAX_INPUTS, "Sobol indices")
    if is_classifier(model):
        raise ValueError("Sobol indices are for a numeric target. For classes, use importances.")
    rng = np.random.default_rng(seed_from(random_state))
    power = int(np.log2(np.clip(_MOST_ROWS / (n_inputs + 2), _FEWEST_POINTS, _POINTS)))
    designs, means = [], []
    for repeat in range(_REPEATS):
        first, second = np.hsplit(qmc.Sobol(2 * n_inputs, seed=rng).random_base2(power), 2)
        designs.append((space.coded(first), space.coded(second)))
        means.append(means_at(model, _swaps(*designs[-1])).reshape(n_inputs + 2, len(first), -1))
        report("Varying the inputs", repeat + 1, _REPEATS + 1)
    estimate = _indices(np.concatenate(means, axis=1))
    scatter = np.std([_indices(values) for values in means], axis=0, ddof=1) / _REPEATS**0.5
    integration = t.ppf((1 + level) / 2, _REPEATS - 1) * scatter

    few = slice(2**power // _DRAWN_SHARE)
    first, second = (rows[few] for rows in designs[0])
    draws, extrapolating_share = _draws(model, list(_swaps(first, second)), rng)
    drawn = _indices(draws.reshape(n_inputs + 2, len(first), -1, _DRAWS))
    # Draws are rougher than the mean, which lifts all their total indices. Their distance from the
    # mean's index is therefore allowed on both sides of it.
    distances = np.abs(drawn - _indices(means[0][:, few])[..., None])
    model_error = np.quantile(distances, level, axis=-1)

    reach = np.hypot(model_error, integration)
    index, lower, upper = (
        like_y(model, np.clip(estimate + side * reach, 0, 1)) for side in (0, -1, 1)
    )
    _warn(estimate[1], output_names(model), extrapolating_share)
    return Sensitivity(
        first_order=index[0],
        total=index[1],
        first_order_interval=(lower[0], upper[0]),
        total_interval=(lower[1], upper[1]),
        level=level,
        extrapolating_share=extrapolating_share,
        names=space.layout.labels,
        target_names=output_names(model),
    )


def _swaps(first: Array, second: Array) -> Iterator[Array]:
    """Saltelli's design: two samples A and B, then A with each column in turn taken from B."""
    yield from (first, second)
    for is_swapped in np.eye(first.shape[1], dtype=bool):
        yield np.where(is_swapped, second, first)


def _indices(values: Array) -> Array:
    """First-order and total indices (2, d, ...) from a function at `_swaps`, (d + 2, n, ...).

    With V the variance of f over A and B, and Aᵢ for A with column i taken from B:

        first-order Sᵢ = mean[f(B) (f(Aᵢ) − f(A))] / V      (Saltelli and others, 2010)
        total       Tᵢ = mean[(f(Aᵢ) − f(A))²] / 2V         (Jansen, 1999)

    Sᵢ is capped at Tᵢ, and both are 0 where f is constant.
    """
    centred = values - values[:2].mean(axis=(0, 1))
    first, second, swapped = centred[0], centred[1], centred[2:]
    variance = np.mean(centred[:2] ** 2, axis=(0, 1))
    varies = np.sqrt(variance) > ROUNDING * np.abs(values[0, 0])
    total = np.mean((swapped - first) ** 2, axis=1) / 2
    first_order = np.minimum(np.mean(second * (swapped - first), axis=1), total)
    return np.asarray(np.array([first_order, total]) / np.where(varies, variance, np.inf))


def _draws(model: Any, pieces: list[Array], rng: np.random.Generator) -> tuple[Array, float]:
    """Plausible true functions at coded rows, (n, targets, draws), and the share extrapolating."""
    draws = model._draws(pieces, _DRAWS, "confidence", int(rng.integers(2**63)))
    blocks = model._map_coded(iter(pieces[:2]), lambda ensemble, rows: ensemble.moments(rows))
    outside = [np.any([part.extrapolating for part in block], axis=0) for block in blocks]
    return np.moveaxis(np.atleast_3d(draws), 0, -1), float(np.concatenate(outside).mean())


def _warn(totals: Array, targets: tuple[str, ...], extrapolating_share: float) -> None:
    if constant := [name for name, total in zip(targets, totals.T, strict=True) if not total.any()]:
        which = f" of {', '.join(map(repr, constant))}" * (len(targets) > 1)
        warnings.warn(
            f"The prediction{which} does not vary over this space, so its indices are zero.",
            stacklevel=4,
        )
    if extrapolating_share > MUCH_EXTRAPOLATION:
        warnings.warn(
            f"{extrapolating_share:.0%} of the space is unlike the training rows, so the indices "
            "rest partly on guesses. Check the ranges and the levels' spelling, or add rows there.",
            stacklevel=4,
        )
