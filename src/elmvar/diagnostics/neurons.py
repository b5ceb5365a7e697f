"""What the hidden neurons do over the data: Dudek's slope functions, and how many are flat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.checks import check_number
from elmvar.diagnostics.sweep import POINTS, Sweep, position
from elmvar.explanation.black_box import fitted, slices
from elmvar.linalg.ridge import Member
from elmvar.models.classic.model import ClassicEnsemble
from elmvar.neurons.layer import LINEAR, Basis, Layer, with_ones
from elmvar.runtime.backend import Array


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
    n_points: int = POINTS,
) -> SlopeFunctions:
    """Where along one input the neurons are steep, beside where the target is.

    Neurons that are flat where the target is steep cannot follow it. Slopes are central
    differences, and the means of equations (8) and (9) run over every member's neurons.

    Parameters
    ----------
    model, X, along, at, target
        As for `elmvar.plot.bands`.
    function : callable, optional
        The true function. It gets rows of the same type as ``X``, and returns one value for each.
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
    ensemble, (below, above) = _Members.of(model, target), sweep.neighbours()
    here, left, right = (ensemble.inputs(sweep.rows(x)) for x in (sweep.grid, below, above))
    plain, weighted = np.zeros((2, n_points))
    for member, share in zip(ensemble.members, ensemble.shares, strict=True):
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

    low, high = (ensemble.mean(sweep.rows(x)) for x in (below, above))
    true = None
    if function is not None:
        start, end = (_evaluate(function, sweep.rows_like(X, x)) for x in (below, above))
        true = percent(end - start)
    return SlopeFunctions(sweep.name, sweep.x, true, *map(percent, (high - low, plain, weighted)))


def flat_share(model: Any, X: Any, *, tolerance: float = 0.01, target: int | str = 0) -> float:
    """The share of the neurons whose output hardly changes over some rows, after Dudek.

    Direct linear terms are not counted. A neuron that serves one region is judged on that region's
    rows, if it has two.

    Parameters
    ----------
    model, target
        As for `elmvar.plot.bands`.
    X : array or frame of shape (n, d)
        The rows, usually those of training.
    tolerance : float
        The most that a flat neuron moves, in the activation's own units: a sigmoid spans 0 to 1.

    Returns
    -------
    float
        The share, from 0 to 1.

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, diagnostics
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> diagnostics.flat_share(model, data.X)
    0.0
    """
    tolerance = check_number("tolerance", tolerance, at_least=0)
    ensemble = _Members.of(model, target)
    ends: dict[tuple[int, int], Array] = {}  # by member and cell: the least and greatest outputs
    widest = max(member.layer.n_neurons for member in ensemble.members)
    for piece in model._coded(X):
        for part in slices(len(piece), widest + piece.shape[1]):
            inputs = ensemble.inputs(np.asarray(piece[part], dtype=float))
            for index, layer in enumerate(member.layer for member in ensemble.members):
                for cell, rows in layer.split(inputs):
                    seen = layer.hidden(inputs[:, rows], cell)[_neurons(layer)].T
                    seen = np.vstack([seen, *ends.get((index, cell), ())])
                    ends[index, cell] = np.array([seen.min(0), seen.max(0)])[: len(seen)]
    if all(len(pair) < 2 for pair in ends.values()):
        raise ValueError("X has one row, over which every neuron is flat. Give the training rows.")
    spans = np.concatenate([np.ptp(pair, axis=0) for pair in ends.values() if len(pair) == 2])
    return float(np.sum(spans <= tolerance) / max(len(spans), 1))


def basis_functions(sweep: Sweep, target: int | str, member: int | None, weighted: bool) -> Array:
    """One member's h_i(x), or β_i h_i(x), along the sweep: (neurons, k).

    The default member has the most weight. A neuron is NaN outside the cell that it serves.
    """
    ensemble = _Members.of(sweep.model, target)
    if member is None:
        has_neurons = [_neurons(each.layer).any() for each in ensemble.members]
        member = int(np.argmax(ensemble.shares * has_neurons))
    chosen = ensemble.members[position("member", member, [*map(str, range(len(ensemble.shares)))])]
    inputs, neurons = ensemble.inputs(sweep.rows(sweep.grid)), _neurons(chosen.layer)
    curves = []
    for cell, rows in chosen.layer.split(inputs):
        values = np.full((len(neurons), len(sweep.grid)), np.nan)
        values[:, rows] = chosen.layer.hidden(inputs[:, rows], cell)
        if weighted:
            values *= ensemble.scale * chosen.output_weights[cell][:, None]
        curves.append(values[neurons])
    return np.concatenate(curves)


@dataclass(frozen=True)
class _Members:
    """One target's members, whichever estimator fitted them."""

    members: Sequence[Member]
    shares: Array  # each member's weight
    scale: float  # from a member's output to the target's
    inputs: Callable[[Array], Array]  # from coded rows to what the layers take
    mean: Callable[[Array], Array]

    @staticmethod
    def of(model: Any, target: int | str) -> "_Members":
        one = fitted(model)._ensembles[position("target", target, model.target_names_)]
        if isinstance(one, ClassicEnsemble):
            shares = np.full(len(one.members), 1 / len(one.members))
            return _Members(one.members, shares, 1, with_ones, one.mean)
        if not hasattr(one, "member_inputs"):
            raise ValueError(
                "A model of exact runs has no hidden neurons. Those of a classifier, of series, or "
                "of a target that others inform cannot be shown. plot.bands shows a fit."
            )
        shares, scale = np.asarray(one.member_weights), one.preprocessor.scale
        return _Members(one.members, shares, scale, one.member_inputs, one.mean)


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
