"""The local kernel: kriging from the nearest rows, for tables too large for a whole kernel.

It is the fields' solver under a learnt metric, and it moves the prediction c(x) of the other terms
by w(x)·Σλⱼ(yⱼ − c(x)). The weight w falls as the kriging variance v rises, and the kriging weights
λ vanish away from the rows, where the other terms then stand alone.

With monotonic inputs it reads only the others, and kriges the residuals: w(x)·Σλⱼ(yⱼ − cⱼ).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.scaling import Features, Scaling
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.gp.covariance import Component, Covariance
from elmvar.gp.local import LocalKriging, Sites
from elmvar.gp.metric import NEIGHBOURS, distances, learn_metric
from elmvar.neurons.network import softly_clipped
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.settings import Settings
from elmvar.terms.term import Correction, ResidualTerm, TuningData, beats_chance, relevance
from elmvar.terms.training_rows import TrainingRows
from elmvar.validation.splitter import N_FOLDS

_MOST_FEATURES = 32  # in more dimensions a tree is slow, and few neighbours are near
_LEAST_GAIN = 0.03  # in squared error; less does not repay the time that each prediction takes
FEWEST_ROWS = 400  # for a metric, in updates or with monotonic inputs
_SCALES = 2.0 ** np.arange(-5, 6)  # tried, as multiples of a typical value


class _Exponential(Covariance):
    """exp(−‖x − x′‖) by matrix products, which in many dimensions beat differences."""

    def between(self, left: Array, right: Array) -> Array:
        return np.exp(-distances(left - right[..., :1, :], right - right[..., :1, :]))


@dataclass(frozen=True)
class LocalKernel(ResidualTerm):
    """w = a/(1 + v/s), and the error's variance is in proportion to 1 + κ·w·v."""

    view: Array  # (d,) the features that it reads
    metric: Array  # (d, d)
    points: Array  # (m, d)
    values: Array  # (m, t) y, or the indicators of t classes
    centres: Array  # (m, t) the other terms' predictions there, where they are known
    weight: Array  # (m,)
    most_rows: int
    additive: bool  # the values are residuals, and the centres 0
    nugget: float = 1.0
    share: float = 0.0  # a; it is 0 while the term only gathers rows
    reach: float = 1.0  # s
    doubt: float = 0.0  # κ
    typical: float = 0.0  # the mean v, at which that variance is the noise model's own
    untuned: int = 0  # rows that have been added since the metric was last learnt
    calibrated: bool = False  # with the noise model, so it may replace the members' variance

    @staticmethod
    def empty(
        scaling: Scaling, inputs: Array, effects: Array, settings: Settings, n_outputs: int = 1
    ) -> "LocalKernel":
        """On the features that matter most, and with room for a quarter of the model's bytes."""
        view = scaling.view(ranked=False)
        view = view[scaling.trends()[view] == 0]
        gains = relevance(effects).round(2)[scaling.owners()[view]] + _LEAST_GAIN
        kept = np.argsort(-gains * inputs[view].std(axis=1).round(2), kind="stable")
        kept = kept[:_MOST_FEATURES]
        points, values = (np.zeros((0, size), np.float32) for size in (len(kept), n_outputs))
        most = int(settings.budget / 4 / points.itemsize / (len(kept) + 2 * n_outputs + 1))
        rows = points, values, values, values[:, 0]
        return LocalKernel(view[kept], np.diag(gains[kept]), *rows, most, bool(scaling.monotonic))

    def joined(self, inputs: Array, y: Array, centre: Array, weight: Array) -> "LocalKernel":
        """With more rows: features (·, n), and ``y`` and ``centre`` that are (n,) or (t, n)."""
        y, centre = (y - centre, 0 * centre) if self.additive else (y, centre)
        new = {"points": softly_clipped(inputs[self.view]).T, "weight": weight}
        new |= {"values": np.atleast_2d(y).T, "centres": np.atleast_2d(centre).T}
        parts: Any = {k: np.concatenate([vars(self)[k], v], dtype="f4") for k, v in new.items()}
        return replace(self, **parts, untuned=self.untuned + len(weight))

    def take(self, rows: Array | slice, of: "LocalKernel | None" = None) -> "LocalKernel":
        """With some of its own rows, or of another's."""
        names, parts = ("points", "values", "centres", "weight"), vars(of or self)
        return replace(self, **{name: parts[name][rows].copy() for name in names})

    def _placed(self, points: Array) -> Array:
        """Under the metric, and at the time 0, which the fields' solver asks for."""
        return np.column_stack([points @ self.metric, np.zeros(len(points))])

    @cached_property
    def _sites(self) -> Sites:
        covariance = _Exponential(np.eye(len(self.view)), (Component(1.0, 1.0),))
        noise = self.nugget / self.weight.astype(float)
        return Sites(covariance, self._placed(self.points), noise, NEIGHBOURS, 0.0)

    @cached_property
    def _values_and_ones(self) -> Array:
        return np.column_stack([self.values, np.ones(len(self.values))])

    def _targets(self, features: Features) -> Array:
        return self._placed(softly_clipped(features.inputs[self.view]).T)

    def _moves(self, kriging: LocalKriging, centres: Array) -> Array:
        """Σλⱼ(yⱼ − c) for centres c (n, t), and then v: (n, t + 1)."""
        sums = kriging.weights @ self._values_and_ones
        moves = sums[:, :-1] - sums[:, -1:] * centres
        return np.column_stack([moves, kriging.variance])

    def _weight(self, variance: Any) -> Any:
        return self.share / (1 + variance / self.reach)

    @property
    def usual_weight(self) -> float:
        return float(self._weight(self.typical))

    def weighed(self, moves: Array) -> Correction:
        variance = moves[:, -1]
        weight = self._weight(variance)
        shift = weight * (moves[:, 0] if moves.shape[1] == 2 else moves[:, :-1].T)
        leverage = self.doubt * weight * variance
        usual = 1 + self.doubt * self.usual_weight * self.typical
        left = 1 - self.calibrated * weight.clip(0, 1) * (1 - variance)
        return Correction(shift, 0 * weight, leverage, noise_factor=1 / usual, left=left)

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        if not self.share:
            return Correction(0 * centre, np.zeros(len(X)))
        kriging = self._sites.at(self._targets(features))
        return self.weighed(self._moves(kriging, np.atleast_2d(centre).T * (not self.additive)))

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        if not self.share:
            return np.zeros((0, len(X)))
        targets = self._targets(features)
        return self._sites.loadings(targets, self._sites.at(targets).weights)

    def among(self, families: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The other terms' entries in ``summary_``, and its own, with a typical row's weights."""
        weight = self.usual_weight
        left = 1 if self.additive else 1 - weight
        own = {"name": "local kernel", "neurons": len(self.points), "activation": "exponential"}
        own |= {"weight": weight, "members": 1, "alpha": self.nugget}
        return [*(other | {"weight": left * other["weight"]} for other in families), own]

    def held_out(self, asked: "LocalKernel", folds: tuple[Array, Array] | None) -> Array:
        """`_moves` at the rows of ``asked``, each without its own row, which stands for its copies.

        With ``folds``, of these rows and of the ``asked``, a row's whole fold is left out.
        """
        targets = self._placed(asked.points)
        if folds is None:
            tree = KDTree(np.hstack([self.points, self.values]))
            own = tree.query(np.hstack([asked.points, asked.values]))[1]
            return self._moves(self._sites.at(targets, own), asked.centres)
        moves = np.empty((len(targets), self.values.shape[1] + 1))
        for fold in np.unique(folds[1]):
            rest, part = self.take(folds[0] != fold), folds[1] == fold
            moves[part] = rest._moves(rest._sites.at(targets[part]), asked.centres[part])
        return moves

    def tuned(self, folds: Array, by_row: bool) -> "LocalKernel":
        """Under a metric learnt without the first fold, and weighed on that. It may stay idle."""
        checked, term = folds == folds.min(), replace(self, share=0.0, untuned=0)
        rest, sizes = self.take(~checked), np.bincount(folds[~checked])
        if sizes.sum() - sizes.max(initial=0) <= NEIGHBOURS or not len(self.view):
            return term
        rounds = learn_metric(rest.points, rest.values, rest.centres, folds[~checked], self.metric)
        for turn, (metric, nugget, left) in enumerate(rounds):
            if turn > 1 and left > 1 - _LEAST_GAIN / 3:
                return term
            learnt = replace(term, metric=metric, nugget=nugget)
        asked = self.take(checked)
        moves = learnt.held_out(asked, None if by_row else (folds, folds[checked]))
        return learnt.weighted(asked, moves) or term

    def weighted(self, asked: "LocalKernel", moves: Array) -> "LocalKernel | None":
        """With a and s by least squares and κ by Laplace's likelihood, if it then helps enough."""
        wanted, shares = asked.values - asked.centres, asked.weight / asked.weight.sum()
        variance = moves[:, -1] + 1e-12
        reaches = _SCALES * np.median(variance)
        weights = 1 / (1 + variance / reaches[:, None])
        products = weights @ (shares * np.sum(moves[:, :-1] * wanted, axis=1))
        squares = weights**2 @ (shares * np.sum(moves[:, :-1] ** 2, axis=1)) + 1e-30
        best = np.argmax(products / np.sqrt(squares))
        share = float(np.clip(products[best] / squares[best], 0, 1 / weights[best].max()))
        sizes = np.linalg.norm(wanted - share * weights[best, :, None] * moves[:, :-1], axis=1)
        before, after = shares @ np.sum(wanted**2, axis=1), shares @ sizes**2
        if not (after < (1 - _LEAST_GAIN) * before and beats_chance(before, after, len(sizes), 2)):
            return None
        unsure = share * weights[best] * variance
        doubts = _SCALES / _SCALES[-1] / (shares @ unsure)  # at least half is called noise
        stds = np.sqrt(1 + doubts[:, None] * unsure)
        doubt = float(doubts[np.argmin(np.log(stds) @ shares + np.log(sizes / stds @ shares))])
        reach, typical = float(reaches[best]), float(shares @ variance)
        return replace(self, share=share, reach=reach, doubt=doubt, typical=typical)

    def grown(self, inputs: Array, y: Array, centre: Array, weight: Array) -> "LocalKernel":
        """After an update. Its metric is learnt again once half of its rows are new."""
        term = self.joined(inputs, y, centre, weight).take(slice(-self.most_rows, None))
        if term.untuned < max(len(term.weight) / 2, FEWEST_ROWS):
            return term
        known = np.flatnonzero(~np.isnan(term.centres[:, 0]))[-SAMPLE_ROWS:]
        hashes = row_hashes(term.points[known].astype(float))  # so copies share a fold
        folds = (np.sort(hashes) % N_FOLDS).astype(int)
        return term.take(known[np.argsort(hashes)]).tuned(folds, False).take(slice(None), term)


def is_wanted(settings: Settings) -> bool:
    """It keeps rows, and slows predictions. With places, a field does its work."""
    return settings.keep_rows and settings.effort != "quick" and not settings.placed


def fit(
    data: TuningData,
    centre: Array,
    effects: Array,
    settings: Settings,
    training: TrainingRows | None = None,
) -> tuple[LocalKernel, Correction] | None:
    """The term and its held-out correction, if it helps. ``centre`` is held out too.

    It is tuned on the sample, and then takes more of the ``training`` rows, if there are any.
    """
    rows, splitter, scaling = data.rows, data.splitter, data.preprocessor.scaling
    empty = LocalKernel.empty(scaling, data.inputs, effects, settings, len(np.atleast_2d(centre)))
    sample = empty.joined(data.inputs, rows.y.T, centre, rows.weight)
    folds = own_folds = splitter.folds(rows.X, rows.groups)
    if not (term := sample.tuned(folds, splitter.by_row)).share:
        return None
    if training and training.source and term.most_rows > len(rows) and not term.additive:
        more = training.up_to(term.most_rows, rows, data.preprocessor)
        inputs, folds = scaling.apply(more.X).inputs, splitter.folds(more.X, more.groups)
        term = term.take(slice(0)).joined(inputs, more.y, np.nan * more.y, more.weight)
    moves = term.held_out(sample, None if splitter.by_row else (folds, own_folds))
    checked = own_folds == own_folds.min()
    found = replace(term, untuned=0, calibrated=not term.additive).weighted(
        sample.take(checked), moves[checked]
    )
    return (found, found.weighed(moves)) if found else None
