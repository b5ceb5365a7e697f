"""Field and lab data: targets with known errors, and targets that are only limits.

A limit is replaced by a draw from what the model expects beyond it, and the model is fitted again
(stochastic EM). Draws, unlike expected values, leave the noise and the errors' shape right.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp
from scipy.stats import norm

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.sources import Chunk, EditedSource
from elmvar.data.transform import TargetTransform
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import mix, row_hashes
from elmvar.settings import Settings
from elmvar.spacetime.drift import DriftBasis, GroupRidge
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.shape import bound_mass
from elmvar.validation.splitter import N_FOLDS

_PLAIN_ROUNDS, _FULL_ROUNDS = 30, 2
_FIRST_SCATTER = 0.01  # as a share of the target's variance
_SCATTERS = np.geomspace(1e-8, 10, 91)  # likewise
_FEWEST_EXACT = 3


def as_measured(training: TrainingRows, settings: Settings) -> TrainingRows:
    """The rows with their limits filled in and their known errors as weights."""
    if _has_limits(training.rows):
        training = _without_limits(training, settings)
    return _weighed(training, settings) if _has_known_errors(training.rows) else training


def as_roughly_measured(training: TrainingRows, settings: Settings) -> SampledRows:
    """The same for the sample alone, at a small part of the cost."""
    rows, transform = training.rows, training.transform.of_blend()
    rows = rows.with_target(_tobit(training, settings)) if _has_limits(rows) else rows
    return _first_weighed(rows, transform)[0] if _has_known_errors(rows) else rows


def _has_limits(rows: SampledRows) -> bool:
    return rows.censored is not None and bool(rows.censored.any())


def _has_known_errors(rows: SampledRows) -> bool:
    return rows.y_std is not None and bool(np.ptp(rows.y_std))


def as_expected(ensemble: BlendedEnsemble, chunk: Chunk) -> Chunk:
    """More rows of one target, filled in and weighed by a model that is already fitted."""
    y = _Imputer(ensemble, (ensemble.outcome.lower, ensemble.outcome.upper)).edit(
        chunk, chunk.y[:, 0]
    )
    weight = chunk.weights
    if chunk.y_std is not None:
        noise = ensemble.scale**2 * ensemble.standardised_moments(chunk.X)[1]
        known = ensemble.outcome.transform.error_variance(y, chunk.y_std[:, 0])
        weight = weight * noise / np.maximum(noise, known)
    return Chunk(chunk.X, y[:, None], weight, chunk.groups)


def information(rows: SampledRows, centre: Array) -> Array | None:
    """Fitted values, and the share of an exact row's information that a row has there: (2, k).

    A normal value that is censored with probability p = Φ(c) keeps 1 − p + cφ(c) + φ(c)²/p of its
    Fisher information on the mean, as in the Tobit model. p is learnt from the held-out ``centre``.
    """
    if rows.censored is None:
        return None
    places = np.quantile(centre, np.linspace(0, 1, int(len(centre) ** 0.5) + 1))
    kept = np.ones(len(places))
    for side in (-1, 1):
        mass = bound_mass(centre, rows.censored == side, rows.weight, rows.effective_n, side > 0)
        if mass is not None:
            p = np.interp(places, *mass).clip(1e-9)
            c, density = ndtri(p), norm.pdf(ndtri(p))
            kept *= 1 - p + c * density + density**2 / p
    return np.array([places, kept])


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
    drawn = units.to_units(centre - side * std * ndtri_exp(tail + np.log(uniform)))
    drawn = drawn.clip(units.transform.floor + 1e-100)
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


def _without_limits(training: TrainingRows, settings: Settings) -> TrainingRows:
    rows, y = training.rows, _tobit(training, settings)
    for stream in reversed(range(_FULL_ROUNDS)):
        model = _quick_fit(training, rows.with_target(y), settings)
        units, std = model.ensemble.preprocessor, np.sqrt(model.variance)
        y = _drawn(rows.as_chunk(), units, model.centre, std, settings.bounds, stream)
    return training.edited(rows.with_target(y), _Imputer(model.ensemble, settings.bounds))


def _tobit(training: TrainingRows, settings: Settings) -> Array:
    """The targets, filled in by a plain fit that is cheap enough for EM's many first rounds."""
    rows = training.rows
    if (exact := np.count_nonzero(rows.censored == 0)) < _FEWEST_EXACT:
        raise ValueError(
            f"All but {exact} of the targets are censored. Limits alone say nothing of the size "
            f"of a value: at least {_FEWEST_EXACT} must be exact."
        )
    scaling = learn_scaling(rows.X, training.ranges, settings.text, settings.dates, warp=True)
    units, features = (
        Preprocessor.of(scaling, training.transform.of_blend(), rows),
        scaling.apply(rows.X),
    )
    values = units.standardise(rows.y)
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
    return y


@dataclass(frozen=True)
class _Precision(HostOnly):
    """A row weighs in inverse proportion to its known variance plus the scatter that all share.

    The model's own noise is that of a typical precise row, the reference, which weighs 1.
    """

    transform: TargetTransform
    scatter: float
    reference: float  # its known variance

    @staticmethod
    def of(
        rows: SampledRows, known: Array, transform: TargetTransform, scatter: float
    ) -> "_Precision":
        weights = rows.weight / (scatter + known)
        typical = np.quantile(known, 0.5, weights=weights, method="inverted_cdf")
        return _Precision(transform, scatter, float(typical))

    def weights(self, known: Array) -> Array:
        return (self.scatter + self.reference) / (self.scatter + known)

    def __call__(self, chunk: Chunk) -> Chunk:
        """The block, with the precisions in its weights."""
        assert chunk.y_std is not None
        weight, used = chunk.weights.copy(), chunk.weights > 0
        known = self.transform.error_variance(chunk.y[used, 0], chunk.y_std[used, 0])
        weight[used] *= self.weights(known)
        return replace(chunk, weight=weight)

    def weigh(self, rows: SampledRows, known: Array) -> SampledRows:
        weights, excess = self.weights(known), np.maximum(known - self.reference, 0)
        return replace(
            rows, weight=weights * rows.weight, held=weights * rows.held, excess_variance=excess
        )


def _first_weighed(rows: SampledRows, transform: TargetTransform) -> tuple[SampledRows, Array]:
    """The rows, weighed as if they shared next to no scatter, and their known variances."""
    assert rows.y_std is not None
    known = transform.error_variance(rows.y, rows.y_std)
    scatter = _FIRST_SCATTER * _precise_variance(transform.forward(rows.y), known)
    return _Precision.of(rows, known, transform, scatter).weigh(rows, known), known


def _precise_variance(z: Array, known: Array) -> float:
    return float(np.var(z[known <= np.median(known)])) or float(known.max()) or 1.0


def _weighed(training: TrainingRows, settings: Settings) -> TrainingRows:
    """The scatter s minimises Σ log(s + vᵢ) + eᵢ²/(s + vᵢ), for a first fit's held-out errors e."""
    rows, transform = training.rows, training.transform.of_blend()
    first, known = _first_weighed(rows, transform)
    model, z = _quick_fit(training, first, settings), transform.forward(rows.y)
    squared = (z - model.ensemble.preprocessor.fitted(model.centre)) ** 2
    scatters = _precise_variance(z, known) * _SCATTERS
    totals = scatters[:, None] + known
    scatter = float(scatters[np.argmin(rows.mean(np.log(totals) + squared / totals))])
    precision = _Precision.of(rows, known, transform, scatter)
    source = training.source and EditedSource(training.source, precision)
    return replace(training, rows=precision.weigh(rows, known), source=source)
