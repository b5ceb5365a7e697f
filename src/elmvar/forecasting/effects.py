"""What the inputs that are known ahead, and the calendar's slow cycles, do to every series."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.scale_choice import learn_scaling
from elmvar.data.scaling import UNKNOWN_VALUE, Scaling
from elmvar.data.sources import Chunk
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.forecasting.panel import Panel
from elmvar.forecasting.recent import History, log_scale
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.resources import block_rows
from elmvar.settings import Settings
from elmvar.spacetime.drift import DriftBasis, GroupRidge
from elmvar.spacetime.fit import repeats_time
from elmvar.validation.splitter import N_FOLDS


@dataclass(frozen=True)
class Effects(HostOnly):
    """βᵀh(x, t), with the drift's small ELM h: on y, and on its `log_scale`."""

    known: Scaling
    past: Scaling  # of the past-only inputs
    basis: DriftBasis
    coefficients: Array  # (p, 2)
    variances: Array  # (2,) of the inputs' effects, which a row that lacks them is unsure of

    @staticmethod
    def learn(panel: Panel, rows: Chunk, settings: Settings, rng: np.random.Generator) -> "Effects":
        """By ridge regression on changes over whole seasons, up to the horizon.

        A series' level and its own season cancel in those. Periods are held out, not series, as
        all the series may share the weather. The rows are in the order of their keys.
        """
        history = History(panel.keys(rows.X), rows.y[:, 0], np.zeros(0), np.zeros(0))
        later, season = rng.permutation(len(rows))[:SAMPLE_ROWS], panel.season
        lags = season * (1 + rng.integers(panel.horizon or 1, size=len(later)) // season)
        earlier = history.around(later, -lags[:, None])[:, 0]
        X, times = rows.X[later], rows.X[later, panel.column]
        changing = np.flatnonzero(np.isnan(panel.rows).all(axis=0)).tolist()
        repeats = [c for c in changing if c not in settings.text and repeats_time(X[:, c], times)]
        known = _scaling(X, {*changing} - {*repeats, *panel.past_only}, settings)
        basis = DriftBasis.draw(known, known.apply(X), history.y[later], rng)
        if panel.column in settings.dates:
            basis = basis.with_calendar(
                panel.column, rows.X[:, panel.column], 2 * season * panel.steps.length
            )
        later, earlier = later[earlier >= 0], earlier[earlier >= 0]
        ends = (basis.groups(rows.X[at], known.apply(rows.X[at])) for at in (later, earlier))
        groups = [now - before for now, before in zip(*ends, strict=True)]
        groups[0] += 1  # the intercept takes the trend
        coefficients = np.zeros((sum(map(len, groups)), 2))
        if len(np.unique(steps := history.steps[later])) > 2 * N_FOLDS and len(coefficients) > 1:
            edges = np.quantile(steps, np.linspace(0, 1, 2 * N_FOLDS, endpoint=False)[1:])
            folds = np.searchsorted(edges, steps) % N_FOLDS
            for index, z in enumerate((history.y, log_scale(history.y, history.sizes))):
                changes, sizes = z[later] - z[earlier], history.sizes[later] ** (1 - index)
                limit = 3 * np.quantile(np.abs(changes) / sizes, 0.99) * sizes  # against spikes
                ridge = GroupRidge.of(groups, changes.clip(-limit, limit), sizes**-2.0, folds)
                coefficients[1:, index] = ridge.coefficients[1:]
        inputs = np.vstack(basis.groups(X, known.apply(X))[:3])
        effects = inputs.T @ coefficients[: len(inputs)]
        coefficients[0] = -effects.mean(axis=0)
        past = _scaling(X, {*panel.past_only}, settings)
        return Effects(known, past, basis, coefficients, effects.var(axis=0))

    @property
    def columns(self) -> list[int]:
        return _columns(self.known)

    def at(self, X: Array) -> tuple[Array, Array, Array]:
        """The effects (n, 2), their variances for values unlike training's, and which have such."""
        features = self.known.apply(X)
        effects = np.vstack(self.basis.groups(X, features)).T @ self.coefficients
        novelty = features.novelty.max(axis=0) / UNKNOWN_VALUE
        return effects, novelty[:, None] * self.variances, features.unfamiliar

    def parts(self, panel: Panel, rows: Chunk) -> tuple[Array, Array, Array, Array]:
        """The rows as a `History` holds them. A past-only input's gap stays one."""
        effects, past, view = [], [], self.past.view(ranked=False)
        for block in rows.split(block_rows(len(self.coefficients))):
            effects.append(self.at(block.X)[0])
            if columns := _columns(self.past):
                gaps = np.isnan(block.X[:, columns])[:, self.past.owners()[view]]
                past.append(np.where(gaps, np.nan, self.past.apply(block.X).inputs[view].T))
        features = np.vstack(past) if past else np.zeros((len(rows), 0))
        return panel.keys(rows.X), rows.y[:, 0], np.vstack(effects), features


def _scaling(X: Array, columns: set[int], settings: Settings) -> Scaling:
    """Of those columns alone."""
    ranges = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
    hidden = {*range(X.shape[1])} - columns
    scaling = learn_scaling(X, ranges, sorted(columns & {*settings.text}), (), True, sorted(hidden))
    return replace(scaling, constants=scaling.constants[:0])


def _columns(scaling: Scaling) -> list[int]:
    """A scaling of no column has one signal, of infinite spread."""
    signals = [signal.column for signal in scaling.signals if np.isfinite(signal.spread)]
    return signals + [category.column for category in scaling.categories]
