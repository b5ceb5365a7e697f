"""What every estimator's ``partial_fit`` and ``recalibrate`` share."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import is_classifier

from elmvar.data.batches import Batch, Batches
from elmvar.data.columns import TEXT, as_table, column_names
from elmvar.data.dask import is_dask
from elmvar.data.layout import Layout
from elmvar.data.opening import open_source
from elmvar.data.sample import Population, SampledRows, sample_rows
from elmvar.data.sources import Source
from elmvar.data.survey import SAMPLE_ROWS, Survey, survey
from elmvar.data.suspects import suspicious_values
from elmvar.estimators.base import Model
from elmvar.runtime.backend import Array, check_device
from elmvar.spacetime.columns import check_degrees, site_extent

# Tuning learns little from more rows than this. With fewer, so many times more would change it.
_WELL_TUNED_ROWS, _OUTGROWN = 1000, 10
_CALIBRATION_ROWS = 20  # fewer cannot place even the ends of a 90% interval
JUDGED_ROWS = 50  # fewer say too little about the model
_LOW_COVERAGE = 0.75  # at the 90% level: over three standard errors short, in so many rows
_ROW_METHODS = ("leave-one-out", "5-fold refits")


class Updatable(Model):
    """Nothing about the model changes until `_adopt_update`, so a failed update leaves it whole."""

    def _survey_more(self, given: Batch) -> tuple[Source, Survey]:
        """New rows, coded as the training rows were."""
        layout, X = self._layout, given.X
        check_device(self.device)
        if not (isinstance(X, Batches) or is_dask(X) or is_polars_lazyframe(X)):
            next(Model._coded(self, X))  # scikit-learn's own errors and warnings about the columns
            layout = replace(layout, names=column_names(as_table(X)))
        names, known = column_names(given.y), layout.target_names
        if names and names != known and set(names) == set(known):
            raise ValueError(f"The columns of y must be in the order {list(known)}.")
        source, _ = open_source(given, layout.numeric_only, self._workers(), self.device, layout)
        seen = survey(source, len(layout.kinds) + len(known), SAMPLE_ROWS, with_targets=True)
        if (count := len(seen.target_means)) != len(known):
            raise ValueError(f"y has {count} targets, but the model has {len(known)}.")
        if (places := self.summary_.get("coordinates")) and places["lonlat"] and seen.n_rows:
            columns = [self._layout.labels.index(name) for name in places["columns"]]
            check_degrees(np.array([seen.lowest, seen.highest]), layout.labels, columns)
        if not seen.n_rows:
            raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
        return source, seen

    def _rows_to_calibrate(self, seen: Survey, target: int) -> SampledRows:
        rows = self._sampled(seen, target)[0]
        if (count := replace(rows, groups=None).effective_n) < _CALIBRATION_ROWS - 0.5:
            raise ValueError(
                f"Recalibrating takes at least {_CALIBRATION_ROWS} independent rows, and these "
                f"are {count:.0f}. Wait for more; a few hundred do it well."
            )
        return rows

    def _sampled(self, seen: Survey, target: int) -> tuple[SampledRows, Population]:
        text = [index for index, kind in enumerate(self._layout.kinds) if kind == TEXT]
        return sample_rows(seen, target, text, seed=0)

    def _tested_by_row(self) -> bool:
        """Whether any new row is as hard as those that the model is calibrated for.

        It is not in a model for new groups, places or times: the row may be from a known one.
        """
        methods = (target["held_out"].get("method") for target in self.summary_["targets"])
        return all(method in (None, *_ROW_METHODS) for method in methods)

    def _outgrown(self, seen: Survey) -> list[str]:
        """A caution, once, when the rows come to dwarf those that the model was tuned on."""
        before = self.summary_["rows"]
        tuned = self.summary_.get("updates", {}).get("first_rows", before)
        if tuned >= _WELL_TUNED_ROWS or not before < _OUTGROWN * tuned <= before + seen.n_rows:
            return []
        return [
            f"The model's neurons were chosen for its first {tuned:,} rows, and it has now learnt "
            f"{before + seen.n_rows:,}. A full refit would probably do better."
        ]

    def _suspects(self, seen: Survey, layout: Layout) -> list[str]:
        """Cautions about sampled values that are not what they seem, such as codes for gaps."""
        X, rest = np.split(seen.sample.table, [seen.n_inputs], axis=1)
        numeric = not (is_classifier(self) or getattr(self, "robust", False))
        targets = list(zip(rest.T, layout.target_names, strict=False)) if numeric else []
        found = (
            suspicious_values(X, y, layout.labels, layout.kinds, name)
            for y, name in targets or [(None, "")]
        )
        return list(dict.fromkeys(caution for own in found for caution in own))

    def _adopt_update(
        self,
        ensembles: Sequence[Any],
        seen: Survey,
        targets: Sequence[dict[str, Any]],
        cautions: Sequence[str] = (),
        *,
        learnt: bool = True,
    ) -> Self:
        """Become the updated model. ``targets`` holds the new entries of each one's summary."""
        cautions = [*cautions, *self._suspects(seen, self._layout)]
        for caution in cautions:
            warnings.warn(caution, stacklevel=3)
        summary, background, notes = copy.deepcopy(self.summary_), self._background, self._notes
        updates = summary.setdefault("updates", {"first_rows": summary["rows"], "count": 0})
        if learnt:
            summary["rows"] += seen.n_rows
            updates["count"] += 1
            _widen_periods(summary, seen, self._layout.labels)
            background = _mixed(background, seen, summary["rows"])
        else:
            updates["recalibrated_rows"] = seen.n_rows
        summary["warnings"] = list(dict.fromkeys([*summary["warnings"], *cautions]))[-10:]
        for target, entries in zip(summary["targets"], targets, strict=True):
            target |= entries
        self._adopt(self._layout, ensembles, summary, background)
        self._notes, self._importances = notes, None  # which would keep the old model alive
        return self

    def _pooled_training(self, seen: Survey, target: int) -> dict[str, Any]:
        """The summary's entry on a numeric target, with the new rows. Its quantiles are rough."""
        old, new = self.summary_["targets"][target].get("training"), seen.describe(target)
        if old is None:
            return {}
        share = seen.n_rows / (seen.n_rows + self.summary_["rows"])
        shift = new["mean"] - old["mean"]
        variance = (1 - share) * (old["std"] ** 2 + share * shift**2) + share * new["std"] ** 2
        mean, std = old["mean"] + share * shift, variance**0.5
        larger = new if share > 0.5 or not old["std"] else old
        ends = [
            mean + (q - larger["mean"]) * std / (larger["std"] or 1) for q in larger["quantiles"]
        ]
        return {"training": {"mean": mean, "std": std, "quantiles": ends}}


def drift_cautions(held: float, what: str, name: str) -> list[str]:
    """From the share of a batch that the 90% intervals or sets held, before it was learnt."""
    if held >= _LOW_COVERAGE:
        return []
    return [
        f"The 90% {what} held only {held:.0%} of the new values of {name!r}. If the process has "
        "changed, the old rows now mislead: recalibrate, or refit on recent rows."
    ]


def _widen_periods(summary: dict[str, Any], seen: Survey, labels: tuple[str, ...]) -> None:
    """The summary's spans of time and place come to cover the new rows."""
    for period in filter(None, [summary.get("time"), *summary.get("dates", ())]):
        column = labels.index(period["column"])
        period["first"] = min(period["first"], float(seen.lowest[column]))
        period["last"] = max(period["last"], float(seen.highest[column]))
    if "extent" in summary:
        flat = [labels.index(name) for name in summary["coordinates"]["columns"][:2]]
        lonlat = summary["coordinates"]["lonlat"]
        summary["extent"] = site_extent(seen, flat, lonlat, summary["extent"])


def _mixed(background: Array | None, seen: Survey, n_rows: int) -> Array | None:
    """The rows that explanations start from, with the new rows in their due share."""
    if background is None:
        return None
    rng = np.random.default_rng(n_rows)
    swapped = rng.random((len(background), 1)) < seen.n_rows / n_rows
    return np.where(swapped, seen.background(), background)
