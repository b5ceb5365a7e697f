"""From the terms' scores to calibrated probabilities of classes, and to sets of classes."""

from dataclasses import dataclass

import numpy as np

from elmvar.linalg.backend import Array, HostOnly
from elmvar.linalg.softmax import cross_entropy, log_softmax, minimised

_KEPT_VALUES = 100_000  # of held-out scores, which a model keeps for its next update
_KEPT_ROWS = (200, 2000)
_SET_KNOTS = 2000
# Prior precisions, in rows' worth of log-likelihood. They matter only where the rows are few.
_GAIN_PRIOR, _BIAS_PRIOR = 1.0, 4.0
# Both allow for tuning on the held-out rows, and were chosen by simulations of 30 to 150 rows.
_CHANCE_GAIN = 1.0  # in log-likelihood
_TUNED_ROWS = 10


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
        """The likeliest link near the given ``gains`` and ``bias``.

        As in Platt's scaling, the labels are smoothed by one row's worth. So rows that are all
        classified rightly do not give certainty. A pattern that chance might explain is toned
        down, since the penalties and the gains were both chosen on these rows.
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
        gain = (losses_at(plain)[0] - losses_at(best)[0]) @ weight
        best = plain + (best - plain) * max(1 - _CHANCE_GAIN / max(gain, 1e-9), 0)
        link = Link(best[:count], best[count:], floor, np.ones(1), effective_n)
        thresholds = _thresholds(link.probabilities(scores), held_out)
        return Link(link.gains, link.bias, floor, thresholds, effective_n)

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
        return np.asarray(
            probabilities >= probabilities.max(axis=1, keepdims=True).clip(0, threshold)
        )


def _logits(gains: Array, bias: Array, scores: Array) -> Array:
    return np.asarray(np.tensordot(gains, scores, 1) + bias[:, None])


def _thresholds(probabilities: Array, held_out: HeldOutScores) -> Array:
    """Quantiles of the true class's probability, taken as 1 where that class is the likeliest."""
    true = probabilities[np.arange(len(probabilities)), held_out.labels]
    needed = np.where(true < probabilities.max(axis=1), true, 1.0)
    count = min(len(needed), _SET_KNOTS)
    shares = (np.arange(count) + 0.5) / count
    return np.asarray(np.quantile(needed, shares, method="inverted_cdf", weights=held_out.weight))
