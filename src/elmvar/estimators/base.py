"""What the estimators share: everything but how they fit."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import fields
from itertools import chain, islice
from typing import Any, Self, TypeVar

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from elmvar.checks import check_choice, seed_from
from elmvar.data.batches import Batch
from elmvar.data.columns import column_names
from elmvar.data.dask import is_dask
from elmvar.data.layout import Layout
from elmvar.data.opening import open_source, tables
from elmvar.data.sources import Source
from elmvar.data.survey import Survey
from elmvar.estimators import across_rows
from elmvar.estimators.explaining import ExplainingMixin
from elmvar.estimators.lazy import LazyPrediction, lazy_mean, observed_and_predicted
from elmvar.prediction import KINDS, Kind, Prediction
from elmvar.runtime.backend import (
    HOST,
    Array,
    check_device,
    explaining_a_full_gpu,
    to_device,
    to_host,
)
from elmvar.runtime.memory import block_rows, rows_on
from elmvar.runtime.threads import default_workers, one_blas_thread, ordered_map
from elmvar.storage import archive
from elmvar.storage.schema import pack
from elmvar.uncertainty.moments import Ensemble, Moments
from elmvar.uncertainty.predictive import Predictive

T = TypeVar("T")

_KEPT_COLUMNS = 64  # wider rows would take far more memory than the variance parts that they defer


class Model(ExplainingMixin, BaseEstimator):  # type: ignore[misc]
    """Columns, blocks of rows, saving and the fitted attributes."""

    n_jobs: int | None
    device: str
    random_state: Any

    _stored_as: str  # the estimator's name in a model file
    _layout: Layout
    _background: Array | None  # a few coded training rows; a format 1 model has none
    _ensembles: tuple[Any, ...]  # one per target
    _notes: dict[str, Any]  # the command line's record of how it read the training file

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `elmvar.load` reads.

        The file holds some of the training rows, so share it only as you would share those.

        Parameters
        ----------
        path : str or path
            An old file there is replaced whole, or not at all.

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
            "background": pack(self._background, arrays),
            "importances": self.feature_importances_.tolist(),
            "summary": self.summary_,
            "notes": self._notes,
        }
        archive.write(path, content, arrays)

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

    def _seed(self) -> int:
        """One number that fixes the whole fit."""
        return seed_from(self.random_state)

    def _adopt(
        self,
        layout: Layout,
        ensembles: Sequence[Any],
        summary: dict[str, Any],
        background: Array | None,
    ) -> Self:
        """Become fitted, all at once: a fit that fails leaves the earlier one whole."""
        self._layout, self._ensembles, self._notes = layout, tuple(ensembles), {}
        self.summary_, self._background = summary, background
        self.n_features_in_ = len(layout.kinds)
        self.target_names_ = list(layout.target_names)
        if layout.names is not None:
            self.feature_names_in_ = np.array(layout.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _summary(
        self, layout: Layout, seen: Survey, targets: list[dict[str, Any]], cautions: list[str]
    ) -> dict[str, Any]:
        """The content of ``summary_``. Each caution is also raised as a warning."""
        for caution in cautions:
            warnings.warn(caution, stacklevel=3)
        named = enumerate(zip(layout.target_names, targets, strict=True))
        return {
            "estimator": type(self).__name__,
            "rows": seen.n_rows,
            "inputs": dict(zip(layout.labels, layout.kinds, strict=True)),
            "targets": [
                {"name": name, **target, "training": seen.describe(index)}
                for index, (name, target) in named
            ],
            "warnings": cautions,
        }

    def _coded(self, X: Any) -> Iterator[Array]:
        """``X`` checked against the training columns and coded, in one piece unless it is lazy."""
        self._require_fitted()
        first_row = 0
        for table in tables(X):
            native = table if isinstance(table, np.ndarray) else table.to_native()
            if table.shape[1] != self.n_features_in_ or column_names(table) != self._layout.names:
                validate_data(self, native, reset=False, skip_check_array=True)
            yield self._layout.inputs(table, first_row)
            first_row += len(table)
        if not first_row:
            raise ValueError("X has no rows.")

    def _map_blocks(self, X: Any, work: Callable[[Any, Array], T]) -> Iterator[list[T]]:
        """``work(ensemble, rows)`` for each target, on one block of ``X`` after another."""
        return self._map_coded(self._coded(X), work)

    def _map_coded(
        self, pieces: Iterator[Array], work: Callable[[Any, Array], T], *, wide: bool = False
    ) -> Iterator[list[T]]:
        """``wide`` results fill the host's memory, so their blocks stay short even on a GPU."""
        self._require_fitted()
        check_device(self.device)
        widest = max(ensemble.floats_per_row for ensemble in self._ensembles)
        workers, short = 1 if self.n_jobs is None else self._workers(), block_rows(2 * widest)
        step = short if wide else rows_on(self.device, short, workers)

        def run(rows: Array) -> list[T]:
            placed = to_device(np.asarray(rows, dtype=float), self.device)
            return [to_host(work(ensemble, placed)) for ensemble in ensembles]

        blocks = (X[start : start + step] for X in pieces for start in range(0, len(X), step))
        first = list(islice(blocks, 2))
        workers = self._workers() if len(first) > 1 else 1  # asking the system takes a while
        with one_blas_thread(), explaining_a_full_gpu():
            ensembles = to_device(self._ensembles, self.device)
            yield from ordered_map(run, chain(first, blocks), workers)


class Estimator(RegressorMixin, Model):  # type: ignore[misc]
    """A model of numeric targets, with their distributions."""

    std: Kind
    _ensembles: tuple[Ensemble, ...]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predicted mean.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training. Dask input gives Dask arrays.
        return_std : bool
            Also give a standard deviation.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, targets)
            In the targets' units.
        std : ndarray of the same shape
            Only with ``return_std``. It is that of a new observation, or of the true function if
            the model's ``std`` setting is ``"confidence"``.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> mean, std = model.predict([[1.5]], return_std=True)
        >>> mean.round(), std.round(1)
        (array([1.]), array([0.3]))
        """
        if is_dask(X) and not return_std:
            return lazy_mean(self, X)
        if not return_std:
            blocks = self._map_blocks(X, lambda ensemble, rows: ensemble.mean(rows))
            return self._like_y([np.concatenate(parts) for parts in zip(*blocks, strict=True)])
        check_choice("std", self.std, KINDS)
        found = self.predict_distribution(X)
        if self.std == "prediction":
            return found.mean, found.std
        return found.mean, np.sqrt(found.model_variance + found.bias_variance)

    def predict_distribution(self, X: Any) -> Prediction:
        """Predictions with their variance parts, intervals, quantiles and probabilities.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training. Dask input gives a lazy result.

        Returns
        -------
        Prediction
            One entry for each row.

        References
        ----------
        F. Guignard, M. Laib and M. Kanevski, "Model variance for Extreme Learning Machine",
        ESANN 2020.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> found = model.predict_distribution([[1.5], [50.0]])
        >>> found.extrapolating.tolist()
        [False, True]
        """
        if is_dask(X):
            return LazyPrediction(self, X)
        self._require_fitted()
        if not all(getattr(ensemble, "defers_sampling", False) for ensemble in self._ensembles):
            return self._prediction(self._moments(self._coded(X), "moments"))
        model, pieces = copy(self), []  # a later fit, or a change to X, must not show
        quick, whole = [], []
        for piece in self._coded(X):
            quick.append(self._moments(iter([piece]), "quick_moments"))
            if self.n_features_in_ <= _KEPT_COLUMNS:
                pieces.append(piece.copy())
            else:
                whole.append(self._moments(iter([piece]), "moments"))

        def in_parts() -> list[Predictive]:
            return model._predictive(_joined(whole or [model._moments(iter(pieces), "moments")]))

        return Prediction._of(self._predictive(_joined(quick)), self._layout.flat, None, in_parts)

    def predict_covariance(self, X: Any) -> Array:
        """The model's covariance between the rows. Bias and noise are left out.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training.

        Returns
        -------
        ndarray of shape (n, n) or (n, n, targets)
            Its diagonal is ``model_variance``.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> model.predict_covariance([[1.0], [1.1], [5.0]]).shape
        (3, 3)
        """
        return across_rows.covariance(self, X)

    def predict_total(self, X: Any, weights: Any = None, by: Any = None) -> Prediction:
        """The weighted sum over the rows, allowing for the errors that they share.

        Bias and noise are included, and memory does not grow with the rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training.
        weights : float or array of shape (n,), optional
            1/n gives a mean, and mixed signs give a difference.
        by : array of shape (n,), optional
            A label for each row, to get one total for each label.

        Returns
        -------
        Prediction
            One entry, or one for each label, in the order of its ``labels``.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> totals = model.predict_total([[1.5], [1.6], [4.7]], by=["west", "west", "east"])
        >>> totals.labels.tolist(), totals.mean.round()
        (['east', 'west'], array([-1.,  2.]))
        """
        return across_rows.total(self, X, weights, by)

    def sample(
        self, X: Any, n_draws: int, kind: Kind = "confidence", random_state: Any = None
    ) -> Array:
        """Plausible values at all the rows together.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training.
        n_draws : int
            The number of draws.
        kind : {"confidence", "prediction"}
            Draw the true function, or new observations.
        random_state : int or NumPy generator, optional
            With one integer, draw i is the same function in every call.

        Returns
        -------
        ndarray of shape (n_draws, n) or (n_draws, n, targets)
            Each row's draws follow its own quantiles, and a Gaussian copula joins the rows.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> model.sample(data.X, 100, random_state=0).shape
        (100, 60)
        """
        return self._draws(list(self._coded(X)), n_draws, kind, seed_from(random_state))

    def _draws(self, pieces: list[Array], n_draws: int, kind: Kind, seed: int) -> Array:
        return across_rows.draws(self, pieces, n_draws, kind, seed)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predicted mean, as in scikit-learn.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The rows, with the columns of training.
        y : array of shape (n,) or (n, targets)
            The observed values.
        sample_weight : array of shape (n,), optional
            Each row's weight.

        Returns
        -------
        float
            1 is a perfect fit, and 0 is that of a constant. Several targets are averaged.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> model.score(data.X, data.y) > 0.7
        True
        """
        if is_dask(X):
            y, found, sample_weight = observed_and_predicted(self, X, y, sample_weight)
        else:
            found = self.predict(X)
        return float(r2_score(y, found, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _open(self, given: Batch, numeric_only: bool) -> tuple[Source, Layout]:
        check_choice("std", self.std, KINDS)
        return super()._open(given, numeric_only)

    def _prediction(self, moments: Sequence[Moments]) -> Prediction:
        if replaced := int(np.any([part.replaced for part in moments], axis=0).sum()):
            warnings.warn(
                f"The chosen variance estimate is negative in {replaced:,} of "
                f"{len(moments[0].centre):,} rows, which use S1 instead. More members, or a "
                "pooled form, avoid this.",
                stacklevel=3,
            )
        return Prediction._of(self._predictive(moments), self._layout.flat)

    def _predictive(self, moments: Sequence[Moments]) -> list[Predictive]:
        parts = zip(self._layout.target_names, moments, self._ensembles, strict=True)
        return [Predictive(name, part, ensemble.outcome) for name, part, ensemble in parts]

    def _moments(self, pieces: Iterator[Array], method: str) -> list[Moments]:
        return _joined(self._map_coded(pieces, lambda own, rows: getattr(own, method)(rows)))

    def _like_y(self, columns: Sequence[Array]) -> Array:
        return columns[0] if self._layout.flat else np.column_stack(columns)


def _joined(blocks: Iterable[list[Moments]]) -> list[Moments]:
    return [join_moments(parts) for parts in zip(*blocks, strict=True)]


def join_moments(parts: Sequence[Moments]) -> Moments:
    """The blocks' rows, one after another."""
    if len(parts) == 1:
        return parts[0]
    names = [field.name for field in fields(Moments)]
    return Moments(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
