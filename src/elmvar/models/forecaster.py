"""`ELMRegressor`'s model of one target with ``series``, ``horizon`` or ``past_only``."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from elmvar.data.columns import DATE
from elmvar.data.layout import Layout, name_positions
from elmvar.data.sample import SampledRows, group_means
from elmvar.data.sources import Chunk
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.data.transform import IDENTITY, LOG
from elmvar.forecasting.effects import Effects
from elmvar.forecasting.panel import Panel, all_rows
from elmvar.forecasting.recent import Asked, History, RecentPast, Scale, independent, keys_of
from elmvar.forecasting.windows import FAR_ERROR, TINY
from elmvar.models.fitted import NumericModel, TargetFit
from elmvar.models.regressor.calibration import with_support
from elmvar.models.regressor.fit import fit_regressor
from elmvar.runtime.backend import Array, HostOnly, column_dots, to_host
from elmvar.runtime.hashing import mix, random_signs
from elmvar.runtime.progress import report
from elmvar.screening.screen import Screened
from elmvar.settings import Settings
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut, variance_inflation
from elmvar.uncertainty.moments import Loadings, Moments, ratio
from elmvar.uncertainty.shape import observed_shape, student_shape

_PROBES = 64  # the latest steps, whose surprises show which series err together
_PAIRS = 2**20  # of an origin and a lead, in memory at once


@dataclass(frozen=True)
class Forecaster(NumericModel, HostOnly):
    """Each row is forecast from the last reading of its series before it."""

    panel: Panel
    effects: Effects
    history: History
    passed: Array  # (n,) the readings that are passed over as gross errors
    recent: RecentPast
    outcome: Outcome
    shift: float = 0.0  # the mean error, in units of the error's size
    inflation: float = 1.0
    by_lead: Array | None = None  # (horizon, horizon) the correlation of one series' errors
    by_series: float = 0.0  # the mean correlation of two series' errors
    places: NumericModel | None = None  # with coordinates, the model of places that have no past
    members = (None,)  # totals take a row of weight variance for each member

    @property
    def floats_per_row(self) -> int:
        return 16 * _PROBES

    @cached_property
    def readings(self) -> History:
        return self.history.take(~self.passed)

    def mean(self, X: Array) -> Array:
        return self.outcome.to_units(self.moments(X).centre)

    def moments(self, X: Array) -> Moments:
        return self._moments(to_host(X))[0]

    def loadings(self, X: Array) -> Loadings:
        """Errors have one part that all series share, and one that follows `_directions`."""
        X = to_host(X)
        moments, lead, unknown = self._moments(X)
        (whole, lasting, _), series = self._roots, self.panel.numbers(X)
        products = self._directions[series].T[:, None] * lasting[:, lead]
        model = np.vstack([whole[:, lead], products.reshape(-1, len(X)), np.zeros(len(X))])
        model *= np.sqrt(ratio(moments.sampling, column_dots(model, model)))
        bias = np.sqrt(moments.bias)[None]
        if self.places:
            there = self.places.loadings(self.panel.blanked(X))
            model, bias = model * ~unknown, bias * ~unknown
            bias = np.vstack([bias, there.model * unknown, there.bias * unknown])
            share = unknown * ratio(moments.sampling, column_dots(bias, bias))
            return Loadings(moments, model, bias, share)
        return Loadings(moments, model, bias)

    def inflated(self, factor: float) -> Self:
        return replace(self, inflation=factor * self.inflation)

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        panel = self.panel
        used = {*self.effects.columns, *panel.series, *panel.past_only, panel.column}
        seasons = [round(period, 2) for period in panel.seasons]
        return self.outcome.describe() | {
            "unused_inputs": [label for index, label in enumerate(labels) if index not in used],
            "forecast": {"series": len(panel.rows), "horizon": panel.horizon, "seasons": seasons},
        }

    def after(self, rows: Chunk, screens: bool) -> "Forecaster":
        """With more readings, which replace any at the same steps. The last are judged again."""
        panel, old = self.panel.after(rows.X), self.history
        old = replace(old, keys=keys_of(panel.numbers(self.panel.rows)[old.series], old.steps))
        parts = zip(self.effects.parts(panel, rows), old.parts, strict=True)
        joined = History(*map(np.concatenate, parts))
        order = np.unique(joined.keys, return_index=True)[1]
        new, was_last = order < len(rows), np.isin(order, len(rows) + old.ends)
        passed = np.append(np.zeros(len(rows), dtype=bool), self.passed)[order]
        passed[:-1] &= ~new[1:]  # the next reading may confirm one that was passed over
        model = replace(self, panel=panel, history=joined.take(order), passed=passed)
        return model.screened(new | (was_last & ~passed)) if screens else model

    def screened(self, judged: Array) -> "Forecaster":
        """With those of the ``judged`` readings passed over that are spikes on every scale.

        A spike that a tenth of the series share is an event, and stays.
        """
        history, kept = self.readings, np.flatnonzero(~self.passed)
        width, origins = self.recent.scales[0].structural.width, np.flatnonzero(judged[kept])
        # One window is judged for each stretch of that width, counted back from the series' end.
        behind = (history.keys[history.last[origins]] - history.keys[origins]) // width
        first = np.unique(keys_of(history.series[origins], behind)[::-1], return_index=True)[1]
        origins, votes = origins[::-1][first], np.zeros(len(kept))
        for part in np.array_split(origins, 1 + len(origins) * width // _PAIRS):
            for scale in self.recent.scales:
                votes[scale.spikes(history, part)] += 1
        spikes = np.flatnonzero((votes >= len(self.recent.scales)) & judged[kept])
        _, step, counts = np.unique(history.steps[spikes], return_inverse=True, return_counts=True)
        passed = self.passed.copy()
        passed[kept[spikes[counts[step] <= max(2, len(self.panel.rows) // 10)]]] = True
        return replace(self, passed=passed)

    def notes(self, batch: Screened, name: str) -> tuple[str, ...]:
        """What to tell the user of the batch's rows that are passed over."""
        keys, panel = self.history.keys[self.passed], self.panel
        why = f"{name!r} is {{values}}, far from what its series leads one to expect"
        if not len(keys):
            return ()
        noted = batch.without(lambda rows: np.isin(panel.keys(rows.X), keys), why)
        return noted.notes[len(batch.notes) :]

    def _moments(self, X: Array) -> tuple[Moments, Array, Array]:
        """Also each row's lead, counted from 0 up to the horizon, and whether it has no past."""
        history, horizon, keys = self.readings, self.recent.horizon, self.panel.keys(X)
        origins, series = np.searchsorted(history.keys, keys) - 1, self.panel.numbers(X)
        unknown = (history.series[origins] != series) | (origins < 0)
        unknown |= np.isnan(X[:, self.panel.column])
        leads, (effects, doubt, unfamiliar) = keys - history.keys[origins], self.effects.at(X)
        centre, size = self._spreads[:, series]
        width = self.recent.scales[0].structural.width
        rows = np.flatnonzero(~unknown)[np.argsort(origins[~unknown])]
        pairs = len(np.unique(origins[rows])) * (len(np.unique(leads[rows])) + horizon + width)
        blocks = min(1 + pairs // _PAIRS, len(rows))
        for part in np.array_split(rows, blocks) if blocks else ():
            starts, origin = np.unique(origins[part], return_inverse=True)
            ahead = np.union1d(np.arange(1, horizon + 1), leads[part])
            asked = Asked(starts, ahead, origin, np.searchsorted(ahead, leads[part]), effects[part])
            centre[part], size[part] = self.recent.forecast(history, asked)
        lead, variance = leads.clip(1, horizon) - 1, self.inflation * size**2
        noise = variance * self._roots[2][lead] * horizon / leads.clip(horizon)
        bias = np.maximum(doubt[:, 0], doubt[:, 1] * centre**2)
        centre += self.shift * np.minimum(size, np.abs(centre) + history.sizes[origins]) * ~unknown
        outside = unknown | unfamiliar | (self.panel.leads(X) > horizon)
        never = np.zeros(len(X), dtype=bool)
        moments = Moments(centre, variance - noise, 0 * noise, bias, noise, outside, never)
        if self.places and unknown.any():
            there = self.places.moments(self.panel.blanked(X[unknown]))
            for name in ("centre", "bias", "noise", "extrapolating"):
                getattr(moments, name)[unknown] = getattr(there, name)
            moments.sampling[unknown] = there.sampling + there.weight
        return moments, lead, unknown

    @cached_property
    def _spreads(self) -> Array:
        """(2, series + 1): each series' mean and spread, and the whole's, for want of a past."""
        y, series, count = self.readings.y, self.readings.series, len(self.panel.rows) + 1
        spreads = np.tile([[y.mean()], [y.std()]], count)
        means = group_means(series, y, np.ones(len(y)))
        scatter = group_means(series, (y - means) ** 2, np.ones(len(y))) ** 0.5
        spreads[:, series] = means, np.where(scatter > 0, scatter, y.std())
        return spreads

    @cached_property
    def _directions(self) -> Array:
        """(series + 1, probes): unit vectors whose products are the correlations of surprises."""
        history, scale, count = self.readings, self.recent.scales[-1], len(self.panel.rows) + 1
        if count == 2:
            return np.ones((2, 1))
        vectors = random_signs(mix(np.arange(count, dtype=np.uint64)), _PROBES).astype(float)
        steps = history.steps % _PROBES
        for ends in np.array_split(history.ends, 1 + count * scale.structural.width // _PAIRS):
            windows, rows, *_ = scale.centred(history, ends)
            surprises = scale.structural.surprises(scale.structural.filled(windows))[:, :_PROBES]
            seen, rows = rows[:, :_PROBES] >= 0, rows[:, :_PROBES]
            size = np.sum(surprises**2 * seen, axis=1, keepdims=True) / seen.sum(axis=1)[:, None]
            seen &= size > 0
            at = rows[seen]
            vectors[history.series[at], steps[at]] = ratio(surprises, size**0.5)[seen]
        return np.asarray(vectors / _PROBES**0.5)

    @cached_property
    def _roots(self) -> tuple[Array, Array, Array]:
        """The loadings (k, horizon) that all series share, those of each, and the noise's shares.

        R = `by_lead` is split into its leading components and noise, as in probabilistic PCA. A
        share a of R is common, so that two series have the mean correlation `by_series`.
        """
        assert self.by_lead is not None
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(self.by_lead))
        values, directions = values.clip(0), self._directions[:-1]
        rank, count = 12 * _PROBES // directions.shape[1], len(directions)
        floor = values[rank] if rank < len(values) else 0.8 * values[-1]
        lasting = (vectors[:, :rank] * (values[:rank] - floor) ** 0.5).T
        noise = (1 - column_dots(lasting, lasting)).clip(0)
        alike = (np.sum(directions.sum(axis=0) ** 2) - count) / max(count * (count - 1), 1)
        alike *= 1 - noise.mean()
        common = float(np.clip(ratio(self.by_series - alike, 1 - alike), 0, 1))
        whole = (vectors * (common * values) ** 0.5).T
        return whole, (1 - common) ** 0.5 * lasting, (1 - common) * noise


def without_past(batch: Screened, panel: Panel) -> Screened:
    """The rows as the model of new places learns them, with the past-only inputs blank."""
    return batch.edited(lambda rows: replace(rows, X=panel.blanked(rows.X)))


def timed_rows(batch: Screened, panel: Panel, layout: Layout) -> tuple[Chunk, Array]:
    """The rows that have a time, by series and step, and their positions."""
    rows, positions = all_rows(batch.source)
    unusable = {"y_std": rows.y_std, "censored": rows.censored}
    unusable["sample_weight"] = rows.weight if np.ptp(rows.weights) else None
    if name := next((name for name, part in unusable.items() if part is not None), None):
        raise ValueError(
            f"series, horizon and past_only take each reading as it is, so leave out {name}."
        )
    timed = np.flatnonzero(~np.isnan(rows.X[:, panel.column]))
    keys = panel.after(rows.X).keys(rows.X[timed])
    order = timed[np.argsort(keys, kind="stable")]
    again = np.flatnonzero(np.diff(np.sort(keys)) == 0)
    times, dated = rows.X[order[again], panel.column], layout.kinds[panel.column] == DATE
    # When clocks go back, an hour between 1 and 4 on a Sunday comes twice. The later one is taken.
    clocks = (np.abs(times % 7 - 3 - 5 / 48) < 3 / 48) & dated & (panel.steps.length < 1)
    if not clocks.all():
        first, time = again[~clocks][0], times[~clocks][0]
        when = np.datetime64(round(time * 86_400), "s") if dated else f"{time:g}"
        raise ValueError(
            f"Two rows are for one series and time, {str(when).removesuffix('T00:00:00')}: "
            f"{name_positions(positions[order[first : first + 2]])}. Repeats in all: "
            f"{len(again):,}. Set series to the columns that tell such rows apart, or combine them."
        )
    order = np.delete(order, again)
    return rows.take(order), positions[order]


def fit_forecaster(batch: Screened, settings: Settings, layout: Layout) -> TargetFit:
    """Learn the effects and the structural models, pass over spikes, then learn the ELMs."""
    report("Forecasting", 0, None)
    panel = Panel.read(batch.source, batch.seen, settings)
    rng = np.random.default_rng(settings.seed)
    rows, positions = timed_rows(batch, panel, layout)
    logs = [transform == LOG for transform in settings.transforms]

    def structured(kept: Array) -> Forecaster:
        effects = Effects.learn(panel, rows.take(kept), settings, rng)
        history = History(*effects.parts(panel, rows))
        scales = tuple(Scale.learn(history.take(kept), log, panel.seasons, rng) for log in logs)
        recent = RecentPast(panel.horizon or 1, panel.season, scales, np.zeros(0))
        return Forecaster(panel, effects, history, ~kept, recent, Outcome.gaussian(1))

    model = structured(everything := np.ones(len(rows), dtype=bool))
    if settings.screens and (passed := model.screened(everything).passed).any():
        model = structured(~passed)
    history, horizon = model.readings, model.recent.horizon
    most = min(12 * settings.budgets.search_rows, _PAIRS // horizon)
    recent, asked, centre, size = model.recent.learnt(history, most, rng)
    targets = history.around(asked.origins, asked.leads)[asked.origin, asked.lead]
    errors = ((history.y[targets] - centre) / size).clip(-FAR_ERROR, FAR_ERROR)
    count = independent(targets, horizon)

    # Later forecasts, from longer windows, say more of the next ones. A short record's errors lean
    # one way by chance, so some count with the other sign.
    ages, mirrored = history.ages + 1, 50 / (100 + count)
    weight = ages[targets] / ages[history.last[targets]]
    shares = np.outer([1 - mirrored, mirrored], weight / weight.sum()).ravel()
    both = np.append(errors, -errors)
    both -= (shift := float(shares @ both))
    inflation = variance_inflation(both, np.tile(size**2, 2), shares) if errors.any() else 1.0
    shape = observed_shape(both / inflation**0.5, shares, count)
    outcome = Outcome(shape, student_shape(count - 1), count)
    by_lead, by_series = _correlations(history, asked, errors - shift)

    # Each sampled reading is scored at one lead.
    order = rng.permutation(len(targets))
    some = rng.permutation(order[np.unique(targets[order], return_index=True)[1]])[:SAMPLE_ROWS]
    index, ones = np.flatnonzero(~model.passed)[targets[some]], np.ones(len(some))
    tested = SampledRows(rows.X[index], rows.y[index, 0], ones, ones, index, None, positions[index])
    centre, variance = (centre + shift * size)[some], inflation * size[some] ** 2
    extent = np.array([history.y.min(), history.y.max()])
    outcome = with_support(outcome, tested, centre, variance, settings, extent)
    model = replace(model, recent=recent, outcome=outcome, shift=shift, inflation=inflation)
    model = replace(model, by_lead=by_lead, by_series=by_series)
    if settings.coordinates:
        there = without_past(batch, panel)
        plain = replace(settings, transforms=(IDENTITY,), past_only=())
        model = replace(model, places=fit_regressor(there.source, there.seen, plain).ensemble)
    noise = variance * model._roots[2][asked.lead[some]]
    method = f"forecasts {'1 step' if horizon == 1 else f'1 to {horizon} steps'} ahead"
    held_out = HeldOut.of_variances(tested, centre, noise, variance, outcome)
    notes = model.notes(batch, layout.target_names[0])
    return TargetFit(model, recent.families(), held_out, method, False, notes)


def _correlations(history: History, asked: Asked, errors: Array) -> tuple[Array, float]:
    """Of standardised errors: between the leads of one forecast, and between series at one lead."""
    table = np.zeros((len(asked.origins), len(asked.leads)))
    table[asked.origin, asked.lead] = errors
    counts = np.zeros(table.shape)
    counts[asked.origin, asked.lead] = 1
    products = (table.T @ table + TINY * np.eye(table.shape[1])) / (counts.T @ counts).clip(1)
    by_lead = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    steps = np.unique(history.steps[asked.origins], return_inverse=True)[1]
    cells = steps[asked.origin] * len(asked.leads) + asked.lead
    sums, sizes = np.bincount(cells, errors), np.bincount(cells)
    shared = ratio(sums @ sums - errors @ errors, sizes @ (sizes - 1.0) * np.mean(errors**2))
    return by_lead, float(shared)
