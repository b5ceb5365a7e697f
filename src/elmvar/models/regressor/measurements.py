"""Field and lab data: targets with known errors, and targets that are only limits.

A limit is replaced by a draw from what the model expects beyond it, and the model is fitted again
(stochastic EM). Draws, unlike expected values, leave the noise and the errors' shape right.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.sources import Chunk, Source
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array, HostOnly, beside, to_host
from elmvar.runtime.hashing import mix, row_hashes
from elmvar.settings import Settings
from elmvar.spacetime.drift import DriftBasis, GroupRidge
from elmvar.terms.training_rows import TrainingRows
from elmvar.validation.splitter import N_FOLDS

_PLAIN_ROUNDS, _FULL_ROUNDS = 30, 2
_FIRST_SCATTER = 0.01  # as a share of the target's variance
_SCATTERS = np.geomspace(1e-8, 10, 91)  # likewise
_FEWEST_EXACT = 3

State = TypeVar("State")
Summary = TypeVar("Summary")


def as_measured(training: TrainingRows, settings: Settings) -> tuple[TrainingRows, Settings]:
    """The rows with their limits filled in and their known errors as weights."""
    if training.rows.censored is not None and training.rows.censored.any():
        training, settings = _without_limits(training, settings)
    if training.rows.y_std is not None and np.ptp(training.rows.y_std):
        training, settings = _weighed(training, settings)
    return training, settings


def as_expected(ensemble: BlendedEnsemble, chunk: Chunk) -> Chunk:
    """More rows of one target, filled in and weighed by a model that is already fitted."""
    y = _Imputer(ensemble, (ensemble.outcome.lower, ensemble.outcome.upper)).edit(
        chunk, chunk.y[:, 0]
    )
    weight = np.ones(len(y)) if chunk.weight is None else chunk.weight
    if chunk.y_std is not None:
        noise = ensemble.scale**2 * ensemble.standardised_moments(chunk.X)[1]
        known = _known_variance(y, chunk.y_std[:, 0], ensemble.outcome.log)
        weight = weight * noise / np.maximum(noise, known)
    return Chunk(chunk.X, y[:, None], weight, chunk.groups)


def _quick_fit(training: TrainingRows, rows: SampledRows, settings: Settings) -> UncalibratedModel:
    own = replace(settings, effort="quick", noise="constant")
    return fit_uncalibrated(training.only(rows, training.ranges), own)


def _drawn(
    chunk: Chunk,
    units: Preprocessor,
    centre: Array,
    std: Array | float,
    bounds: tuple[float | None, float | None],
    stream: int,
) -> Array:
    """The targets, with each limit replaced by a normal draw from beyond it, keyed to its row."""
    assert chunk.censored is not None
    y, side = chunk.y[:, 0], chunk.censored[:, 0]
    keys = mix(row_hashes(chunk.X, chunk.censored) + np.uint64(stream))
    uniform = ((keys >> np.uint64(12)) + 0.5) / 2**52
    tail = log_ndtr(side * (centre - units.standardise(y)) / std)
    fitted = units.fitted(centre - side * std * ndtri_exp(tail + np.log(uniform)))
    drawn = np.exp(fitted.clip(-200, 200)) if units.log else fitted
    return np.where(side == 0, y, drawn if bounds == (None, None) else np.clip(drawn, *bounds))


@dataclass(frozen=True)
class _Imputer(HostOnly):
    ensemble: BlendedEnsemble
    bounds: tuple[float | None, float | None]

    def edit(self, chunk: Chunk, y: Array) -> Array:
        if chunk.censored is None or not (limited := chunk.censored[:, 0] != 0).any():
            return y
        limits, y = chunk.take(limited), y.copy()
        centre, _, variance = self.ensemble.standardised_moments(limits.X)
        y[limited] = _drawn(
            limits, self.ensemble.preprocessor, centre, variance**0.5, self.bounds, 0
        )
        return y


def _without_limits(training: TrainingRows, settings: Settings) -> tuple[TrainingRows, Settings]:
    rows = training.rows
    if (exact := np.count_nonzero(rows.censored == 0)) < _FEWEST_EXACT:
        raise ValueError(
            f"All but {exact} of the targets are censored. Limits alone say nothing of the size "
            f"of a value: at least {_FEWEST_EXACT} must be exact."
        )
    logs = (False, True) if settings.log is None else (settings.log,)
    _, log, y = max((_tobit(training, settings, log) for log in logs), key=lambda fit: fit[0])
    settings = replace(settings, log=log)
    for stream in reversed(range(_FULL_ROUNDS)):
        model = _quick_fit(training, rows.with_target(y), settings)
        units, std = model.ensemble.preprocessor, np.sqrt(model.variance)
        y = _drawn(rows.as_chunk(), units, model.centre, std, settings.bounds, stream)
    return training.edited(rows.with_target(y), _Imputer(model.ensemble, settings.bounds)), settings


def _tobit(training: TrainingRows, settings: Settings, log: bool) -> tuple[float, bool, Array]:
    """A plain fit, which is cheap enough for the many rounds that EM needs at first.

    It gives the held-out log-likelihood of y itself, ``log``, and the filled-in targets.
    """
    rows = training.rows
    scaling = learn_scaling(rows.X, training.ranges, settings.text, settings.dates, warp=True)
    units, features = Preprocessor.of(scaling, log, rows), scaling.apply(rows.X)
    limits = values = units.standardise(rows.y)
    basis = DriftBasis.draw(scaling, features, values, np.random.default_rng([settings.seed, 300]))
    assert rows.censored is not None
    groups = basis.groups(rows.X, features)
    folds = np.argsort(np.argsort(rows.censored, kind="stable")) % N_FOLDS  # each has exact rows
    # The exact rows alone make the first fit. With the limits as values it would bend into a floor,
    # and the draws from under that floor would then confirm it.
    weight = rows.weight * (rows.censored == 0)
    for stream in range(_FULL_ROUNDS, _FULL_ROUNDS + _PLAIN_ROUNDS):
        centre = GroupRidge.of(groups, values, weight, folds).held_out(groups)
        std = float(np.average((values - centre) ** 2, weights=weight)) ** 0.5 + 1e-9
        # Fresh draws each round, or the fit would chase the same ones ever further.
        y = _drawn(rows.as_chunk(), units, centre, std, settings.bounds, stream)
        values, weight = units.standardise(y), rows.weight
    scores = (limits - centre) / std
    density = -(scores**2 + np.log(2 * np.pi)) / 2 - np.log(
        std * units.scale * (rows.y if log else 1)
    )
    likelihood = np.where(rows.censored == 0, density, log_ndtr(-rows.censored * scores))
    return float(rows.mean(likelihood)), log, y


def _known_variance(y: Array, y_std: Array, log: bool) -> Array:
    """On the fitted scale."""
    return np.asarray(np.log1p((y_std / y) ** 2) if log else y_std**2)


@dataclass(frozen=True)
class _Precision(HostOnly):
    """A row weighs in inverse proportion to its known variance plus the scatter that all share.

    The model's own noise is that of a typical precise row, the reference, which weighs 1.
    """

    log: bool
    scatter: float
    reference: float  # its known variance

    @staticmethod
    def of(rows: SampledRows, known: Array, log: bool, scatter: float) -> "_Precision":
        weights = rows.weight / (scatter + known)
        typical = np.quantile(known, 0.5, weights=weights, method="inverted_cdf")
        return _Precision(log, scatter, float(typical))

    def weights(self, known: Array) -> Array:
        return (self.scatter + self.reference) / (self.scatter + known)

    def weigh(self, rows: SampledRows, known: Array) -> SampledRows:
        weights, excess = self.weights(known), np.maximum(known - self.reference, 0)
        return replace(
            rows, weight=weights * rows.weight, held=weights * rows.held, excess_variance=excess
        )


def _weighed(training: TrainingRows, settings: Settings) -> tuple[TrainingRows, Settings]:
    """The scatter is the one that makes a first fit's held-out errors likeliest."""
    rows = training.rows
    assert rows.y_std is not None
    if settings.log is None:  # errors in proportion to the values are even on the log scale
        sizes = np.log(rows.y_std.clip(1e-6 * rows.y_std.max()))
        settings = replace(
            settings, log=None if np.var(sizes - np.log(rows.y)) < np.var(sizes) else False
        )
    if settings.log is None:
        settings = replace(
            settings, log=_quick_fit(training, rows, settings).ensemble.preprocessor.log
        )
    log = bool(settings.log)
    known = _known_variance(rows.y, rows.y_std, log)
    y = np.log(rows.y) if log else rows.y
    variance = float(np.var(y[known <= np.median(known)])) or float(known.max()) or 1.0
    first = _Precision.of(rows, known, log, _FIRST_SCATTER * variance)
    model = _quick_fit(training, first.weigh(rows, known), settings)
    squared = (y - model.ensemble.preprocessor.fitted(model.centre)) ** 2
    totals = variance * _SCATTERS[:, None] + known
    scatter = variance * _SCATTERS[np.argmin(rows.mean(np.log(totals) + squared / totals))]
    precision = _Precision.of(rows, known, log, float(scatter))
    source = training.source and _WeighedSource(training.source, precision, training.target)
    return replace(training, rows=precision.weigh(rows, known), source=source), settings


@dataclass(frozen=True)
class _WeighedSource:
    """The same rows, with one target's precisions in their weights."""

    source: Source
    precision: _Precision
    target: int

    @property
    def workers(self) -> int:
        return self.source.workers

    @property
    def device(self) -> str:
        return self.source.device

    def reduce(
        self,
        stage: str,
        summarise: Callable[[State, Chunk], Summary],
        state: State,
        rows: int,
        *,
        heavy: bool = True,
    ) -> Summary:
        whole = (summarise, state, self.precision, self.target)
        return self.source.reduce(stage, _summarise_weighed, whole, rows, heavy=heavy)


def _summarise_weighed(
    whole: tuple[Callable[[State, Chunk], Summary], State, _Precision, int], chunk: Chunk
) -> Summary:
    summarise, state, precision, target = whole
    own = to_host(chunk.of_target(target))
    assert own.y_std is not None
    weight = np.ones(len(own)) if own.weight is None else own.weight.copy()
    used = weight > 0
    weight[used] *= precision.weights(
        _known_variance(own.y[used, 0], own.y_std[used, 0], precision.log)
    )
    return summarise(state, replace(chunk, weight=beside(weight, chunk.X)))
