"""`ELMRegressor`'s fitted model for one target: weighted families, noise, and bias allowance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.backend import Array, HostOnly, beside, cast, column_dots, to_host, zeros
from elmvar.linalg.hashing import mix, random_signs
from elmvar.linalg.layer import Rows
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import SamplingSum, Sketch
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.moments import Loadings, Moments
from elmvar.uncertainty.noise import Consensus, NoiseModel, confidence_variance

Visitor: TypeAlias = Callable[[int, int, Rows, Array], None]

_BIAS_PROBES = 128


@dataclass(frozen=True)
class Territory(HostOnly):
    """Where the training rows lie, and what it costs to be elsewhere."""

    landmarks: Array  # (k, v) standardised rows that cover the data
    radius: float  # farther than this from every landmark, a row is unlike the training rows
    effects: Array  # about how much variance each signal and category moves

    def squared_distances(self, inputs: Array) -> Array:
        """From each landmark to each row, (k, n)."""
        rows = inputs[: self.landmarks.shape[1]]
        distances = -2 * self.landmarks @ rows
        distances += np.sum(self.landmarks**2, axis=1)[:, None]
        distances += np.sum(rows**2, axis=0)
        return np.asarray(distances)

    def strange(self, features: Features) -> Array:
        far = self.squared_distances(features.inputs).min(axis=0) > self.radius**2
        return np.asarray(far | features.unfamiliar)


@dataclass(frozen=True)
class BlendedEnsemble:
    """The members predict (y − ``offset``) / ``scale``, where y is logged if the outcome says."""

    scaling: Scaling
    members: tuple[Member, ...]  # family after family
    family_sizes: tuple[int, ...]
    family_weights: tuple[float, ...]
    offset: float
    scale: float
    tuned_leverage: float  # added at every row, for what tuning learnt in the members' stead
    design_effect: float  # multiplies the leverage; above 1 where groups of rows share noise
    noise: NoiseModel
    inflation: float  # of the noise and bias variances, from calibration
    territory: Territory
    outcome: Outcome
    sketches: tuple[Sketch, ...] = ()  # one per member, once the last pass has run

    @property
    def member_weights(self) -> Array:
        return np.repeat(np.divide(self.family_weights, self.family_sizes), self.family_sizes)

    @property
    def floats_per_row(self) -> int:
        return max(member.rank for member in self.members) + len(self.scaling.owners()) + 256

    def member_inputs(self, X: Array) -> Array:
        """Coded rows (n, d) as the members' layers take them."""
        return beside(self.scaling.apply(to_host(X)).inputs, X)

    def mean(self, X: Array) -> Array:
        if self.outcome.log:  # the mean of a log-normal depends on its noise
            features, consensus = self.consult(X)
            noise = self.scale**2 * self.noise_variance(features, consensus)
            centre = self.outcome.true_centre(self.offset + self.scale * consensus.centre, noise)
            return self.outcome.to_units(centre)
        inputs = self.member_inputs(X)
        predictions = np.array([to_host(member.predict(inputs)) for member in self.members])
        return self.outcome.to_units(self.offset + self.scale * (self.member_weights @ predictions))

    def consult(self, X: Array, visit: Visitor | None = None) -> tuple[Features, Consensus]:
        """Run every member. ``visit(member, cell, rows, u)`` sees the whitened features."""
        features = self.scaling.apply(to_host(X))
        inputs = beside(features.inputs, X)
        predictions, leverage = zeros((len(self.members), len(X)), X), zeros((len(X),), X)
        for index, weight in enumerate(self.member_weights.tolist()):
            for cell, rows, fitted, whitened in self.members[index].trace(inputs):
                predictions[index, rows] = fitted
                leverage[rows] += weight * column_dots(whitened, whitened)
                if visit:
                    visit(index, cell, rows, whitened)
        leverage = self.design_effect * (leverage + self.tuned_leverage)
        sizes, weights = np.array(self.family_sizes), np.array(self.family_weights)
        return features, Consensus.of(to_host(predictions), to_host(leverage), sizes, weights)

    def noise_variance(self, features: Features, consensus: Consensus) -> Array:
        own = self.noise.variance(features.inputs, consensus)
        return np.asarray(self.inflation * (own + features.gap_noise))

    def confidence_variance(self, features: Features, consensus: Consensus, noise: Array) -> Array:
        own = confidence_variance(consensus, noise / self.inflation, self.noise.spread_share)
        # Between the data, a loose fit's posterior can dwarf the error of knowing nothing at all.
        ignorance = 1 + consensus.centre**2
        outside = self.territory.effects @ features.doubt
        return np.asarray(self.inflation * np.minimum(own, ignorance) + outside)

    def moments(self, X: Array) -> Moments:
        return self._evaluate(X)[0]

    def loadings(self, X: Array) -> Loadings:
        """Each row's variances are those of `moments`; the probes supply the correlations.

        The bias is correlated as its sources are: what the penalty shrank away, the members'
        disagreement, and values outside the training data.
        """
        shrunk = zeros((len(X), _BIAS_PROBES), X)
        shares = self.member_weights.tolist()

        def visit(index: int, cell: int, rows: Rows, whitened: Array) -> None:
            member = self.members[index]
            keys = np.arange(member.rank, dtype=np.uint64) + np.uint64(index << 40 | cell << 20)
            signs = cast(beside(random_signs(mix(keys), _BIAS_PROBES), X), X.dtype)
            lost = (1 - member.shrinkage[cell]) * shares[index] / _BIAS_PROBES
            shrunk[rows] += whitened.T @ (lost[:, None] ** 0.5 * signs)

        moments, features, consensus, responses = self._evaluate(X, visit)
        bias = np.vstack(
            [
                to_host(shrunk).T * np.sqrt(moments.noise) / self.scale,
                consensus.deviations * np.sqrt(self.inflation * self.noise.spread_share),
                np.sqrt(self.territory.effects[:, None] * features.doubt),
            ]
        )
        sampling = _with_variance(to_host(responses).T.astype(float), moments.sampling)
        model = np.vstack([sampling, self.scale * consensus.weight_loadings])
        return Loadings(moments, model, _with_variance(bias, moments.bias))

    def _evaluate(
        self, X: Array, also: Visitor | None = None
    ) -> tuple[Moments, Features, Consensus, Array]:
        total, shares = SamplingSum(self.sketches[0], len(X)), self.member_weights.tolist()

        def visit(index: int, cell: int, rows: Rows, whitened: Array) -> None:
            total.add(self.sketches[index], shares[index], cell, rows, whitened)
            if also:
                also(index, cell, rows, whitened)

        features, consensus = self.consult(X, visit)
        noise = self.noise_variance(features, consensus)
        per_noise = total.probed_variance() if self.design_effect > 1 else total.variance()
        sampling = self.inflation * self.noise.level * to_host(per_noise)
        weight = consensus.weight_variance
        bias = self.confidence_variance(features, consensus, noise) - sampling - weight
        moments = Moments(
            self.offset + self.scale * consensus.centre,
            sampling=self.scale**2 * sampling,
            weight=self.scale**2 * weight,
            bias=self.scale**2 * np.maximum(bias, 0),
            noise=self.scale**2 * noise,
            extrapolating=self.territory.strange(features),
            replaced=np.zeros(len(X), dtype=bool),
        )
        return moments, features, consensus, total.responses


def _with_variance(loadings: Array, variance: Array) -> Array:
    """The columns rescaled so that their squares sum to ``variance``."""
    squares = column_dots(loadings, loadings)
    return np.asarray(loadings * np.sqrt(variance / np.where(squares > 0, squares, 1)))
