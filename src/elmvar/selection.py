"""Which points to measure next: from a table of candidates, or from a space."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.stats import qmc

from elmvar.checks import check_count, seed_from
from elmvar.data.space import Levels, Space
from elmvar.design.exploring import explore
from elmvar.design.goal import Goal, GoalName
from elmvar.design.optimising import fresh, optimise, search
from elmvar.estimators.across_rows import known_length
from elmvar.estimators.base import Estimator
from elmvar.explanation.black_box import coded
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import one_blas_thread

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
    goal: GoalName = "explore",
    threshold: float | None = None,
    target: int | str | None = None,
) -> Array:
    """Choose the rows of a table to measure next.

    Parameters
    ----------
    model : ELMRegressor or ClassicELM
        A fitted model.
    candidates : array or frame
        Rows that could be measured, with the model's columns. Those with a blank where training
        had none are passed over, with a warning, if there are enough others.
    n : int
        How many to pick. No two picks are alike, and none is pending.
    pending : array or frame, optional
        Rows that are being measured already, and that the model has not seen.
    goal : {"explore", "minimize", "maximize", "threshold"}
        "explore" reduces the uncertainty over the region that the candidates span. "minimize" and
        "maximize" seek the best value, by expected improvement. "threshold" seeks where the target
        crosses ``threshold``.
    threshold : float, optional
        In the target's units, for ``goal="threshold"``.
    target : int or str, optional
        Which of several targets the goal is about. Exploring serves all by default.

    Returns
    -------
    ndarray of shape (n,)
        Positions in ``candidates``, the most useful first.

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
    return suggested_rows(Goal.of(model, goal, threshold, target), candidates, n, pending)


def suggested_rows(goal: Goal, candidates: Any, n: int, pending: Any) -> Array:
    """The work of `suggest`."""
    model, n = goal.model, check_count("n", n)
    rows, running = coded(model, candidates, "candidates"), _running(model, pending, n)
    positions = _complete(model, rows, _available(rows, running, goal.exact_runs()[0], n), n)
    choose = optimise if goal.seeks_optimum else explore
    with one_blas_thread():
        return np.asarray(positions[choose(goal, rows[positions], running, n)])


def propose(
    model: Estimator,
    space: Any,
    n: int = 1,
    *,
    goal: GoalName = "explore",
    threshold: float | None = None,
    pending: Any = None,
    random_state: Any = None,
    target: int | str | None = None,
) -> Any:
    """Search a space of ranges and levels for the rows to run next.

    Parameters
    ----------
    model : ELMRegressor or ClassicELM
        A fitted model.
    space : list or dict
        For each input, in order or by name: a ``(low, high)`` tuple, a list of levels, or one
        value that holds it fixed.
    n : int
        How many rows. No two are alike, and none is pending or repeats an exact run.
    goal : {"explore", "minimize", "maximize", "threshold"}
        As in `suggest`, with the space as the region.
    threshold : float, optional
        In the target's units, for ``goal="threshold"``.
    pending : array or frame, optional
        Rows that are being run already, and that the model has not seen.
    random_state : int or NumPy generator, optional
        Fixes the search.
    target : int or str, optional
        Which of several targets the goal is about. Exploring serves all by default.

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
    aim = Goal.of(model, goal, threshold, target)
    region = Space.of(space, model._layout)
    return region.table(proposed_points(aim, region, n, pending, random_state))


def proposed_points(goal: Goal, space: Space, n: int, pending: Any, random_state: Any) -> Array:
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
        if goal.seeks_optimum:
            return search(goal, space, sample, running, n, rng)
        return np.asarray(sample[explore(goal, space.coded(sample), running, n)])


def _sample(space: Space, size: int, n_known: int, rng: np.random.Generator) -> Array:
    """At least ``size`` points spread evenly, or every point of a space that has few."""
    counts = [len(d.codes) if isinstance(d, Levels) else math.inf for d in space.dimensions]
    if math.prod(map(float, counts)) <= 4 * (size + n_known):
        grids = np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts))
        return np.column_stack([grid.ravel() for grid in grids])
    return np.asarray(qmc.Sobol(len(counts), seed=rng).random_base2(math.ceil(math.log2(size))))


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


def _available(rows: Array, running: Array, exact: Array, n: int) -> Array:
    """Positions of the distinct rows that are not pending, nor known if there are enough others."""
    if len(unknown := fresh(rows, np.vstack([running, exact]))) >= n:
        return unknown
    positions = fresh(rows, running)
    if len(positions) < n:
        which = " that are not pending" * bool(len(running))
        raise ValueError(
            f"Cannot suggest {n:,} from {len(positions):,} distinct candidates{which}. "
            "Ask for fewer, or give more candidates."
        )
    return np.asarray(positions)


def _complete(model: Estimator, rows: Array, positions: Array, n: int) -> Array:
    """Without the rows that lack an input: the model is least sure, and learns least, there."""
    if (scaling := getattr(model._ensembles[0], "scaling", None)) is None:
        return positions
    signals, categories = scaling.signals, scaling.categories
    filled = [signal.column for signal in signals if not signal.gaps]
    filled += [c.column for c in categories if -1 not in c.levels and -1 not in c.rare]
    lacking = np.asarray(np.isnan(rows)[:, filled].any(axis=1))
    kept = positions[~lacking[positions]]
    if not n <= len(kept) < len(positions):
        return positions
    warnings.warn(
        f"Passed over {lacking.sum():,} of the {len(rows):,} candidates, for a blank in an input "
        "that had none in training.",
        stacklevel=3,
    )
    return np.asarray(kept)
