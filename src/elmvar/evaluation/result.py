"""`evaluate`, and the `Evaluation` that it returns: as data, as text and as a web page."""

import os
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from html import escape
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import clone, is_classifier

import elmvar
from elmvar.checks import check_probability
from elmvar.data.dask import is_dask
from elmvar.data.opening import lazy_batches
from elmvar.data.sources import Batch
from elmvar.evaluation import findings, page
from elmvar.evaluation.classifier import assess_classes
from elmvar.evaluation.findings import Assessment
from elmvar.evaluation.regressor import assess
from elmvar.evaluation.scoring import Scoring, rows_of
from elmvar.explanation.black_box import fitted
from elmvar.io.names import MOST_LISTED, aligned, count, listing, printable
from elmvar.runtime.atomic import replacing
from elmvar.runtime.progress import report


class Evaluation:
    """Scores and findings, from `evaluate` or `backtest`. A notebook shows it as the report.

    Attributes
    ----------
    passed : bool
        Whether no check failed.
    """

    def __init__(
        self, scoring: Scoring, kind: Literal["new", "held-out", "forecast"] = "new"
    ) -> None:
        model, level, names = scoring.model, scoring.level, scoring.model.target_names_
        self._model = copy(model)  # so that a later update does not show in the report
        self._scoring, self._kind = scoring, kind
        self._model_name, self._source = type(model).__name__, ""
        if not scoring.n_rows:
            raise ValueError(f"No row has a value for {listing(names)}, and a weight above zero.")
        share = scoring.training_share() if kind == "new" else 0.0
        # Real tables repeat some rows by chance, so it takes a majority.
        self._training_data = None if share is None else share >= 0.5
        shared = [findings.of_training_rows(share)] if share and self._training_data else []
        shared += [findings.of_held_out()] * (kind == "held-out")
        self._targets: list[Assessment] = []
        for index, tally in scoring.tallies.items():
            if not tally.n_rows:
                warnings.warn(f"No row has a value for {names[index]!r}.", stacklevel=4)
                continue
            sample = scoring.sample(tally)
            if index is None:
                shift = findings.of_shift(model, sample, None, {})
                target = Assessment(sample, [shift, *findings.of_extrapolation(sample, None)])
            elif is_classifier(model):
                target = assess_classes(model, tally, sample, level)
            else:
                target = assess(model, index, tally, sample, level, kind == "new")
            ranked = findings.gravest_first(shared + target.findings)
            self._targets.append(replace(target, findings=ranked))
        self.passed = all(f.status != "failed" for t in self._targets for f in t.findings)

    def to_dict(self) -> dict[str, Any]:
        """The scores and findings, as ``evaluate --json`` prints them.

        Returns
        -------
        dict
            Plain JSON values. A forecast's has ``by_lead`` and ``by_series`` too.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets, evaluate
        >>> train, test = (datasets.experiment_a(200, random_state=seed) for seed in (0, 1))
        >>> model = ClassicELM(5, 6, random_state=0).fit(train.X, train.y)
        >>> round(evaluate(model, test.X, test.y).to_dict()["targets"][0]["rmse"], 1)
        0.3
        """
        scoring, found = self._scoring, list[dict[str, Any]]()
        tables: dict[str, list[dict[str, Any]]] = {}
        for target in self._targets:
            name = {"target": target.scores and target.scores.name}
            found += [name | asdict(finding) for finding in target.findings]
            for key, rows in target.tables.items():
                tables.setdefault(f"by_{key}", []).extend(name | row for row in rows)
        return {
            "rows": scoring.n_rows,
            "skipped": scoring.n_read - scoring.n_rows,
            "extrapolating": scoring.n_extrapolating,
            "level": scoring.level,
            "training_data": self._training_data,
            "targets": [asdict(target.scores) for target in self._targets if target.scores],
            "passed": self.passed,
            "findings": found,
        } | (tables if any(tables.values()) else {})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one web page, which runs no script and fetches nothing.

        Parameters
        ----------
        path : str or path
            An old file there is replaced whole, or not at all.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets, evaluate
        >>> train, test = (datasets.experiment_a(200, random_state=seed) for seed in (0, 1))
        >>> evaluate(ClassicELM(5, 6).fit(train.X, train.y), test.X, test.y).save("report.html")
        """
        self._save(path, ())

    def _named(self, model_name: str, source: str) -> Self:
        """With the files that the command line read."""
        self._model_name, self._source = model_name, source
        return self

    def _save(self, path: str | os.PathLike[str], sources: Sequence[Path]) -> None:
        """The page shows rows, so it gets no more readers than its ``sources`` have."""
        text = self._page
        with replacing(path, sources) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style and the notebook's do not meet."""
        frame = 'sandbox title="Model report" style="width:100%;height:45rem;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self._page)}"></iframe>'

    def __repr__(self) -> str:
        worse = [t for t in self._targets if t.findings[0].figures.get("worse")]
        lines = [f"{target.scores.name}: {target.findings[0].headline}" for target in worse]
        lines.append(self._heading(self._source))
        for target in self._targets:
            if target.scores:
                lines += ["", target.scores.name, *aligned(target.scores.rows(self._scoring.level))]
            for key, rows in target.tables.items():
                title, cells = page.tabulated(rows, key, MOST_LISTED)
                lines += ["", f"  {title}", *aligned(cells, "    ")] * (len(rows) > 1)
            lines.append("")
            for place, finding in enumerate(target.findings):
                is_baseline = "worse" in finding.figures
                if place == 0 or finding.status != "passed" or is_baseline or not target.scores:
                    lines += [f"  {finding.headline}", f"    {finding.detail}"]
        return "\n".join(map(printable, lines))

    def _heading(self, source: str) -> str:
        scoring, kind = self._scoring, "" if self._kind == "new" else f"{self._kind} "
        rows = count(scoring.n_rows, f"{kind}row") + f" of {source}" * bool(source)
        text = f"Scored {rows}"
        if None in scoring.tallies:
            text = f"Checked the inputs of {rows}, without targets"
        text += f", in {count(scoring.window, 'window')}" * (self._kind == "forecast")
        skipped, outside = scoring.n_read - scoring.n_rows, scoring.n_extrapolating
        text += f"; skipped {skipped:,} without a target" * bool(skipped)
        return text + f"; {outside:,} extrapolating" * bool(outside)

    @cached_property
    def _page(self) -> str:
        heading = self._heading(PurePath(self._source).name)  # pages are passed on: no folder
        words = {"model_name": self._model_name, "heading": heading}
        return page.render(self._model, self._targets, self._scoring.level, **words)


def evaluate_batches(
    model: Any, batches: Iterable[Batch], level: float, n_rows: int | None = None
) -> Evaluation:
    scoring = Scoring(model, level)
    for batch in batches:
        scoring.add(batch)
        report("Scoring", scoring.n_read, n_rows)
    return Evaluation(scoring)


def evaluate_held_out(model: Any, sampled: Batch, level: float) -> Evaluation:
    """``sampled`` are the training rows at the positions in ``model.held_out_``."""
    if not len(model.held_out_.positions):
        raise ValueError("No training row has all the targets. Fit each by itself for a report.")
    scoring = Scoring(model, level)
    scoring.add(sampled, held_out=model.held_out_.prediction)
    return Evaluation(scoring, "held-out")


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    level: float = 0.9,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    y_std: Any = None,
    censored: Any = None,
    held_out: bool = False,
) -> Evaluation:
    """Score a model on rows that it has not seen, and check whether to believe it.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier.
    X : array or frame of shape (n, d)
        The rows, with the columns of training. A polars lazy frame is read in pieces.
    y : array of shape (n,) or (n, targets), optional
        The observed values. Gaps and codes such as −9999 are skipped, and any other value counts.
        Without them, only the inputs are checked for drift.
    level : float
        The share that the intervals or sets should hold.
    sample_weight, groups, y_std, censored : arrays, optional
        As for `ELMRegressor.fit`.
    held_out : bool
        For an `ELMRegressor` with no test rows. A copy of it is fitted on these rows, and judged
        by the predictions that the fit made without each one.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets
    >>> train, test = (datasets.experiment_a(200, random_state=seed) for seed in (0, 1))
    >>> model = ClassicELM(5, 6, random_state=0).fit(train.X, train.y)
    >>> evaluate(model, test.X, test.y).passed, evaluate(model, test.X, test.y + 1).passed
    (True, False)
    """
    level = check_probability("level", level)
    given = Batch(X, y, sample_weight, groups, y_std, censored)
    if is_dask(X):
        raise TypeError("evaluate takes rows in memory or a polars lazy frame. Compute X first.")
    if is_classifier(model) and not (y_std is None and censored is None):
        raise ValueError("y_std and censored are for numbers, and this model is a classifier.")
    if not held_out:
        batches = lazy_batches(given).open() if is_polars_lazyframe(X) else [given]
        return evaluate_batches(fitted(model), batches, level)
    if not isinstance(model, elmvar.ELMRegressor) or is_polars_lazyframe(X):
        raise TypeError("held_out=True needs an ELMRegressor, and rows in memory.")
    model = clone(model).fit(X, y, sample_weight, groups, y_std=y_std, censored=censored)
    return evaluate_held_out(model, rows_of(given, model.held_out_.positions), level)
