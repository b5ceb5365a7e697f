"""From a batch, in any form that ``fit`` takes, to each row's scores."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri
from sklearn.base import is_classifier

from elmvar.data.columns import BOOLEAN, DATE, TEXT, as_table, column_names, encode, gap_mask
from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch, Chunk, LocalSource
from elmvar.data.survey import SAMPLE_ROWS, survey, whole_rows
from elmvar.data.suspects import KnownValues, listed, spelt
from elmvar.evaluation.classifier import BY_CLASS, class_scores
from elmvar.evaluation.regressor import CONSTANT_LEVEL, LEVELS, Timeline
from elmvar.evaluation.scores import GAP, Reservoir, Tally, equal_ranges
from elmvar.explanation.black_box import coded
from elmvar.io.columns.notes import Fingerprint, TableNotes, can_be_told_apart
from elmvar.io.names import count
from elmvar.metrics import crps_by_row
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.screening.screen import Screened, without_codes
from elmvar.spacetime.columns import with_index
from elmvar.uncertainty.held_out import interval_scores

VARIANCE_PARTS = ("noise", "sampling", "bias", "weight")
Quantile = Callable[[Array], Array]  # from normal scores to each row's values


def with_known_errors(quantile: Quantile, excess: Array) -> Quantile:
    """The quantiles of a measurement with ``excess`` (n,) more variance, added in quadrature."""
    median = quantile(np.zeros(1))
    return lambda z: median + np.sign(z) * np.sqrt((quantile(z) - median) ** 2 + excess * z**2)


def beyond_limits(y: Array, side: Array, quantile: Quantile, rng: np.random.Generator) -> Array:
    """Each limit in y (n,) replaced by a draw from the predicted distribution on its ``side``.

    Under a sound model the draws are distributed as the true values are, so no score is biased.
    A limit that the model gave no chance stays where it is, and is a miss.
    """
    z = np.zeros(len(y))
    for step in 0.5 ** np.arange(-1, 16):  # bisection for the limit's normal score, within ±4
        z += step * np.where(np.where(side < 0, quantile(z) < y, quantile(z) <= y), 1, -1)
    drawn = quantile(-side * ndtri((1 - rng.random(len(y))) * ndtr(-side * z)))
    return np.where(side * (drawn - y) > 0, drawn, y)


def regression_scores(
    y: Array, mean: Array, quantile: Quantile, level: float, constant: tuple[float, ...] | None
) -> dict[str, Array]:
    """Each is (n,). ``constant`` is the interval at `CONSTANT_LEVEL` that the model must beat."""

    def bounds(share: float) -> tuple[Array, Array]:
        score = ndtri((1 - share) / 2)
        return quantile(score), quantile(-score)

    def holds(lower: Array, upper: Array) -> Array:
        return (lower <= y) & (y <= upper)

    (lower, upper), usual = bounds(level), bounds(CONSTANT_LEVEL)
    ends = np.array(constant or (np.nan, np.nan))
    return {
        "observed": y,
        "error": mean - y,
        "squared_error": (mean - y) ** 2,
        "coverage": holds(lower, upper),
        "lower": lower,
        "upper": upper,
        "width": upper - lower,
        "interval_score": interval_scores(y, lower, upper, level),
        "crps": crps_by_row(y, quantile),
        "usual_width": usual[1] - usual[0],
        "usual_score": interval_scores(y, *usual, CONSTANT_LEVEL),
        "constant_score": interval_scores(y, ends[0], ends[1], CONSTANT_LEVEL),
    } | {f"coverage at {share}": holds(*bounds(share)) for share in LEVELS}


def variance_shares(judged: Prediction, fitted: Prediction, target: int) -> dict[str, Array]:
    """Each part's share of each row's variance.

    A held-out prediction knows only how much is noise, so the rest is split as the fit's is.
    """

    def shares(prediction: Prediction, parts: tuple[str, ...]) -> Array:
        values = np.atleast_3d([getattr(prediction, f"{p}_variance") for p in parts])[..., target]
        return np.asarray(values / np.maximum(values.sum(axis=0), np.finfo(float).tiny))

    noise = shares(judged, VARIANCE_PARTS)[0]
    rest = (1 - noise) * shares(fitted, VARIANCE_PARTS[1:])
    return {f"{part} share": s for part, s in zip(VARIANCE_PARTS, [noise, *rest], strict=True)}


def shown_inputs(X: Any, rows: Array, layout: Layout) -> pl.DataFrame:
    """The inputs as the model reads them, with their dates and labels."""
    columns = []
    for index, (name, kind) in enumerate(zip(layout.labels, layout.kinds, strict=True)):
        column = pl.Series(name, rows[:, index], pl.Float64, nan_to_null=True)
        if kind == TEXT:
            codes, first = np.unique(rows[:, index], return_index=True)
            items = np.asarray(as_table(X)[:, name if layout.names else index], dtype=object)[first]
            labels = [str(int(i) if isinstance(i, float) and i.is_integer() else i) for i in items]
            column = column.replace_strict(codes, labels, default=None, return_dtype=pl.String)
        elif kind == DATE:
            column = (column * MICROSECONDS_A_DAY).round().cast(pl.Int64).cast(pl.Datetime("us"))
        columns.append(column.cast(pl.Boolean) if kind == BOOLEAN else column)
    return pl.DataFrame(columns)


def recoded(inputs: pl.DataFrame, layout: Layout) -> Array:
    return encode(as_table(inputs), layout.kinds)[0]


class Scoring:
    """Each target's `Tally` of the batches so far, or one of the inputs if there are no targets."""

    def __init__(self, model: Any, level: float) -> None:
        self.model, self.level = model, level  # the model that predicts the next batch
        self.window = 0  # counts a backtest's origins
        self.n_rows = self.n_read = self.n_extrapolating = 0
        self.tallies: dict[int | None, Tally] = {}
        self._origins: dict[int, float] = {}
        self._fingerprint, self._learnt, self._compared = Fingerprint(), 0, 0

    def add(self, batch: Batch, held_out: Prediction | None = None) -> None:
        """``held_out`` replaces the model's predictions."""
        model, classes = self.model, is_classifier(self.model)
        answer = model._classify(batch.X) if classes else model.predict_distribution(batch.X)
        with warnings.catch_warnings(action="ignore"):  # which predicting has just raised
            X = coded(model, batch.X)
        table = with_index(batch.X, getattr(model, "time", None), getattr(model, "series", None))
        (chunk, labels), inputs = self._read(X, batch), shown_inputs(table, X, model._layout)
        flagged, scored = (held_out or answer).extrapolating, np.zeros(len(X), dtype=bool)
        rows = self._facts(chunk, inputs).with_columns(window=self.window)
        for target in [None] if batch.y is None else range(chunk.y.shape[1]):
            weight = self._weights(chunk, target)
            facts, scores = {"frequency": weight, "weight": weight}, dict[str, Array]()
            tally, scored = Tally(), scored | (weight > 0)
            if target is not None and classes:
                cells, scores = class_scores(model, answer, labels, self.level)
                facts, tally = facts | cells, Tally(BY_CLASS)
            elif target is not None:
                precision, scores = self._scores(chunk, target, answer, held_out or answer)
                facts["weight"], tally = weight * precision, Tally(("lead",), ("series",))
            scores["flagged"] = flagged
            self.tallies.setdefault(target, tally).add(rows.with_columns(**facts), scores)
        if batch.y is not None and scored.any():
            observed = [labels[scored].tolist()] if classes else list(chunk.y[scored].T)
            self._look_for_training_rows(chunk.take(scored), inputs.filter(scored), observed)
        self.n_read, self.n_rows = self.n_read + len(X), self.n_rows + int(scored.sum())
        self.n_extrapolating += int(flagged[scored].sum())

    def _read(self, X: Array, batch: Batch) -> tuple[Chunk, Array]:
        """The coded batch, and a classifier's labels, for which y only tells the gaps."""
        layout, labels, y = self.model._layout, np.zeros(0), batch.y
        names = layout.target_names
        if y is None:
            y = np.zeros((len(X), len(names)))
        elif is_classifier(self.model):
            labels = np.asarray(y.to_list() if hasattr(y, "to_list") else y, dtype=object).ravel()
            y = np.where(gap_mask(labels), np.nan, 0)
        elif {*(column_names(y) or ())} == {*names}:
            y = y[list(names)]
        chunk = layout.with_targets(X, replace(batch, y=y), self.n_read, gaps=True)
        if chunk.y.shape[1] != len(names):
            raise ValueError(f"y has {chunk.y.shape[1]} targets, but the model has {len(names)}.")
        return chunk, labels

    def _facts(self, chunk: Chunk, inputs: pl.DataFrame) -> pl.DataFrame:
        """What each row has in common with others, and its lead if it is a forecast."""
        placement, facts = self.model._record.placement, {"inputs": inputs.to_struct()}
        if chunk.groups is not None:
            facts["group"] = pl.Series(chunk.groups)
        if placement.coordinates:
            facts["site"] = pl.Series(row_hashes(chunk.X[:, list(placement.coordinates)]))
        rows = pl.DataFrame(facts).with_columns(lead=None, series=None)
        if panel := placement.panel:
            leads = pl.Series(np.where(np.isnan(chunk.X[:, panel.column]), 0, panel.leads(chunk.X)))
            rows = rows.with_columns(lead=leads.set(leads <= 0, None))
        if panel and panel.series:
            numbers = pl.col(pl.Float64).cast(str).str.strip_suffix(".0")
            keys = (
                inputs[:, list(panel.series)].with_columns(numbers).cast(pl.String).fill_null(GAP)
            )
            rows = rows.with_columns(keys.select(series=pl.concat_str(pl.all(), separator=", ")))
        return rows

    def _weights(self, chunk: Chunk, target: int | None) -> Array:
        """Zero where the target is a gap or a code. Any other value counts, however wild."""
        if target is None:
            return chunk.weights
        one, layout = chunk.of_target(target), self.model._layout
        one = replace(one, y=np.nan_to_num(one.y), weight=one.weights * ~np.isnan(one.y[:, 0]))
        if is_classifier(self.model) or not (self.model._screens and one.weights.any()):
            return one.weights
        source = LocalSource(lambda: iter([one]))
        seen = survey(source, len(layout.kinds) + 1, SAMPLE_ROWS, with_targets=True)
        known = self.model._record.known or KnownValues.nothing(layout.column_kinds)
        screened = without_codes(Screened(source, seen), known, layout, target).source
        (weights,) = screened.reduce("Reading", lambda _, rows: (rows.weights,), None, len(one))
        if len(codes := one.y[weights != one.weights, 0]):
            warnings.warn(
                f"Left out {count(len(codes), 'row')} in which {layout.target_names[target]!r} is "
                f"{listed([*map(spelt, np.unique(codes))], str)}, like a code for a missing value.",
                stacklevel=5,
            )
        return np.asarray(weights)

    def _scores(
        self, chunk: Chunk, target: int, fitted: Prediction, judged: Prediction
    ) -> tuple[Array | float, dict[str, Array]]:
        """Each row's precision and scores.

        As in a fit, a known error counts where its variance exceeds the model's noise, by e. It
        widens that row's interval, and its error weighs σ²/(σ² + e) of a plain row's.
        """
        one, predictive, precision = chunk.of_target(target), judged._targets[target], 1.0

        def column(values: Array) -> Array:
            return values.reshape(len(values), -1)[:, target]

        def excess(prediction: Prediction) -> Array:
            assert one.y_std is not None
            return np.asarray(one.y_std[:, 0] ** 2 - column(prediction.noise_variance)).clip(0)

        quantile: Quantile = partial(predictive.value_at, kind="prediction")
        side = np.zeros(len(one)) if one.censored is None else one.censored[:, 0]
        mean = column(judged.mean)
        y = np.where(np.isnan(one.y[:, 0]), mean, one.y[:, 0])
        judged._warn_if_unsupported((1 - self.level) / 2, f"level {self.level:g}")
        if one.y_std is not None:
            variance = column(fitted.std) ** 2 + 1e-100
            quantile = with_known_errors(quantile, excess(judged))
            precision = variance / (variance + excess(fitted))
        if side.any():
            y = beyond_limits(y, side, quantile, np.random.default_rng([self.n_read, target]))
        record, naive = self.model._record, np.full(len(y), np.nan)
        constant = record.targets[target].quantiles if record.targets else None
        scores = regression_scores(y, mean, quantile, self.level, constant)
        # Squares about a value among the targets keep their digits when the mean is large.
        shift = y - self._origins.setdefault(target, np.quantile(y, 0.5, method="lower"))
        if record.last_seasons:
            naive = record.last_seasons[target].forecast(record.placement.panel, one.X)
        scores |= variance_shares(judged, fitted, target)
        return precision, scores | {
            "shift": shift,
            "squared_shift": shift**2,
            "limit": side != 0,
            "naive_squared_error": (naive - y) ** 2,
            "paired_squared_error": np.where(np.isnan(naive), np.nan, scores["squared_error"]),
        }

    def _look_for_training_rows(self, chunk: Chunk, inputs: pl.DataFrame, y: list[Any]) -> None:
        """A file's fingerprint survives rounding. A fit in Python leaves only exact hashes."""
        columns = [pl.Series(f"\0{i}", v, strict=False, nan_to_null=True) for i, v in enumerate(y)]
        rows, learnt = inputs.hstack(columns), self.model._record.learnt
        self._fingerprint = self._fingerprint.adding(rows)
        if learnt and not is_classifier(self.model) and can_be_told_apart(rows):
            limited = chunk.censored is not None and chunk.censored.any()
            hashes = row_hashes(whole_rows(chunk if limited else replace(chunk, censored=None)))
            known = learnt.hashes.view(np.uint64)
            hashes = hashes if learnt.complete else hashes[hashes <= known[-1]]
            self._learnt += int(np.isin(hashes, known).sum())
            self._compared += len(hashes)

    def training_share(self) -> float | None:
        """Of the scored rows, estimated; None when it cannot be known."""
        trained = TableNotes.from_json(self.model._notes).fingerprint
        shares = [self._fingerprint.share_within(trained) if trained else None]
        shares += [self._learnt / self._compared] if self._compared else []
        return max((share for share in shares if share is not None), default=None)

    def sample(self, tally: Tally) -> Reservoir:
        """Rows may share errors within a group, site, series, origin, region or spell."""
        rows, placement = tally.sample, self.model._record.placement
        names = {"group", "site", "series", "window"} & {*rows.columns}
        varying = [rows[name] for name in names if rows[name].n_unique() > 1]
        clusterings = [column.rank("dense").fill_null(0).to_numpy() for column in varying]
        X = recoded(rows["inputs"].struct.unnest(), self.model._layout)
        sample = Reservoir(rows, tally.means()[0], X, clusterings)
        if placement.coordinates:  # sixteen regions, by the quartiles of each coordinate
            places = sample.inputs[:, list(placement.coordinates[:2])].fill_null(0)
            across, up = (np.argmax(equal_ranges(c, 4), axis=0) for c in places.iter_columns())
            clusterings.append(4 * across + up)
        if placement.time is None:
            return sample
        clusterings.append(np.argmax(Timeline.by_time(self.model, sample).spells(), axis=0))
        order = rows.select(pl.col("series").cast(str), time=X[:, placement.time]).with_row_index()
        before = pl.col("index").cast(int).shift(fill_value=-1).over("series", order_by="time")
        return replace(sample, previous=order.select(before).to_series().to_numpy())


def rows_of(batch: Batch, positions: Array) -> Batch:
    """Some rows of a batch in memory, in the forms that they were given in."""

    def take(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return [part[position] for position in positions]
        return getattr(part, "iloc", part)[positions] if getattr(part, "shape", ()) else part

    return Batch(*map(take, vars(batch).values()))
