"""Forecast each series from its recent past: the readings, their scales, and the stacked forecast.

On each scale, z = effects(x, t) + u(t). All the series share the effects of the known inputs, and
u is forecast from its window. Each scale gives two or three forecasts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmvar.forecasting.windows import FAR_ERROR, TINY, Structural, WindowELM, lead_kernel
from elmvar.linalg.subsets import stacking_weights
from elmvar.runtime.backend import Array, HostOnly
from elmvar.validation.splitter import N_FOLDS

_SERIES = 2**42  # the difference between two series' keys at one step
_WIDTH = 400  # the most steps in a window, unless a season needs more
_LONGEST_SEASON = 3 * _WIDTH  # a longer one is left to the effects, as its cost is cubic
_SIZES = 8  # errors whose size is learnt, for each origin that may be
_KNEE = 0.1  # of a series' size: below it, the log scale is straight
_LEARNING_WINDOWS = 512  # on which the structural models are chosen
_MOST_SPIKES = 3  # in a window: a series that has more is spiky by nature
_TAIL = 0.05  # the share of the surprises that a gross one is judged against
_GROSS = 7  # times the least of those: 14 deviations, if they are normal


def keys_of(series: Array, steps: Array) -> Array:
    return np.asarray(series * _SERIES + _SERIES // 2 + steps)


def log_scale(y: Array, sizes: Array) -> Array:
    """asinh(y/c), a logarithm that takes zeros. c is a tenth of the series' size."""
    return np.asarray(np.arcsinh(y / (_KNEE * sizes)))


@dataclass(frozen=True)
class History(HostOnly):
    """The readings of all the series, by series and then by step."""

    keys: Array  # (n,) from `keys_of`
    y: Array
    effects: Array  # (n, 2) of the known inputs, on y and on its `log_scale`
    past: Array  # (n, features) of the past-only inputs

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.keys, self.y, self.effects, self.past

    def take(self, rows: Array) -> "History":
        return History(*(part[rows] for part in self.parts))

    @cached_property
    def series(self) -> Array:
        return self.keys // _SERIES

    @property
    def steps(self) -> Array:
        return np.asarray(self.keys % _SERIES - _SERIES // 2)

    @property
    def ages(self) -> Array:
        """Steps since the start of each row's series."""
        return np.asarray(self.keys - self.keys[np.searchsorted(self.series, self.series)])

    @cached_property
    def sizes(self) -> Array:
        """(n,) the mean |y| of each row's series where it is not 0, or else that of the others."""
        total, count = (np.bincount(self.series, part) for part in (np.abs(self.y), self.y != 0))
        sizes = total / count.clip(1)
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        return np.asarray(np.where(sizes > 0, sizes, usual)[self.series])

    @property
    def ends(self) -> Array:
        """The last row of each series."""
        return np.flatnonzero(np.diff(self.series, append=-1))

    @property
    def last(self) -> Array:
        """(n,) the last row of each row's series."""
        return np.searchsorted(self.series, self.series, side="right") - 1

    def around(self, origins: Array, offsets: Array) -> Array:
        """The rows that are so many steps after the ``origins``, or −1 where there is none."""
        keys = self.keys[origins, None] + offsets
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[rows] == keys, rows, -1)


def _mean(values: Array, prior: Array | float = 0.0) -> Array:
    """(n, 1), of each row's values that are no gaps, and of a ``prior`` that counts as one."""
    count = np.sum(~np.isnan(values), axis=1) + 1
    return np.asarray((np.nansum(values, axis=1) + prior) / count)[:, None]


@dataclass(frozen=True)
class Asked:
    """Rows to forecast, each from one of some origins and at one of some leads."""

    origins: Array  # rows of the history
    leads: Array  # ascending, with all those up to the horizon
    origin: Array  # (n,) positions among those
    lead: Array
    effects: Array  # (n, 2)


@dataclass(frozen=True)
class Windows:
    """Some origins' windows on one scale, less their latest value and over their unit."""

    filled: Array  # (n, W)
    latest: Array  # (n, 1), and so are the next two
    unit: Array  # the mean absolute step
    spread: Array  # the mean of ``std`` up to the horizon, which is the ELMs' unit
    mean: Array  # (n, leads) the structural forecast, and its standard deviation
    std: Array
    inputs: list[Array]  # of an ELM, and of another that has the past-only inputs too
    shifted: Array  # (n,) from 0 to 1: how far the window is one shift of the level


@dataclass(frozen=True)
class Scale(HostOnly):
    """The forecasts of z = y, or of its `log_scale`."""

    log: bool
    step: float  # a typical change of z, relative to the series' size unless it is a log
    structural: Structural
    elms: tuple[WindowELM, ...] = ()

    @staticmethod
    def learn(
        history: History, log: bool, seasons: tuple[float, ...], rng: np.random.Generator
    ) -> "Scale":
        """Its structural models, from some of the longer windows."""
        ages, season = history.ages, round(max(seasons[:1], default=1))
        longer = (period + season for period in seasons if period < _LONGEST_SEASON)
        widest = max(_WIDTH, 2 * season, *longer)
        width = int(np.clip(np.quantile(ages, 0.98) + 1, season + 4, widest))
        scale = Scale(log, 0.0, Structural(width, (), np.zeros(0)))
        steps = np.abs(np.diff(scale.values(history) / (1 if log else history.sizes)))
        scale = replace(scale, step=float(steps[ages[1:] > 0].mean()) + TINY)
        origins = rng.permutation(np.flatnonzero(ages >= np.median(ages)))[:_LEARNING_WINDOWS]
        seasons = tuple(period for period in seasons if period < width)
        structural = Structural.learn(scale.centred(history, origins)[0], seasons, rng)
        return replace(scale, structural=structural)

    def values(self, history: History, rows: Array | slice = slice(None)) -> Array:
        """z less the effects."""
        y = history.y[rows]
        z = log_scale(y, history.sizes[rows]) if self.log else y
        return np.asarray(z - history.effects[rows, int(self.log)])

    def centred(self, history: History, origins: Array) -> tuple[Array, Array, Array, Array]:
        """The windows (n, W) with their gaps, their rows, their latest values and their units."""
        rows = history.around(origins, -np.arange(self.structural.width))
        z = np.where(rows < 0, np.nan, self.values(history, rows))
        unit = _mean(np.abs(np.diff(z)), self.step * (1 if self.log else history.sizes[origins]))
        return (z - z[:, :1]) / unit, rows, z[:, :1], unit

    def windows(self, history: History, asked: Asked, horizon: int, season: int) -> Windows:
        """An ELM sees the shape of the recent past and of the forecast, and their changes."""
        windows, rows, latest, unit = self.centred(history, asked.origins)
        filled = self.structural.filled(windows)
        mean, variance, shifted = self.structural.forecast(filled, rows >= 0, asked.leads)
        spread = np.sqrt(variance[:, :horizon]).mean(axis=1, keepdims=True)
        longer = [int(p) for p in self.structural.seasons if p < 8 * season]
        reach = max(3 * season, 2 * horizon, 12, *(p + season for p in longer if p < _WIDTH))
        recent = filled[:, :reach]
        path = np.hstack([mean[:, horizon - 1 :: -1], recent]) / spread
        shape = path - path[:, horizon : horizon + season].mean(axis=1, keepdims=True)
        shape /= np.abs(shape).mean(axis=1, keepdims=True) + 1
        changes = path[:, :-season] - path[:, season:], np.diff(path[:, horizon - 1 : horizon + 3])
        # Of a season that is too long to read whole: what followed then, less today's forecast.
        then = [
            (filled[:, p - horizon : p][:, ::-1] - filled[:, [p]] - mean[:, :horizon]) / spread
            for p in longer
            if p >= reach
        ]
        inputs = [np.hstack([shape, *(part.clip(-5, 5) for part in changes), *then])]
        lags = min(max(horizon, season), 1 + _WIDTH // max(history.past.shape[1], 1))
        for column in history.past.T:
            past = np.where(rows < 0, np.nan, column[rows])
            past -= _mean(past, np.nan_to_num(past[:, 0]))
            inputs.append(np.nan_to_num(past / (_mean(past**2) ** 0.5 + TINY))[:, :lags])
        inputs[1:] = [np.hstack(inputs)] if inputs[1:] else []
        return Windows(filled, latest, unit, spread, mean, np.sqrt(variance), inputs, shifted)

    def forecasts(
        self, history: History, asked: Asked, windows: Windows, corrections: Sequence[Array]
    ) -> Array:
        """In y's units: the structural standard deviation and forecast, and each corrected one.

        Beyond the horizon, an ELM's correction is that at the horizon, and fades. It also fades
        where the level has clearly shifted, as the ELM has learnt from few such windows.
        """
        origin, horizon = asked.origin, corrections[0].shape[1]
        unit, size = windows.unit[origin, 0], _KNEE * history.sizes[asked.origins][origin]
        z = windows.latest[origin, 0] + unit * windows.mean[origin, asked.lead]
        shifts = np.array([c[origin, asked.lead.clip(max=horizon - 1)] for c in corrections])
        fading = np.minimum(horizon / asked.leads[asked.lead], 1)
        fading *= 1 - windows.shifted[origin]
        shifts *= unit * windows.spread[origin, 0] * fading
        z = np.vstack([z, z + shifts]) + asked.effects[:, int(self.log)]
        std = unit * windows.std[origin, asked.lead]
        if not self.log:
            return np.vstack([std, z])
        z = z.clip(-8, 8)  # some 150 times the series' size
        return np.asarray(size * np.vstack([std * np.cosh(z[0]), np.sinh(z)]))

    def spikes(self, history: History, origins: Array) -> Array:
        """The rows of these windows that are gross errors.

        Such a reading is far from what the others lead one to expect, and without it the readings
        that it helped to predict are ordinary, as they are not at a shift of the level. A window
        that is mostly one value, or has many of them, has none: that is how its series behaves.
        """
        windows, rows, *_ = self.centred(history, origins)
        surprises = self.structural.surprises(self.structural.filled(windows))
        surprises[rows < 0] = np.nan
        precision, each = self.structural.precision, np.arange(len(rows))
        likeness = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
        y, found = history.y[rows], np.zeros(rows.shape, dtype=bool)
        seen = np.sum(rows >= 0, axis=1)
        going = (2 * np.sum((np.diff(y) != 0) & (rows[:, 1:] >= 0), axis=1) > seen) & (seen > 10)
        for _ in range(_MOST_SPIKES + 1):
            worst = np.nanargmax(np.abs(surprises), axis=1)
            top = surprises[each, worst]
            surprises -= top[:, None] * likeness[worst]
            rest = np.abs(np.nan_to_num(surprises))
            tail = np.sort(rest)[each, -1 - (_TAIL * seen).astype(int)]
            near = np.max(rest * (np.abs(likeness[worst]) > 0.1), axis=1)
            going &= np.abs(top) > np.maximum(_GROSS * tail, 3 * near)
            found[each, worst] |= going
        return np.asarray(rows[found & ~going[:, None]])


@dataclass(frozen=True)
class RecentPast(HostOnly):
    """The stacked forecast, and a small ELM for the size of its error."""

    horizon: int
    season: int
    scales: tuple[Scale, ...]
    weights: Array  # (horizon, forecasts)
    sizes: WindowELM | None = None  # the log of the error's size, over the structural models'

    def forecast(self, history: History, asked: Asked) -> tuple[Array, Array]:
        """The centre and the error's size, in y's units: both (n,)."""
        parts = []
        for scale in self.scales:
            windows = scale.windows(history, asked, self.horizon, self.season)
            corrections = [
                elm.predict(x) for elm, x in zip(scale.elms, windows.inputs, strict=True)
            ]
            parts.append(scale.forecasts(history, asked, windows, corrections))
        centre, std, features = self._blended(history, asked, windows, parts)
        assert self.sizes
        return centre, std * _factor(self.sizes.predict(features))

    def families(self) -> list[dict[str, Any]]:
        """The forecasts' names, and their mean weights."""
        kinds = ("seasons and level", "recent past", "recent past and past-only inputs")
        names = [k + ", in logs" * s.log for s in self.scales for k in kinds[: 1 + len(s.elms)]]
        weights = self.weights.mean(axis=0).tolist()
        return [{"name": n, "weight": w} for n, w in zip(names, weights, strict=True)]

    def learnt(
        self, history: History, most: int, rng: np.random.Generator
    ) -> tuple["RecentPast", Asked, Array, Array]:
        """Its ELMs and weights, from at most so many origins.

        Also the forecasts from those origins when they were held out, as `forecast` gives them.
        """
        ages, horizon, leads = history.ages, self.horizon, np.arange(1, self.horizon + 1)
        followed = np.append(np.diff(history.keys) <= horizon, False)
        # A window that was widened for a long season must hold one.
        longer = (period for period in self.scales[0].structural.seasons if period > _WIDTH)
        mature = ages >= min(max(2 * self.season, 8, *longer), ages[followed].max() // 3)
        origins = rng.permutation(np.flatnonzero(followed & mature))[:most]
        origins = origins[np.argsort(history.steps[origins], kind="stable")]
        targets = history.around(origins, leads)
        origin, lead = np.nonzero(targets >= 0)
        rows, folds = targets[origin, lead], _folds(history.steps[origins], horizon)
        asked = Asked(origins, leads, origin, lead, history.effects[rows])
        count, scales, parts = independent(rows, horizon), [], []
        for scale in self.scales:
            windows = scale.windows(history, asked, horizon, self.season)
            z = np.where(targets < 0, np.nan, scale.values(history, targets))
            errors = ((z - windows.latest) / windows.unit - windows.mean) / windows.spread
            neurons = int(np.clip(count / 4, 8, _WIDTH))
            fits = [
                WindowELM.draw(x, neurons, rng).fitted(x, errors, folds) for x in windows.inputs
            ]
            scales.append(replace(scale, elms=tuple(elm for elm, _ in fits)))
            parts.append(scale.forecasts(history, asked, windows, [shift for _, shift in fits]))
        errors = (history.y[rows] - np.vstack([part[1:] for part in parts])) / _std(parts)
        model = replace(self, scales=tuple(scales), weights=_stacked(errors, lead, horizon, count))
        centre, std, features = model._blended(history, asked, windows, parts)
        # Whole origins are drawn, so that the errors show how the leads are correlated.
        some = np.flatnonzero(rng.permutation(len(origins))[origin] * horizon < _SIZES * most)
        sizes = np.abs(history.y[rows] - centre)[some] / std[some]
        elm, log_sizes = WindowELM.draw(features, 64, rng).fitted_to_sizes(
            features[some], sizes, _folds(history.steps[origins][origin[some]], horizon)
        )
        asked = Asked(origins, leads, origin[some], lead[some], asked.effects[some])
        return replace(model, sizes=elm), asked, centre[some], std[some] * _factor(log_sizes)

    def _blended(
        self, history: History, asked: Asked, windows: Windows, parts: Sequence[Array]
    ) -> tuple[Array, Array, Array]:
        """The centre, the structural standard deviation, and ratios that may tell of the error.

        Those are the window's recent unrest, that at the same step of the season, how far the
        forecasts differ and move, the level, and the lead.
        """
        lead, origin, season = asked.lead.clip(max=self.horizon - 1), asked.origin, self.season
        forecasts, std = np.vstack([part[1:] for part in parts]), _std(parts)
        centre = np.sum(self.weights[lead].T * forecasts, axis=0)
        changes = (windows.filled[:, :-season] - windows.filled[:, season:]) / windows.spread
        unrest, span = (np.abs(changes), np.abs(np.diff(changes))), max(season, 6)
        cycles = np.clip(changes.shape[1] // season, 1, 7)
        by_step = np.resize(unrest[0].T, (cycles, season, len(changes))).mean(axis=0) + TINY
        ratios = [
            *(part[:, :n].mean(axis=1)[origin] for part in unrest for n in (2, span, 4 * span)),
            (by_step / by_step.mean(axis=0))[-asked.leads[asked.lead] % season, origin],
            forecasts.std(axis=0) / std,
            np.abs(centre - forecasts[0]) / std,
            np.abs(centre - history.y[asked.origins][origin]) / std,
            parts[-1][0] / parts[0][0],
            std / (np.abs(centre) + std),
            (np.abs(centre) + std) / (history.sizes[asked.origins][origin] + std),
            windows.std[origin, lead] / windows.std[origin, 0],
            windows.spread[origin, 0],
            lead + 1.0,
        ]
        return centre, std, np.log(np.array(ratios).clip(0, 100).T + 0.05)


def lone_jumps(keys: Array, errors: Array) -> Array:
    """Which errors (n,) stand out as spikes from the two on each side, in their series."""
    order = np.argsort(keys)
    near = np.arange(len(keys))[:, None] + np.array([-2, -1, 1, 2])
    rows = order[near.clip(0, len(keys) - 1)]
    apart = (near < 0) | (near >= len(keys))
    apart |= keys[rows] // _SERIES != keys[order, None] // _SERIES
    beside = np.ma.median(np.ma.array(errors[rows], mask=apart), axis=1)  # type: ignore[no-untyped-call]
    jumps = np.abs(errors[order] - beside).filled(0)[np.argsort(order)]
    rank = min(_MOST_SPIKES + int(_TAIL * len(keys)), len(keys))
    return np.asarray(jumps > _GROSS * np.sort(jumps)[-rank])


def independent(rows: Array, horizon: int) -> float:
    """About how many independent errors the forecasts of these rows of the history hold."""
    return float(len(np.unique(rows)) / horizon**0.5)


def _factor(log_sizes: Array) -> Array:
    """On the structural error's size, as far from 1 as the rows could check it."""
    return np.asarray(np.exp(log_sizes.clip(-np.log(FAR_ERROR), np.log(FAR_ERROR))))


def _std(parts: Sequence[Array]) -> Array:
    """The geometric mean of the scales' structural standard deviations."""
    return np.asarray(np.exp(np.mean([np.log(part[0]) for part in parts], axis=0)))


def _folds(steps: Array, horizon: int) -> list[tuple[slice, slice]]:
    """Periods of the origins' ascending ``steps``. Series may move together, so none is held out.

    Origins whose forecasts reach the same steps as a period's are left out with it, as far as the
    next period's end.
    """
    ends = np.unique(np.linspace(0, len(steps), N_FOLDS + 1).astype(int))
    starts, stops = ends[:-1], ends[1:]
    wider = np.searchsorted(steps, [steps[starts] - horizon + 1, steps[stops - 1] + horizon])
    wider = wider.clip(starts - ends[1], stops + ends[1])
    return list(zip(map(slice, starts, stops), map(slice, *wider), strict=True))


def _stacked(errors: Array, lead: Array, horizon: int, count: float) -> Array:
    """Each lead's weights (horizon, forecasts), from errors (forecasts, n) at it and near it.

    Rows are weighted towards absolute error, and a penalty draws the weights towards equal ones.
    """
    errors = errors / np.sqrt(np.abs(errors).mean(axis=0) + np.median(np.abs(errors)) + TINY)
    grams = np.array([(part := errors[:, lead == h]) @ part.T for h in range(horizon)])
    weights = []
    for gram in np.tensordot(lead_kernel(horizon).T, grams, 1):
        values, vectors = np.linalg.eigh(gram / (gram.diagonal().min() + TINY))
        weights.append(stacking_weights(vectors * values.clip(0) ** 0.5, 4 / count))
    return np.array(weights)
