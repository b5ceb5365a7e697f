"""Multinomial logistic fits, and the link from the terms' scores to probabilities and sets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from elmvar.linalg.factors import Gram
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, HostOnly, namespace
from elmvar.validation.chance import share_kept

_USUAL_CURVATURE = 0.1  # p(1 − p) in an average row; it only sets how fast the search converges
_MAX_STEP = 2.0  # in logits: the most that one row's residual asks of a Newton step
_LEAST_PENALTY = 0.1  # keeps the intercept of a class without rows finite
_EVALUATIONS = 100
_KEPT_VALUES = 100_000  # of held-out scores, which a model keeps for its next update
_KEPT_ROWS = (200, 2000)
_SET_KNOTS = 2000
# Prior precisions, in rows' worth of log-likelihood. They matter only where the rows are few.
_GAIN_PRIOR, _BIAS_PRIOR = 1.0, 4.0
# Allows for tuning on the held-out rows. It was chosen by simulations of 30 to 150 rows.
_TUNED_ROWS = 10


def log_softmax(logits: Array) -> Array:
    """z − log Σₖ exp(zₖ), for logits (..., K, n)."""
    xp = namespace(logits)
    shifted = logits - xp.amax(logits, -2)[..., None, :]
    logs: Array = shifted - xp.log(xp.exp(shifted).sum(-2))[..., None, :]
    return logs


def cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Each row's loss −Σₖ tₖ·log pₖ, (..., n), and its gradient p − t, (..., K, n)."""
    logs = log_softmax(logits)
    return -(targets * logs).sum(-2), np.exp(logs) - targets


def working_residuals(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Residuals (K, n) and row weights (n,) whose ridge fit is a cautious Newton step.

    2·max p(1 − p) bounds a row's curvature in every direction (by Gershgorin's theorem), and is
    exact for two classes. With one weight for a row, the classes share one factorisation.
    """
    xp = namespace(logits)
    shares = xp.exp(log_softmax(logits))
    bound = xp.maximum(2 * shares * (1 - shares), abs(targets - shares) / _MAX_STEP)
    curvature = xp.amax(bound, 0) + 1e-12
    return (targets - shares) / curvature, curvature


def minimised(
    objective: Callable[[Array], tuple[float, Array]], start: Array, lowest: Array | None = None
) -> Array:
    """Where a smooth convex ``objective``, which also gives its gradient, is least."""

    def flat(point: Array) -> tuple[float, Array]:
        value, gradient = objective(point.reshape(start.shape))
        return value, gradient.ravel()

    bounds = None if lowest is None else [(low, None) for low in lowest]
    options = {"maxfun": _EVALUATIONS, "ftol": 1e-7}
    result = minimize(
        flat, start.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.asarray(result.x.reshape(start.shape))


def softmax_path(
    basis: Basis, inputs: Array, targets: Array, weight: Array, alphas: Array
) -> Iterator[Array]:
    """For each α, the weights B (K, N) that minimise Σᵢ wᵢ·cross-entropyᵢ + α‖B‖²/2.

    ``targets`` is (K, n). One decomposition preconditions all the classes, and each fit starts from
    the last.
    """
    inputs, targets, weight = (part[..., weight > 0] for part in (inputs, targets, weight))
    spectrum = Gram.of(basis, inputs, targets[:1], weight).centred_spectrum()
    directions, energy = spectrum.directions[0], spectrum.energy[0]
    scores = directions @ basis.hidden(inputs)
    coordinates = np.zeros((len(targets), len(energy)))
    for alpha in alphas:
        penalty = np.maximum(alpha * spectrum.penalised, _LEAST_PENALTY)
        unit = (_USUAL_CURVATURE * energy + penalty) ** -0.5

        def objective(
            point: Array, unit: Array = unit, penalty: Array = penalty
        ) -> tuple[float, Array]:
            unscaled = unit * point
            losses, gradient = cross_entropy(unscaled @ scores, targets)
            value = losses @ weight + np.sum(penalty * unscaled**2) / 2
            return float(value), unit * ((gradient * weight) @ scores.T + penalty * unscaled)

        coordinates = unit * minimised(objective, coordinates / unit)
        yield coordinates @ directions


@dataclass(frozen=True)
class HeldOutScores:
    """Scores at rows that the terms had not learnt. The newest rows come first."""

    scores: Array  # (F, K, n): each of F kinds of score suggests logits for the K classes
    labels: Array  # (n,) positions of the true classes
    weight: Array  # (n,), about 1 for an independent row

    def take(self, rows: Array) -> "HeldOutScores":
        return HeldOutScores(self.scores[..., rows], self.labels[rows], self.weight[rows])

    def before(self, older: "HeldOutScores") -> "HeldOutScores":
        pairs = zip(vars(self).values(), vars(older).values(), strict=True)
        return HeldOutScores(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def newest(self) -> "HeldOutScores":
        """As many as a model keeps."""
        kept = slice(int(np.clip(_KEPT_VALUES // self.scores[..., 0].size, *_KEPT_ROWS)))
        scores = self.scores[..., kept].astype(np.float32)
        return HeldOutScores(scores, self.labels[kept].copy(), self.weight[kept].copy())

    def resembles(self, shares: Array) -> bool:
        """Whether each class has at least half its share here, or may lack it only by chance."""
        counts = np.bincount(self.labels, self.weight, len(shares))
        counts = counts * self.weight.sum() / (self.weight @ self.weight or 1)  # independent rows
        # By chance, a class lacks under a fifth of a row on average, and seldom three.
        return bool(np.sum((counts.sum() * shares / 2 - counts).clip(0)) < 4 + len(shares) / 2)


@dataclass(frozen=True)
class Link(HostOnly):
    """p = softmax(Σ_f gain_f · score_f + bias), which both blends and calibrates the terms."""

    gains: Array  # (F,), not negative
    bias: Array  # (K,)
    floor: float  # the share of each row's probability that is spread evenly
    thresholds: Array  # ascending: what held-out rows needed for a set to hold their class
    effective_n: float

    @staticmethod
    def of(held_out: HeldOutScores, effective_n: float, gains: Array, bias: Array) -> "Link":
        """The likeliest link, under a normal prior about ``gains`` (F,) and ``bias`` (K,).

        As in Platt (1999), the labels are smoothed by one row's worth, so rows that are all
        classified rightly do not give certainty. The penalties and the gains were both chosen on
        these rows, so the link moves from the classes' overall shares only by its `share_kept`.
        """
        scores, (count, n_classes, _) = held_out.scores.astype(float), held_out.scores.shape
        scores -= scores.mean(axis=1, keepdims=True)
        weight = held_out.weight * effective_n / held_out.weight.sum()
        floor = 1 / (effective_n + 2)
        targets = (1 - floor) * np.eye(n_classes)[:, held_out.labels] + floor / n_classes
        prior = np.concatenate([gains, bias])
        precision = np.repeat([_GAIN_PRIOR, _BIAS_PRIOR], [count, n_classes])

        def losses_at(point: Array) -> tuple[Array, Array]:
            return cross_entropy(_logits(point[:count], point[count:], scores), targets)

        def objective(point: Array) -> tuple[float, Array]:
            losses, slopes = losses_at(point)
            slopes *= weight
            gradient = np.concatenate([np.tensordot(scores, slopes), slopes.sum(axis=1)])
            pull = precision * (point - prior)
            return float(losses @ weight + pull @ (point - prior) / 2), gradient + pull

        best = minimised(objective, prior, np.repeat([0, -np.inf], [count, n_classes]))
        plain = np.append(np.zeros(count), np.log(targets @ weight / weight.sum()))
        deviance = 2 * (losses_at(plain)[0] - losses_at(best)[0]) @ weight
        best = plain + (best - plain) * share_kept(deviance, 2)  # a penalty and a gain
        link = Link(best[:count], best[count:], floor, np.ones(1), effective_n)
        return replace(link, thresholds=_thresholds(link.probabilities(scores), held_out))

    def probabilities(self, scores: Array) -> Array:
        """(F, K, n) -> (n, K)."""
        shares = np.exp(log_softmax(_logits(self.gains, self.bias, scores))).T
        return np.asarray((1 - self.floor) * shares + self.floor / len(self.bias))

    def sets(self, probabilities: Array, level: float) -> Array:
        """The likeliest class, and all others whose probability reaches one threshold: (n, K).

        One threshold for all rows gives the smallest sets on average (Sadinle, Lei and Wasserman,
        2019). It is the split-conformal one, so too few rows for the level give every class.
        """
        n = self.effective_n
        allowed = (1 - level) * (n + 1) + 1e-9
        missed = np.floor(max(allowed * n / (n + _TUNED_ROWS), min(allowed, 1)))
        place = min(int((missed - 0.5) / n * len(self.thresholds)), len(self.thresholds) - 1)
        # Where the probabilities barely vary, a hair's difference must not shrink half the sets.
        threshold = self.thresholds[place] * (1 - 2 * self.floor) if missed else 0.0
        highest = probabilities.max(axis=1, keepdims=True)
        return np.asarray(probabilities >= highest.clip(0, threshold))


def _logits(gains: Array, bias: Array, scores: Array) -> Array:
    return np.asarray(np.tensordot(gains, scores, 1) + bias[:, None])


def _thresholds(probabilities: Array, held_out: HeldOutScores) -> Array:
    """Quantiles of the true class's probability, taken as 1 where that class is the likeliest."""
    true = probabilities[np.arange(len(probabilities)), held_out.labels]
    needed = np.where(true < probabilities.max(axis=1), true, 1.0)
    count = min(len(needed), _SET_KNOTS)
    shares = (np.arange(count) + 0.5) / count
    return np.asarray(np.quantile(needed, shares, method="inverted_cdf", weights=held_out.weight))
