"""`backtest`: forecast the last windows of a record, each from the rows before it."""

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import clone

from elmvar.checks import check_count, check_probability
from elmvar.data.dask import is_dask
from elmvar.data.layout import Layout
from elmvar.data.opening import open_source
from elmvar.data.sources import Batch
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.evaluation.result import Evaluation
from elmvar.evaluation.scoring import Scoring, rows_of
from elmvar.forecasting.panel import Panel, all_rows
from elmvar.io.names import count
from elmvar.runtime.backend import HOST, Array
from elmvar.screening.screen import without_stray_times
from elmvar.spacetime.columns import check_placed_rows, placed, with_date_parts, with_index


def backtest(
    estimator: Any,
    X: Any,
    y: Any,
    windows: int = 5,
    level: float = 0.9,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    y_std: Any = None,
    censored: Any = None,
) -> Evaluation:
    """Forecast the record's last windows of ``horizon`` steps, each from a fit to the rows before.

    All series are cut at the same times, so that none can give away another's future.

    Parameters
    ----------
    estimator : ELMRegressor
        With ``time`` and ``horizon`` set. Copies of it are fitted, one for each window.
    X, y, sample_weight, groups, y_std, censored
        The whole record, in memory, as for `ELMRegressor.fit`.
    windows : int
        How many windows to test. They follow each other, and the last ends with the record.
    level : float
        The share that the intervals should hold.

    Returns
    -------
    Evaluation
        With errors and coverage by lead and by series, beside the seasonal naive forecast's.

    Examples
    --------
    >>> from elmvar import ELMRegressor
    >>> days = np.arange(100.0)[:, None]
    >>> y = days[:, 0] % 7 + np.random.default_rng(0).normal(0, 0.2, 100)
    >>> result = backtest(ELMRegressor(time=0, horizon=3, random_state=0), days, y, windows=2)
    >>> [(entry["lead"], entry["rows"]) for entry in result.to_dict()["by_lead"]]
    [(1, 2), (2, 2), (3, 2)]
    """
    windows, level = check_count("windows", windows), check_probability("level", level)
    if getattr(estimator, "time", None) is None or estimator.horizon is None:
        raise ValueError("A backtest needs an ELMRegressor with time and horizon set.")
    if is_dask(X) or is_polars_lazyframe(X):
        raise TypeError("A backtest needs the rows in memory. Collect them first.")
    X = with_index(X, estimator.time, estimator.series)
    given, scoring = Batch(X, y, sample_weight, groups, y_std, censored), Scoring(None, level)
    positions, window = _windows(estimator, given, windows)
    said: dict[str, None] = {}
    for number in np.unique(window[window >= 0]):
        past = positions[window < number]
        rows = rows_of(given, past)
        with warnings.catch_warnings(record=True, action="always") as caught:
            extras = {"y_std": rows.y_std, "censored": rows.censored}
            scoring.model = clone(estimator).fit(rows.X, rows.y, rows.weight, rows.groups, **extras)
        said |= dict.fromkeys(_renumbered(str(warning.message), past) for warning in caught)
        scoring.add(rows_of(given, positions[window == number]))
        scoring.window += 1
    for message in said:
        warnings.warn(message, stacklevel=2)
    return Evaluation(scoring, "forecast")


def _windows(estimator: Any, given: Batch, windows: int) -> tuple[Array, Array]:
    """The positions of the rows that have a sound time, and the window of each, from 0.

    Rows before the first window have negative numbers.
    """
    layout = with_date_parts(Layout.of(given, False), estimator.time)
    source, _ = open_source(given, False, 1, HOST, layout)
    batch, memory = estimator._screen_first(source, layout, SAMPLE_ROWS)
    settings = placed(estimator._settings(layout, 1), estimator, given, layout, memory.known)
    assert settings.time is not None and settings.horizon is not None
    check_placed_rows(settings, batch.seen, layout)
    if estimator._screens:
        batch = without_stray_times(replace(batch, notes=()), settings.time, layout)
        for note in batch.notes:
            warnings.warn(note, stacklevel=3)
    rows, positions = all_rows(batch.source)
    X = rows.X[timed := ~np.isnan(rows.X[:, settings.time])]
    panel = Panel.of(X, np.zeros(len(X)), settings)
    steps, horizon = panel.steps.numbers(X[:, settings.time]), settings.horizon
    window = windows - 1 - (steps.max() - steps) // horizon
    if (length := np.ptp(steps) + 1) < (windows + 2) * horizon:
        raise ValueError(
            f"The record has {count(length, 'step')}, too few for {count(windows, 'window')} of "
            f"{horizon:,} and twice that before them. Use fewer windows, or a shorter horizon."
        )
    if ended := int(np.sum(panel.last <= steps.max() - windows * horizon)):
        warnings.warn(
            f"{ended:,} of the series ended before the first window, so are not tested.",
            stacklevel=3,
        )
    return positions[timed], window


def _renumbered(message: str, positions: Array) -> str:
    """A fit's warning, with its rows counted through the whole record."""

    def whole(match: re.Match[str]) -> str:
        return ", ".join(map(str, positions[np.array(match[0].split(", "), dtype=int)]))

    return re.sub(r"\d+(, \d+)*(?=( and more)? \(counted from 0\))", whole, message)
