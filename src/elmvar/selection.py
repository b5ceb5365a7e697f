"""Which points to measure next: from a table of candidates, or from a space."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import qmc

from elmvar.checks import check_count, seed_from
from elmvar.data.space import Space, allowed_rows
from elmvar.data.suspects import listed
from elmvar.design.exploring import Picks, explore
from elmvar.design.goal import Goal, GoalName
from elmvar.design.optimising import fresh, optimise, search
from elmvar.estimators.across_rows import known_length
from elmvar.estimators.base import Estimator
from elmvar.explanation.black_box import VALUES_AT_ONCE, coded, training_rows
from elmvar.models.informed import own_model
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import one_blas_thread
from elmvar.screening.screen import stray_cells

__all__ = ["propose", "suggest"]

MAX_RUNS = 2000  # suggested and pending together
# The points of a space that are compared. A search climbs on from its own; an edge is thin.
_SAMPLE_SIZES = {"explore": 4096, "minimize": 512, "maximize": 512, "threshold": 8192}


def suggest(
    model: Estimator,
    candidates: Any,
    n: int,
    pending: Any = None,
    *,
    goal: GoalName | Mapping[Any, str] = "explore",
    threshold: float | None = None,
    target: int | str | None = None,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    where: Callable[[Any], Any] | None = None,
    return_gain: bool = False,
) -> Any:
    """Choose the rows of a table to measure next.

    Parameters
    ----------
    model : ELMRegressor or ClassicELM
        A fitted model.
    candidates : array or frame
        Rows that could be measured, with the model's columns. Those with a stray value, or a blank
        where training had none, are passed over, with a warning, if there are enough others.
    n : int
        How many to pick. No two are alike, and none is pending. For a model with coordinates and
        dates, each is the row of another site, which is taken to be read on all its dates.
    pending : array or frame, optional
        Rows that are being measured already, and that the model has not seen.
    goal : {"explore", "minimize", "maximize", "threshold"} or dict
        "explore" reduces the uncertainty over the region that the candidates span. "minimize" and
        "maximize" seek the best value, by expected improvement. "threshold" seeks where the target
        crosses ``threshold``. ``{"lift": "maximize", "drag": "minimize"}`` widens the set of
        best trade-offs.
    threshold : float, optional
        In the target's units, for ``goal="threshold"``.
    target : int or str, optional
        Which of several targets the goal is about. Exploring serves all by default.
    constraints : dict, optional
        ``(low, high)`` limits on targets, with None for no limit: ``{"mass": (None, 3.0)}``.
    where : callable, optional
        From ``candidates`` to a boolean for each: which may be picked.
    return_gain : bool
        Whether to return the gains too.

    Returns
    -------
    positions : ndarray of shape (n,)
        In ``candidates``, the most useful first.
    gains : ndarray of shape (n,)
        With ``return_gain``: what each adds to the picks before it. That is the share of the
        region's variance that it removes, or its expected improvement. After 256 runs it is NaN.

    References
    ----------
    D. Cohn, Z. Ghahramani and M. Jordan, "Active learning with statistical models", Journal of
    Artificial Intelligence Research 4, 1996.

    Examples
    --------
    >>> from elmvar import ELMRegressor
    >>> X = np.r_[0:2:0.05, 4:6:0.05][:, None]
    >>> model = ELMRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
    >>> suggest(model, [[1.0], [3.0], [5.0]], 1).tolist()
    [1]
    """
    aim = Goal.of(model, goal, threshold, target, constraints)
    picks = suggested_rows(aim, candidates, n, pending, where)
    return (picks.chosen, picks.all_gains) if return_gain else picks.chosen


def suggested_rows(goal: Goal, candidates: Any, n: int, pending: Any, where: Any = None) -> Picks:
    """The work of `suggest`."""
    model, n = goal.model, check_count("n", n)
    rows, running = coded(model, candidates, "candidates"), _running(model, pending, n)
    allowed = np.arange(len(rows))
    if where is not None:
        allowed = allowed[allowed_rows(where, candidates, len(rows))]
        if not len(allowed):
            raise ValueError(f"where allows none of the {len(rows):,} candidates.")
    positions = _usable(goal, rows, allowed[_available(goal, rows[allowed], running, n)], n)
    with one_blas_thread():
        picks = (optimise if goal.signs else explore)(goal.focused(), rows[positions], running, n)
    return replace(picks, chosen=positions[picks.chosen])


def propose(
    model: Estimator,
    space: Any,
    n: int = 1,
    *,
    goal: GoalName | Mapping[Any, str] = "explore",
    threshold: float | None = None,
    pending: Any = None,
    random_state: Any = None,
    target: int | str | None = None,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    where: Callable[[Any], Any] | None = None,
) -> Any:
    """Search a space of ranges and levels for the rows to run next.

    Parameters
    ----------
    model : ELMRegressor or ClassicELM
        A fitted model.
    space : list or dict
        For each input, in order or by name: a ``(low, high)`` tuple, a ``range`` of whole numbers,
        a ``scipy.stats.loguniform``, a list of levels, or one value that holds it fixed.
    n : int
        How many rows. No two are alike, and none is pending or repeats an exact run.
    goal : {"explore", "minimize", "maximize", "threshold"} or dict
        As in `suggest`, with the space as the region.
    threshold : float, optional
        In the target's units, for ``goal="threshold"``.
    pending : array or frame, optional
        Rows that are being run already, and that the model has not seen.
    random_state : int or NumPy generator, optional
        Fixes the search.
    target : int or str, optional
        Which of several targets the goal is about. Exploring serves all by default.
    constraints : dict, optional
        Limits on targets, as in `suggest`. Until a run meets them, it seeks one that does.
    where : callable, optional
        From rows like those returned to a boolean for each: which may be proposed.

    Returns
    -------
    ndarray or frame of shape (n, d)
        The most useful first. It is a frame if the model was fitted on one: of pandas if that is
        installed, and otherwise of polars.

    References
    ----------
    D. Jones, M. Schonlau and W. Welch, "Efficient global optimization of expensive black-box
    functions", Journal of Global Optimization 13, 1998.

    Examples
    --------
    >>> from elmvar import ELMRegressor
    >>> X = np.linspace(0, 6, 20)[:, None]
    >>> model = ELMRegressor(noise="none").fit(X, np.sin(X[:, 0]))
    >>> propose(model, [(0, 6)], goal="maximize", random_state=0).round(2).tolist()
    [[1.57]]
    """
    aim = Goal.of(model, goal, threshold, target, constraints)
    seen = training_rows(model)
    region = replace(Space.of(space, model._layout, seen).following(seen), where=where)
    return region.table(proposed_points(aim, region, n, pending, random_state).chosen)


def proposed_points(goal: Goal, space: Space, n: int, pending: Any, random_state: Any) -> Picks:
    """The work of `propose`, as points of the space's unit cube."""
    n, rng = check_count("n", n), np.random.default_rng(seed_from(random_state))
    running, exact = _running(goal.model, pending, n), goal.exact_runs()[0]
    size = max(_SAMPLE_SIZES[goal.name], 4 * (n + len(running)))
    sample = _sample(space, size, len(exact), rng)
    sample = sample[fresh(space.coded(sample), np.vstack([running, exact]))]
    if len(sample) < n:
        raise ValueError(
            f"Cannot propose {n:,} from the {len(sample):,} points of the space that are neither "
            "pending nor known exactly. Ask for fewer, or give a wider space."
        )
    with one_blas_thread():
        if goal.signs:
            return search(goal.focused(), space, sample, running, n, rng)
        picks = explore(goal, space.coded(sample), running, n)
    return replace(picks, chosen=sample[picks.chosen])


def _sample(space: Space, size: int, n_known: int, rng: np.random.Generator) -> Array:
    """About ``size`` allowed points spread evenly, or every one of a space that has few."""
    dimensions: Any = space.dimensions
    counts = [float(dimension.size) for dimension in dimensions]
    if math.prod(counts) <= 4 * (size + n_known):
        grids = np.meshgrid(*(dimension.unit(dimension.codes) for dimension in dimensions))
        points = np.column_stack([grid.ravel() for grid in grids])
        tried, points = len(points), points[space.allows(points)]
    else:
        sequence, size = qmc.Sobol(len(counts), seed=rng), 2 ** math.ceil(math.log2(size))
        points, tried = np.zeros((0, len(counts))), 0
        while len(points) < size and tried * len(counts) < VALUES_AT_ONCE:
            more = sequence.random(tried or size)
            points, tried = np.vstack([points, more[space.allows(more)]]), tried + len(more)
    if not len(points):
        raise ValueError(
            f"The space has no allowed point: where refused all {tried:,} that were tried. If the "
            "inputs must meet an equation, leave one of them out, and compute it from the others."
        )
    return points


def _running(model: Estimator, pending: Any, n: int) -> Array:
    """The pending rows, coded."""
    if pending is None or known_length(pending) == 0:
        running = np.zeros((0, model.n_features_in_))
    elif _are_positions(pending):
        raise ValueError(
            "pending takes a table of rows, not their positions. Pass those rows of the "
            "candidates, as in candidates[picks]."
        )
    else:
        running = coded(model, pending, "pending")
    check_runs(n + len(running))
    return running


def check_runs(n_runs: int) -> int:
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"At most {MAX_RUNS:,} runs can be planned at once, pending ones included, and this "
            f"is {n_runs:,}. Measure some, fit again, and ask for the rest."
        )
    return n_runs


def _are_positions(pending: Any) -> bool:
    """As `suggest` returns them. The usual advice, to reshape, would make inputs of them."""
    flat = isinstance(pending, list | tuple) or getattr(pending, "ndim", 0) == 1
    return flat and all(isinstance(item, int | np.integer) for item in pending)


def _available(goal: Goal, rows: Array, running: Array, n: int) -> Array:
    """Positions of the distinct rows that are not pending, nor known if there are enough others."""
    sites = goal.sites(rows)
    for known in (goal.exact_runs()[0], rows[:0]):
        positions = fresh(rows, known)
        positions = positions[~np.isin(sites[positions], goal.sites(running))]
        if (count := len(np.unique(sites[positions]))) >= n:
            return np.asarray(positions)
    which = "sites" if count < len(positions) else "distinct candidates"
    raise ValueError(
        f"Cannot suggest {n:,} from {count:,} {which}{' that are not pending' * bool(len(running))}"
        ". Ask for fewer, or give more candidates."
    )


def _usable(goal: Goal, rows: Array, positions: Array, n: int) -> Array:
    """Without rows that have a stray input or lack one, since the model is least sure there."""
    model = goal.model
    far = stray_cells(rows, training_rows(model), model._record.known, model._layout)
    cells = [f"{model._layout.labels[c]} = {rows[row, c]:g}" for row, c in np.argwhere(far)]
    stray = f"a value far from all the others, and from training: {listed(cells, str)}"
    faults = {
        "a blank in an input that had none in training": _lacking(model, rows),
        stray: np.asarray(far.any(axis=1)),
    }
    for why, bad in faults.items():
        kept = positions[~bad[positions]]
        if len(kept) < len(positions) and len(np.unique(goal.sites(rows[kept]))) >= n:
            positions = kept
            warnings.warn(
                f"Passed over {bad.sum():,} of the {len(rows):,} candidates, for {why}.",
                stacklevel=3,
            )
    return positions


def _lacking(model: Estimator, rows: Array) -> Array:
    if (scaling := getattr(own_model(model._ensembles[0]), "scaling", None)) is None:
        return np.zeros(len(rows), dtype=bool)
    filled = [signal.column for signal in scaling.signals if not signal.gaps]
    filled += [c.column for c in scaling.categories if -1 not in c.levels and -1 not in c.rare]
    filled = [column for column in filled if column < rows.shape[1]]  # and no other target
    return np.asarray(np.isnan(rows)[:, filled].any(axis=1))
