"""What every estimator shares: its columns, blocks of rows, updates, explanations and saving."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from joblib import effective_n_jobs
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from elmvar.checks import check_choice, seed_from
from elmvar.data.columns import TEXT, as_table, column_names
from elmvar.data.dask import is_dask
from elmvar.data.layout import Layout
from elmvar.data.opening import open_source, tables
from elmvar.data.points import LONLAT, has_points, with_coordinates
from elmvar.data.sources import Batch, Batches, Source
from elmvar.data.survey import SAMPLE_ROWS, Survey, survey
from elmvar.data.suspects import NEW_CODE, KnownValues
from elmvar.explanation.black_box import fitted, like_y, training_rows
from elmvar.explanation.importance import gradients, importances, total_effects
from elmvar.models.fitted import TrainingRecord
from elmvar.models.sharing import blurred, require_a_crowd, without_rows
from elmvar.runtime.backend import (
    HOST,
    Array,
    check_device,
    explaining_a_full_gpu,
    to_device,
    to_host,
)
from elmvar.runtime.progress import showing_progress
from elmvar.runtime.resources import (
    block_rows,
    default_workers,
    one_blas_thread,
    ordered_map,
    rows_on,
)
from elmvar.screening.rare_labels import NO_LABELS, CommonLabels
from elmvar.screening.repeats import LearntRows
from elmvar.screening.screen import (
    Screened,
    advice_on_inputs,
    gap_notes,
    learnt_rows,
    screen_inputs,
    without_repeats,
)
from elmvar.storage import archive
from elmvar.storage.schema import holds_rows, pack, unpack
from elmvar.updating.batch import mixed_background

T = TypeVar("T")
_KEPT_WARNINGS = 10


class Memory(NamedTuple):
    """What the screen keeps of a first fit's rows, for `TrainingRecord`."""

    known: KnownValues | None = None
    learnt: LearntRows | None = None
    common: CommonLabels | None = None


class Model(BaseEstimator):  # type: ignore[misc]
    """Nothing changes until `_adopt`, so a fit or an update that fails leaves the model whole."""

    n_jobs: int | None
    device: str
    random_state: Any
    keep_rows = True
    verbose = False

    _stored_as: str  # the estimator's name in a model file
    _layout: Layout
    _background: Array | None  # a few coded training rows; a format 1 model has none
    _ensembles: tuple[Any, ...]  # one per target
    _notes: dict[str, Any]  # the command line's record of how it read the training file
    _record: TrainingRecord
    # The importances, and the ensembles that they describe: a later fit or update replaces those.
    _importances: tuple[Any, Array] | None = None

    @property
    def feature_importances_(self) -> Array:
        """One share for each input column, summing to 1.

        An input's share follows how much the predictions change, in mean square, when it takes its
        value from another training row. A category or a date counts as one input, and several
        targets count equally. The shares are computed when first asked for, and saved with the
        model.

        Returns
        -------
        ndarray of shape (d,)
            The shares, in the order of the columns.

        Examples
        --------
        >>> import numpy as np
        >>> from elmvar import ELMRegressor
        >>> X = np.random.default_rng(0).uniform(0, 1, (200, 2))
        >>> ELMRegressor(random_state=0).fit(X, X[:, 1] ** 2).feature_importances_.round(2)
        array([0., 1.])
        """
        rows = training_rows(fitted(self))
        if self._importances is None or self._importances[0] is not self._ensembles:
            self._importances = self._ensembles, importances(total_effects(self, rows))
        return self._importances[1].copy()

    def predict_gradient(self, X: Any) -> Array:
        """The slope of the predicted mean along each input, in the user's units.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows at which to take the slopes.

        Returns
        -------
        ndarray of shape (n, d)
            Units of the target for each unit of the input. It is NaN for a gap, and for a text,
            boolean or date column. Several targets, or a classifier's classes, add a last axis.

        Examples
        --------
        >>> import numpy as np
        >>> from elmvar import ELMRegressor
        >>> X = np.random.default_rng(0).uniform(0, 1, (200, 2))
        >>> model = ELMRegressor(random_state=0).fit(X, X[:, 0] ** 2 - 3 * X[:, 1])
        >>> model.predict_gradient([[0.5, 0.5]]).round(1)
        array([[ 1., -3.]])
        """
        pieces = (np.asarray(piece, dtype=float) for piece in fitted(self)._coded(X))
        return like_y(self, np.concatenate([gradients(self, piece) for piece in pieces]))

    def save(self, path: archive.File) -> None:
        """Write the model to one file, which `elmvar.load` reads.

        Unless the model was fitted with ``keep_rows=False``, share it only as you would its rows.

        Parameters
        ----------
        path : str, path or binary file object
            An old file at a path is replaced whole, or not at all.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets, load
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> model.save("sine.elm")
        >>> load("sine.elm").n_neurons
        6
        """
        check_is_fitted(self)
        own = next(kind for kind in type(self).__mro__ if "_stored_as" in vars(kind))
        settings = {name: getattr(self, name) for name in own().get_params() if name != "cv"}
        settings["device"] = HOST  # so that the file opens without a GPU
        if not isinstance(self.random_state, int | np.integer):
            settings["random_state"] = None
        arrays: dict[str, Array] = {}
        content = {
            "estimator": self._stored_as,
            "settings": {name: pack(value, arrays) for name, value in settings.items()},
            "columns": pack(self._layout, arrays),
            "models": pack(self._ensembles, arrays),
            "training": pack(self._record, arrays),
            "background": pack(self._background, arrays),
            "importances": self.feature_importances_.tolist(),
            "summary": self.summary_,
            "notes": self._notes,
        }
        if common := self._record.common:  # warnings quote values, and notes list every label
            content["summary"] = self.summary_ | {"warnings": []}
            content["notes"] = common.only_in(self._notes, self._layout)
        archive.write(path, content, arrays)

    def __getstate__(self) -> dict[str, Any]:
        """As in the model file, without the factors that are computed on first use."""
        state, arrays = dict(super().__getstate__()), dict[str, Array]()
        if "_ensembles" in state:
            state["_ensembles"] = pack(self._ensembles, arrays), arrays
            state["_importances"] = self._importances and self._importances[1]
            if self._record.common:
                state.pop("held_out_", None)
                state["summary_"] = self.summary_ | {"warnings": []}  # which quote values
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_ensembles" in state:
            (content, arrays), shares = state["_ensembles"], state["_importances"]
            self._ensembles = unpack(content, dict(arrays))
            self._importances = None if shares is None else (self._ensembles, shares)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensembles")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check builds the tags each time
            check_is_fitted(self)

    def _open(self, given: Batch, numeric_only: bool) -> tuple[Source, Layout]:
        check_device(self.device)
        return open_source(given, numeric_only, self._workers(), self.device)

    def _workers(self) -> int:
        if self.n_jobs is None:
            return default_workers() if self.device == HOST else 1
        if not isinstance(self.n_jobs, int | np.integer) or self.n_jobs == 0:
            raise ValueError(
                f"n_jobs must be a number of threads, or -1 for every core, not {self.n_jobs!r}."
            )
        return int(self.n_jobs if self.n_jobs > 0 else effective_n_jobs(self.n_jobs))

    @contextmanager
    def _learning(self) -> Iterator[None]:
        with one_blas_thread(), showing_progress(self.verbose):
            yield

    def _seed(self) -> int:
        """One number that fixes the whole fit."""
        return seed_from(self.random_state)

    def _adopt(
        self,
        layout: Layout,
        ensembles: Sequence[Any],
        record: TrainingRecord,
        summary: dict[str, Any],
        background: Array | None,
    ) -> Self:
        self._layout, self._ensembles, self._record = layout, tuple(ensembles), record
        self.summary_, self._background, self._notes = summary, background, {}
        self._importances = None  # which would keep an earlier model alive
        self.n_features_in_ = len(layout.kinds)
        self.target_names_ = list(layout.target_names)
        if layout.names is not None:
            self.feature_names_in_ = np.array(layout.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _adopt_fit(
        self,
        layout: Layout,
        ensembles: Sequence[Any],
        record: TrainingRecord,
        seen: Survey,
        targets: Sequence[dict[str, Any]],
        cautions: Sequence[str],
    ) -> Self:
        """``targets`` holds each one's entries of ``summary_``. Each caution is also a warning."""
        named = zip(layout.target_names, targets, strict=True)
        summary = {
            "estimator": type(self).__name__,
            "rows": record.n_rows,
            "inputs": dict(zip(layout.labels, layout.kinds, strict=True)),
            "targets": [{"name": name, **target} for name, target in named],
            "warnings": self._warn(cautions, seen, layout),
        }
        seen = blurred(seen, layout) if record.common else seen
        return self._adopt_learnt(
            layout, ensembles, record, summary, seen.background(layout.columns_of(TEXT))
        )

    def _adopt_learnt(
        self,
        layout: Layout,
        ensembles: Sequence[Any],
        record: TrainingRecord,
        summary: dict[str, Any],
        background: Array | None,
    ) -> Self:
        if record.common:
            ensembles = [
                without_rows(ensemble, record.n_rows, holds_rows) for ensemble in ensembles
            ]
        summary = record.displayed(summary, layout) | {"holds_rows": holds_rows(tuple(ensembles))}
        return self._adopt(layout, ensembles, record, summary, background)

    def _adopt_update(
        self,
        ensembles: Sequence[Any],
        record: TrainingRecord,
        surveys: Sequence[Survey],
        targets: Sequence[dict[str, Any]],
        cautions: Sequence[str] = (),
        *,
        learnt: bool = True,
    ) -> Self:
        """The same after an update. Unless the rows were ``learnt``, they only recalibrated it."""
        layout, background, notes = self._layout, self._background, self._notes
        summary, seen = deepcopy(self.summary_), max(surveys, key=lambda seen: seen.n_rows)
        cautions = [*summary["warnings"], *self._warn(cautions, seen, layout)]
        summary["warnings"] = list(dict.fromkeys(cautions))[-_KEPT_WARNINGS:]
        updates = summary.setdefault("updates", {"first_rows": record.first_rows, "count": 0})
        if learnt and seen.n_rows:
            record = record.after(surveys)
            seen = blurred(seen, layout) if record.common else seen
            background = mixed_background(background, seen, layout, record.n_rows)
            updates["count"] += 1
        elif not learnt:
            updates["recalibrated_rows"] = seen.n_rows
        for target, entries in zip(summary["targets"], targets, strict=True):
            target |= entries
        self._adopt_learnt(layout, ensembles, record, summary, background)
        self._notes = notes
        return self

    def _warn(self, cautions: Sequence[str], seen: Survey, layout: Layout) -> list[str]:
        """Raise these, and any about the sampled inputs, once each."""
        advice = advice_on_inputs(seen, layout, with_codes=not self._screens)
        for caution in (distinct := [*dict.fromkeys([*cautions, *advice])]):
            warnings.warn(caution, stacklevel=4)
        return distinct

    @property
    def _screens(self) -> bool:
        """Whether codes, errors and repeated rows are kept out of the model."""
        return True

    def _screen_first(
        self, source: Source, layout: Layout, capacity: int
    ) -> tuple[Screened, Memory]:
        """The rows of a first fit with codes in their inputs as gaps, and what to keep of them."""
        check_choice("keep_rows", self.keep_rows, (True, False))
        seen = survey(source, len(layout.column_kinds), capacity, with_targets=True)
        batch, memory = Screened(source, seen), Memory()
        if self._screens and seen.n_rows:
            batch, known = screen_inputs(batch, KnownValues.nothing(layout.column_kinds), layout)
            memory = Memory(known, learnt_rows(Screened(source, seen)) if self.keep_rows else None)
        if not self.keep_rows:
            common = NO_LABELS.after(seen, layout.columns_of(TEXT))
            batch, memory = batch.edited(common), memory._replace(common=common)
        return batch, memory

    def _screen_more(self, given: Batch, learning: bool = True) -> tuple[Screened, TrainingRecord]:
        """The same for later rows, less any that were already learnt, and the record after them."""
        batch, record, layout = Screened(*self._survey_more(given)), self._record, self._layout
        if self._screens:
            batch, learnt = without_repeats(batch, record.learnt)
            batch, known = screen_inputs(
                batch, record.known or KnownValues.nothing(layout.column_kinds), layout
            )
            record = (
                replace(record, known=record.known and known, learnt=learnt) if learning else record
            )
        if record.common:
            require_a_crowd(batch.seen)
            common = record.common.after(batch.seen, layout.columns_of(TEXT) if learning else ())
            batch, record = batch.edited(common), replace(record, common=common)
        if batch.seen.n_rows:
            record.placement.check_degrees(batch.seen.ranges, layout.labels)
        return batch, record

    def _survey_more(self, given: Batch) -> tuple[Source, Survey]:
        """New rows, coded as the training rows were."""
        given = replace(given, X=self._located(given.X))
        layout, X = self._layout, given.X
        check_device(self.device)
        if not (isinstance(X, Batches) or is_dask(X) or is_polars_lazyframe(X)):
            self._check_columns(
                as_table(X)
            )  # scikit-learn's own errors and warnings about the columns
            layout = replace(layout, names=column_names(as_table(X)))
        names, known = column_names(given.y), layout.target_names
        if names and names != known and set(names) == set(known):
            raise ValueError(f"The columns of y must be in the order {list(known)}.")
        source, _ = open_source(given, layout.numeric_only, self._workers(), self.device, layout)
        seen = survey(source, len(layout.kinds) + len(known), SAMPLE_ROWS, with_targets=True)
        if (count := len(seen.target_means)) != len(known):
            raise ValueError(f"y has {count} targets, but the model has {len(known)}.")
        if not seen.n_rows:
            raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
        return source, seen

    def _coded(self, X: Any) -> Iterator[Array]:
        """``X`` checked against the training columns and coded, in one piece unless it is lazy."""
        self._require_fitted()
        first_row = 0
        for table in tables(self._located(X)):
            self._check_columns(table)
            yield self._with_gaps(self._layout.inputs(table, first_row))
            first_row += len(table)
        if not first_row:
            raise ValueError("X has no rows.")

    @property
    def _axes(self) -> tuple[str, ...]:
        """The inputs that hold x and y, if the model has such."""
        columns = self._layout.axes or self._record.placement.coordinates[:2]
        return tuple(self._layout.labels[column] for column in columns)

    @property
    def crs_(self) -> str | None:
        """The coordinate system of the training points, as a code or WKT; None if it is unknown."""
        return self._layout.crs or (LONLAT if self._record.placement.lonlat else None)

    def _located(self, X: Any) -> Any:
        """``X``, with any points as the model's coordinates, in the model's system."""
        if not has_points(X):
            return X
        X, names = with_coordinates(X, self._axes, self.crs_), self._layout.labels
        return X[list(names)] if {*X.columns} == {*names} else X

    def _check_columns(self, table: Any) -> None:
        if table.shape[1] != self.n_features_in_ or column_names(table) != self._layout.names:
            native = table if isinstance(table, np.ndarray) else table.to_native()
            validate_data(self, native, reset=False, skip_check_array=True)

    @property
    def _monotonic(self) -> tuple[int, ...]:
        """1, −1 or 0 for each input, if the fit constrained any."""
        return ()

    def _with_gaps(self, X: Array) -> Array:
        """Coded rows, with a gap for each code. A warning names any that training did not have."""
        X = self._record.common.gapped(X) if self._record.common else X
        known = self._record.known
        if known is None or not (coded := known.are_codes(X, 0, self._monotonic)).any():
            return X
        for note in gap_notes(X, new := coded & ~known.were_met(X), self._layout):
            warnings.warn(note, stacklevel=7)
        return np.where(coded, np.where(new, NEW_CODE, np.nan), X)

    def _map_blocks(self, X: Any, work: Callable[[Any, Array], T]) -> Iterator[list[T]]:
        """``work(ensemble, rows)`` for each target, on one block of ``X`` after another."""
        return self._map_coded(self._coded(X), work)

    def _map_coded(
        self,
        pieces: Iterator[Array],
        work: Callable[[Any, Array], T],
        *,
        wide: bool = False,
        rounded: bool = False,
    ) -> Iterator[list[T]]:
        """``wide`` results fill the host's memory, so their blocks stay short even on a GPU.

        ``rounded`` lets a large piece run in single precision.
        """
        self._require_fitted()
        check_device(self.device)
        widest = max(ensemble.floats_per_row for ensemble in self._ensembles)
        workers, short = 1 if self.n_jobs is None else self._workers(), block_rows(2 * widest)
        step = short if wide else rows_on(self.device, short, workers)

        def run(block: tuple[Array, int]) -> list[T]:
            X, start = block
            placed = to_device(np.asarray(X[start : start + step], dtype=float), self.device)
            return [to_host(work(own.for_rows(rounded * len(X)), placed)) for own in ensembles]

        blocks = ((X, start) for X in pieces for start in range(0, len(X), step))
        first = list(islice(blocks, 2))
        workers = self._workers() if len(first) > 1 else 1  # asking the system takes a while
        with one_blas_thread(), explaining_a_full_gpu():
            ensembles = to_device(self._ensembles, self.device)
            yield from ordered_map(run, chain(first, blocks), workers)
