"""Two forecasts from a window of a series' past, for all the series of a table at once.

A window is a row of W values, the latest first. `Structural` gives it a level, a trend and seasons
of its own. `WindowELM` corrects that forecast by what it has learnt from all the windows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular, toeplitz
from scipy.special import logsumexp, softmax

from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.resources import block_rows

# The ranges of `variogram`'s parameters, in its order. Models are drawn evenly in their logarithms.
_RANGES = [(0.01, 1), (0.01, 10), (1, 50), (1e-4, 1), (1e-6, 0.1), (3, 1000)]
_SEASON_RANGES = [(0.01, 300), (3, 1000), (0.05, 2)]
_LEVEL = 3  # the random walk's place among them
_FREER = (1, 30)  # its variance after a shift, over that of all the short-term parts
_MODELS, _TRIED = 24, 96  # in a mixture, and in each round of the search for them
_SIZE_PENALTIES = (10, 1, 0.1, 0.01)
FAR_ERROR = 30  # in typical errors: a larger one counts as this, or a few would set every width
TINY = 1e-9  # keeps a ratio finite when a series is constant


def variogram(lags: Array, model: Array, seasons: Sequence[float]) -> Array:
    """γ(d) = ½·Var(y[t + d] − y[t]), at ``lags`` d ≥ 0, scaled so that γ(1) = ½.

    It sums white noise, an AR(1) process, a random walk, the integral of an AR(1) slope, and for
    each season a periodic process that slowly changes shape. ``model`` holds the logarithms of
    their variances and lengths.
    """
    noise, weather, brief, level, slope, lasting, *rest = np.exp(model)
    d = np.append(lags, 1.0)
    total = noise * (d > 0) - weather * np.expm1(-d / brief) + level * d / 2
    total += slope * lasting**2 * (d / lasting + np.expm1(-d / lasting))
    each = np.reshape(rest, (-1, len(_SEASON_RANGES)))
    for period, (size, cycles, smooth) in zip(seasons, each, strict=True):
        apart = (np.sin(np.pi * d / period) / smooth) ** 2 + d / period / cycles
        total -= size * np.expm1(-apart)
    return np.asarray(total[:-1] / (2 * total[-1]))


@dataclass(frozen=True)
class Structural(HostOnly):
    """A mixture of Gaussian processes, which each window weighs by its own likelihood.

    Windows are taken less their latest value, so the level needs no prior. The other W − 1 values
    have the covariance Cᵢⱼ = γ(i) + γ(j) − γ(i − j) = LLᵀ. With z = L⁻¹y and v = L⁻¹k, a window of
    any length o has the forecast Σ_{j<o} vⱼzⱼ, so one factor serves all the windows.
    """

    width: int
    seasons: tuple[float, ...]
    models: Array  # (k, parameters), the likeliest first

    @staticmethod
    def learn(windows: Array, seasons: tuple[float, ...], rng: np.random.Generator) -> "Structural":
        """Draw models at random, and twice again near those that the ``windows`` favour."""
        low, high = np.log(_RANGES + _SEASON_RANGES * len(seasons)).T
        models, seen = rng.uniform(low, high, (_TRIED, len(low))), ~np.isnan(windows)
        mixture = Structural(windows.shape[1], seasons, np.array([(low + high) / 2]))
        for _ in range(3):
            filled, fits = mixture.filled(windows), []
            for factor in map(mixture._factor, models):
                z = solve_triangular(factor, filled[:, 1:].T, lower=True, check_finite=False).T
                fits.append(_evidence(z, seen, factor.diagonal())[0])
            shares = softmax(np.array(fits), axis=0).mean(axis=1)
            mixture = Structural(mixture.width, seasons, models[np.argsort(-shares)[:_MODELS]])
            near = rng.normal(rng.choice(models, _TRIED - _MODELS, p=shares), (high - low) / 8)
            models = np.vstack([mixture.models, near.clip(low, high)])
        return mixture.with_shifts()

    def with_shifts(self) -> "Structural":
        """With copies of the first model whose level moves more freely.

        A window that holds a shift of the level favours them, though training never showed one.
        """
        copies = np.tile(self.models[0], (len(_FREER), 1))
        copies[:, _LEVEL] = logsumexp(self.models[0, [0, 1, _LEVEL]]) + np.log(_FREER)
        return replace(self, models=np.vstack([self.models, copies]))

    def filled(self, windows: Array) -> Array:
        """With each gap kriged under the first model, as are the steps before a late start."""
        gaps, filled = np.isnan(windows), np.nan_to_num(windows)
        patterns: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(gaps.any(axis=1)).tolist():
            patterns.setdefault(gaps[row].tobytes(), []).append(row)
        for rows in patterns.values():
            missing = np.flatnonzero(gaps[rows[0]])
            precision = self.precision[missing]
            kriged = np.linalg.solve(precision[:, missing], -precision @ filled[rows].T)
            filled[np.ix_(np.array(rows), missing)] = kriged.T
        return filled

    def forecast(self, filled: Array, seen: Array, leads: Array) -> tuple[Array, Array, Array]:
        """The mixture's mean μ = Σ sₖμₖ and variance Σ sₖ(σₖ²vₖ + μₖ²) − μ², both (n, leads).

        Also how far each window (n,) is one shift of the level: the share of the models that
        `with_shifts` added, times the last one's largest z² over the sum of the others, up to 1.
        """
        lags, lengths = np.arange(1, self.width), _lengths(seen)
        distances, position = np.unique(lags[:, None] + leads, return_inverse=True)
        fits = [_evidence(filled[:, 1:] @ m.T, seen, 1 / m.diagonal()) for m in self._inverses]
        evidence, scales = np.stack(fits, axis=1)[..., None]
        (mean, square), short = np.zeros((2, len(filled), len(leads))), lengths < lags[-1]
        shares = softmax(evidence, axis=0)
        for model, inverse, share, scale in zip(
            self.models, self._inverses, shares, scales, strict=True
        ):
            ahead, behind, apart = (
                variogram(d, model, self.seasons) for d in (leads, lags, distances)
            )
            v = inverse @ (behind[:, None] + ahead - apart[position])
            left = 2 * ahead - np.cumsum(np.vstack([0 * ahead, v**2]), axis=0)
            centre = filled[:, 1:] @ (inverse.T @ v)
            centre[short] = (filled[short, 1:] @ inverse.T * (lags <= lengths[short, None])) @ v
            mean += share * centre
            square += share * (scale * left.clip(TINY * ahead)[lengths] + centre**2)
        jumps = (filled[:, 1:] @ self._inverses[-1].T) ** 2
        odds = jumps.max(axis=1) / (jumps.sum(axis=1) - jumps.max(axis=1) + TINY)
        shifted = shares[-len(_FREER) :, :, 0].sum(axis=0) * odds.clip(max=1)
        return mean, (square - mean**2).clip(TINY), shifted

    @cached_property
    def precision(self) -> Array:
        """Q (W, W), of a whole window under the first model. Its rows sum to 0."""
        inverse = self._inverse(self.models[0])
        root = np.column_stack([-inverse.sum(axis=1), inverse])
        return np.asarray(root.T @ root)

    def surprises(self, filled: Array) -> Array:
        """(Qy)ᵢ/√Qᵢᵢ: each value's standardised error when it is kriged from all the others."""
        return np.asarray(filled @ self.precision / self.precision.diagonal() ** 0.5)

    def _factor(self, model: Array) -> Array:
        gamma = variogram(np.arange(self.width), model, self.seasons)
        covariance = gamma[1:, None] + gamma[1:] - toeplitz(gamma[:-1])
        return np.asarray(cholesky(covariance, lower=True, check_finite=False))

    def _inverse(self, model: Array) -> Array:
        return np.asarray(solve_triangular(self._factor(model), np.eye(self.width - 1), lower=True))

    @cached_property
    def _inverses(self) -> list[Array]:
        return [self._inverse(model) for model in self.models]


def _lengths(seen: Array) -> Array:
    """The lag of each window's oldest value."""
    return np.asarray(seen.shape[1] - 1 - np.argmax(seen[:, ::-1], axis=1))


def _evidence(z: Array, seen: Array, diagonal: Array) -> tuple[Array, Array]:
    """Half of each window's log likelihood at its likeliest variance σ², and that σ²: both (n,).

    It is halved, and older values count for less, as no model is true for long. σ² has a prior of 1
    that counts as one value. The innovations z (n, W − 1) are zeroed before each window's start.
    """
    z *= np.arange(z.shape[1]) < _lengths(seen)[:, None]
    weight = np.exp(-np.linspace(0, 1, z.shape[1]))
    count, log_det = (seen[:, 1:] @ np.array([weight, 2 * weight * np.log(diagonal)]).T).T
    scale = (z**2 @ weight + 1) / (count + 1)
    log_likelihood = -((count + 1) * np.log(scale) + log_det) / 2
    return log_likelihood / 2, scale


@dataclass(frozen=True)
class WindowELM(HostOnly):
    """βᵀh(x) for every lead at once, where h holds 1, the inputs x and ReLU neurons on asinh x."""

    neurons: Array  # (1 + inputs, neurons), biases first
    output_weights: Array  # (1 + inputs + neurons, outputs)

    @staticmethod
    def draw(inputs: Array, count: int, rng: np.random.Generator) -> "WindowELM":
        """Each neuron bends at a random training row, as Dudek's do, and reads only some inputs."""
        size, anchors = inputs.shape[1], np.arcsinh(inputs[rng.integers(len(inputs), size=count)])
        weights = rng.normal(size=(size, count))
        weights *= rng.random((size, count)) < size ** -rng.uniform(0, 0.8, count)
        weights /= (anchors @ weights).std(axis=0).clip(0.1)
        return WindowELM(np.vstack([-np.sum(anchors * weights.T, axis=1), weights]), np.zeros(0))

    def hidden(self, inputs: Array) -> Array:
        neurons = np.maximum(np.arcsinh(inputs) @ self.neurons[1:] + self.neurons[0], 0)
        return np.hstack([np.ones((len(inputs), 1)), inputs, neurons])

    def predict(self, inputs: Array) -> Array:
        blocks = np.array_split(inputs, 1 + len(inputs) // block_rows(len(self.output_weights)))
        return np.concatenate([self.hidden(block) @ self.output_weights for block in blocks])

    def fitted(
        self, inputs: Array, targets: Array, folds: Sequence[tuple[slice, slice]]
    ) -> tuple["WindowELM", Array]:
        """By ridge regression, and with its held-out predictions. Targets (n, leads) may be gaps.

        A fold is the rows that it tests, and a wider run of rows that is left out for them. Rows
        take Huber's weights, and each lead takes the penalty with the least held-out error near it.
        """
        known, hidden, y = ~np.isnan(targets), self.hidden(inputs), np.nan_to_num(targets)
        held_out, least = np.zeros_like(y), max(1e-4, 100 / len(y) ** 2)  # few rows choose badly
        penalties = np.geomspace(least, 100, 13)[:, None, None]

        def paths(gram: Array) -> Array:
            """(HᵀH + αI)⁻¹HᵀY for each α, from the Gram matrix of [H, Y]."""
            values, vectors = np.linalg.eigh(gram[: -y.shape[1], : -y.shape[1]])
            projected = vectors.T @ gram[: -y.shape[1], -y.shape[1] :]
            return np.asarray(vectors @ (projected / (values[:, None] + penalties)))

        for _ in range(2):
            size = np.sum(np.abs(y - held_out) * known, axis=1) / known.sum(axis=1)
            weight = known.mean(axis=1) / np.maximum(size, np.median(size) + TINY)
            both = np.hstack([hidden, np.where(known, y, held_out)])
            both *= np.sqrt(weight / weight.sum())[:, None]
            whole, trials = both.T @ both, np.zeros((len(penalties), *y.shape))
            for tested, out in folds:
                trials[:, tested] = hidden[tested] @ paths(whole - both[out].T @ both[out])
            losses = np.array([np.sum(np.abs(y - trial) * known, axis=0) for trial in trials])
            best = np.argmin(losses @ lead_kernel(y.shape[1]), axis=0)[None, None]
            held_out = np.take_along_axis(trials, best, axis=0)[0]
        return WindowELM(self.neurons, np.take_along_axis(paths(whole), best, axis=0)[0]), held_out

    def fitted_to_sizes(
        self, inputs: Array, sizes: Array, folds: Sequence[tuple[slice, slice]]
    ) -> tuple["WindowELM", Array]:
        """η(x), the log of the errors' ``sizes`` (n,), and its held-out values.

        The penalty is lightened for as long as the held-out likelihood gains by it.
        """
        hidden, best = self.hidden(inputs), (np.inf, 0.0, sizes)
        for penalty in _SIZE_PENALTIES:
            held_out = np.zeros(len(sizes))
            for tested, out in folds:
                if len(rest := np.delete(sizes, out)):
                    beta = _laplace_scales(np.delete(hidden, out, axis=0), rest, penalty)
                    held_out[tested] = hidden[tested] @ beta
            loss = np.mean(held_out + np.minimum(sizes * np.exp(-held_out), FAR_ERROR))
            if loss >= best[0]:
                break
            best = loss, penalty, held_out
        return WindowELM(self.neurons, _laplace_scales(hidden, sizes, best[1])), best[2]


def _laplace_scales(hidden: Array, sizes: Array, penalty: float) -> Array:
    """The β that minimises mean(η + |e|·exp(−η)) + λ‖β‖²/2 for η = Hβ, by Fisher's scoring.

    That is Laplace's likelihood. The first column of H (n, p) is 1, and has no penalty.
    """
    hidden = hidden - (means := np.append(0, hidden[:, 1:].mean(axis=0)))
    ridge, beta = penalty * np.sign(np.arange(len(means))), np.zeros(len(means))
    information, beta[0] = hidden.T @ hidden / len(hidden), np.log(sizes.mean() + TINY)
    for _ in range(12):
        scores = np.minimum(sizes * np.exp(-(hidden @ beta)), FAR_ERROR) - 1
        slope = scores @ hidden / len(hidden) - ridge * beta
        beta += np.linalg.solve(information + np.diag(ridge), slope) / 2
    beta[0] -= means @ beta
    return beta


def lead_kernel(horizon: int) -> Array:
    """(leads, leads): each column averages over the leads that are within a small factor of it."""
    logs = np.log(np.arange(1, horizon + 1))
    return np.asarray(softmax(-((logs[:, None] - logs) ** 2) - logs[:, None], axis=0))
