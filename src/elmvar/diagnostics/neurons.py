"""What the hidden neurons do over the data: Dudek's slope functions, and how many are flat."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.checks import check_number
from elmvar.diagnostics.sweep import Sweep, position
from elmvar.explanation.black_box import fitted
from elmvar.linalg.ridge import Member
from elmvar.models.classic.model import ClassicEnsemble
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.informed import InformedModel
from elmvar.neurons.layer import LINEAR, Basis, Layer, with_ones
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import block_rows


@dataclass(frozen=True, eq=False)
class SlopeFunctions:
    """Dudek's percentage slope functions. Each peaks at 100, or is 0 if nothing moves.

    Attributes
    ----------
    name : str
        The input that moves.
    x : ndarray of shape (k,)
        Its values.
    target : ndarray of shape (k,) or None
        Equation (7), of the true function if one was given.
    fitted : ndarray of shape (k,)
        Equation (7), of the model's prediction.
    activations : ndarray of shape (k,)
        Equation (8), of the neurons.
    weighted : ndarray of shape (k,)
        Equation (9), of the neurons times their output weights.
    """

    name: str
    x: Array
    target: Array | None
    fitted: Array
    activations: Array
    weighted: Array


def slope_functions(
    model: Any,
    X: Any,
    *,
    along: int | str | None = None,
    function: Callable[[Any], Any] | None = None,
    at: int | None = None,
    target: int | str = 0,
    n_points: int = 501,
) -> SlopeFunctions:
    """Where along one input the neurons are steep, beside where the target is.

    Neurons that are flat where the target is steep cannot follow it. Slopes are central
    differences, and the means of equations (8) and (9) run over every member's neurons.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        Rows that give the moving input its range, and the other inputs their values.
    along : str or int, optional
        The number or date that moves, by name or position. Needed if there are several inputs.
    function : callable, optional
        The true function. It gets rows of the same type as ``X``, and returns one value for each.
    at : int, optional
        Hold the other inputs at this row of ``X``, not at their medians or commonest classes.
    target : str or int
        Which of several targets, by name or position.
    n_points : int
        The number of evenly spaced values.

    Returns
    -------
    SlopeFunctions
        The curves, as percentages of their maxima.

    References
    ----------
    G. Dudek, "Extreme Learning Machine as a function approximator: initialization of input weights
    and biases".

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets
    >>> data = datasets.dudek(1000, random_state=0)
    >>> model = ClassicELM(1, activation="gaussian", random_state=0).fit(data.X, data.y)
    >>> slopes = slope_functions(model, data.X, function=data.function)
    >>> round(float(slopes.x[slopes.target.argmax()]), 1)
    1.0
    """
    sweep = Sweep.of(model, X, along, at, n_points)
    ensemble = _ensemble(model, target)
    below, above = sweep.neighbours()
    here, left, right = (_inputs(ensemble, sweep.rows(x)) for x in (sweep.grid, below, above))
    plain, weighted = np.zeros((2, n_points))
    for member, share in zip(ensemble.members, _member_shares(ensemble), strict=True):
        layer, neurons = member.layer, _neurons(member.layer)
        # Both sides use one cell's neurons: the seam between two cells is no neuron's slope.
        for cell, rows in layer.split(here):
            rise = layer.hidden(right[:, rows], cell) - layer.hidden(left[:, rows], cell)
            rise = np.abs(rise[neurons])
            plain[rows] += rise.sum(axis=0)
            weighted[rows] += share * np.abs(member.output_weights[cell, neurons]) @ rise

    def percent(rise: Array) -> Array:
        slope = np.abs(rise) / (above - below)
        return np.asarray(100 * (slope / (slope.max() or 1)))

    def true(values: Array) -> Array:
        assert function is not None
        return _evaluate(function, sweep.rows_like(X, values))

    return SlopeFunctions(
        sweep.name,
        sweep.x,
        target=None if function is None else percent(true(above) - true(below)),
        fitted=percent(ensemble.mean(sweep.rows(above)) - ensemble.mean(sweep.rows(below))),
        activations=percent(plain),
        weighted=percent(weighted),
    )


def flat_share(model: Any, X: Any, *, tolerance: float = 0.01, target: int | str = 0) -> float:
    """The share of the neurons whose output hardly changes over some rows.

    Direct linear terms are not counted. A neuron that serves one region is judged on that region's
    rows, if it has two.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        The rows, usually those of training.
    tolerance : float
        The most that a flat neuron moves, in the activation's own units: a sigmoid spans 0 to 1.
    target : str or int
        Which of several targets, by name or position.

    Returns
    -------
    float
        The share, from 0 to 1.

    References
    ----------
    G. Dudek, "Extreme Learning Machine as a function approximator: initialization of input weights
    and biases".

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, diagnostics
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> diagnostics.flat_share(model, data.X)
    0.0
    """
    tolerance = check_number("tolerance", tolerance, at_least=0)
    ensemble = _ensemble(model, target)
    layers = [member.layer for member in ensemble.members]
    lowest = [np.full((layer.n_cells, layer.n_neurons), np.inf) for layer in layers]
    highest = [-low for low in lowest]
    counts = [np.zeros(layer.n_cells) for layer in layers]
    step = block_rows(ensemble.floats_per_row)
    for piece in model._coded(X):
        for start in range(0, len(piece), step):
            inputs = _inputs(ensemble, np.asarray(piece[start : start + step], dtype=float))
            for layer, low, high, count in zip(layers, lowest, highest, counts, strict=True):
                for cell, rows in layer.split(inputs):
                    hidden = layer.hidden(inputs[:, rows], cell)
                    low[cell] = np.minimum(low[cell], hidden.min(axis=1))
                    high[cell] = np.maximum(high[cell], hidden.max(axis=1))
                    count[cell] += hidden.shape[1]
    if max(count.sum() for count in counts) < 2:
        raise ValueError("X has one row, over which every neuron is flat. Give the training rows.")
    spans = np.concatenate(
        [
            (high - low)[count > 1][:, _neurons(layer)].ravel()
            for layer, low, high, count in zip(layers, lowest, highest, counts, strict=True)
        ]
    )
    return float(np.sum(spans <= tolerance) / max(len(spans), 1))


def basis_functions(sweep: Sweep, target: int | str, member: int | None, weighted: bool) -> Array:
    """One member's h_i(x), or β_i h_i(x), along the sweep: (neurons, k).

    The default member has the most weight. A neuron is NaN outside the cell that it serves.
    """
    ensemble = _ensemble(sweep.model, target)
    if member is None:
        bent = [_neurons(each.layer).any() for each in ensemble.members]
        member = int(np.argmax(_member_shares(ensemble) * bent))
    chosen: Member = ensemble.members[
        position("member", member, [str(index) for index in range(len(ensemble.members))])
    ]
    inputs, neurons = _inputs(ensemble, sweep.rows(sweep.grid)), _neurons(chosen.layer)
    curves = []
    for cell, rows in chosen.layer.split(inputs):
        values = np.full((len(neurons), len(sweep.grid)), np.nan)
        values[:, rows] = chosen.layer.hidden(inputs[:, rows], cell)
        if weighted:
            values *= _target_scale(ensemble) * chosen.output_weights[cell][:, None]
        curves.append(values[neurons])
    return np.concatenate(curves)


def _ensemble(model: Any, target: int | str) -> Any:
    ensemble = fitted(model)._ensembles[position("target", target, model.target_names_)]
    if isinstance(ensemble, InformedModel):
        raise ValueError("This target's neurons read other targets too. Fit it alone to see them.")
    if isinstance(ensemble, ExactEnsemble):
        raise ValueError(
            "A model of exact runs has no hidden neurons to look at. plot.bands shows its fit."
        )
    return ensemble


def _inputs(ensemble: Any, coded: Array) -> Array:
    """Coded rows as the ensemble's layers take them."""
    if isinstance(ensemble, ClassicEnsemble):
        return with_ones(coded)
    return np.asarray(ensemble.member_inputs(coded))


def _target_scale(ensemble: Any) -> float:
    return 1.0 if isinstance(ensemble, ClassicEnsemble) else float(ensemble.preprocessor.scale)


def _member_shares(ensemble: Any) -> Array:
    if isinstance(ensemble, ClassicEnsemble):
        return np.full(len(ensemble.members), 1 / len(ensemble.members))
    return np.asarray(ensemble.member_weights)


def _neurons(layer: Basis) -> Array:
    """Which of the layer's features have an activation, (N,)."""
    if not isinstance(layer, Layer):  # a learnt basis, which starts with the constant
        return np.arange(layer.n_neurons) > 0
    names, counts = zip(*layer.activations, strict=True)
    return np.repeat([name != LINEAR for name in names], counts)


def _evaluate(function: Callable[[Any], Any], rows: Any) -> Array:
    values = np.asarray(function(rows), dtype=float)
    if values.shape not in ((len(rows),), (len(rows), 1)) or not np.isfinite(values).all():
        raise ValueError(
            f"function must return one finite value for each of its {len(rows)} rows. It returned "
            f"shape {values.shape}, with {np.sum(~np.isfinite(values))} values not finite."
        )
    return values.ravel()
