"""What the estimators of numeric targets share: distributions, totals, draws and recalibration."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, seed_from
from elmvar.data.dask import is_dask
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch, Source
from elmvar.data.survey import CENTRE_ROWS, Survey
from elmvar.estimators import across_rows
from elmvar.estimators.lazy import LazyPrediction, lazy_mean, observed_and_predicted
from elmvar.estimators.model import Model
from elmvar.models.fitted import NumericModel, TrainingRecord
from elmvar.models.regressor.outliers import OUTLIER_LIMIT
from elmvar.prediction import KINDS, Kind, Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import one_blas_thread
from elmvar.screening.screen import Screened
from elmvar.uncertainty.moments import Moments, join_moments
from elmvar.uncertainty.predictive import Predictive
from elmvar.updating.batch import rows_to_calibrate
from elmvar.updating.recalibration import VOID, conformalize, recalibrate
from elmvar.updating.targets import check_new_targets, screen_for_update

_KEPT_COLUMNS = 64  # wider rows would take far more memory than the variance parts that they defer


class Estimator(RegressorMixin, Model):  # type: ignore[misc]
    """A model of numeric targets, with their distributions."""

    std: Kind
    _ensembles: tuple[NumericModel, ...]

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
            blocks = self._map_coded(self._coded(X), lambda own, rows: own.mean(rows), rounded=True)
            return self._like_y([np.concatenate(parts) for parts in zip(*blocks, strict=True)])
        check_choice("std", self.std, KINDS)
        found = self.predict_distribution(X)
        return found.mean, found.std if self.std == "prediction" else found.model_std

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
        prediction = self._distribution(X)
        return prediction._indexed(X.index) if is_pandas_dataframe(X) else prediction

    def _distribution(self, X: Any) -> Prediction:
        self._require_fitted()
        if not all(ensemble.defers_sampling for ensemble in self._ensembles):
            return self._prediction(self._moments(self._coded(X), "moments"))
        model, pieces = copy(self), []  # a later fit, or a change to X, must not show
        quick, whole = [], []
        for piece in self._coded(X):
            quick.append(self._moments(iter([piece]), "interval_moments"))
            if self.n_features_in_ <= _KEPT_COLUMNS:
                pieces.append(piece.copy())
            else:
                whole.append(self._moments(iter([piece]), "moments"))

        def in_parts() -> list[Predictive]:
            return model._predictive(_joined(whole or [model._moments(iter(pieces), "moments")]))

        targets, nested = (
            self._predictive(_joined(quick)),
            all(e.nested_parts for e in self._ensembles),
        )
        return Prediction._of(targets, self._layout.flat, None, in_parts, nested)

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

    def predict_total(
        self, X: Any, weights: Any = None, by: Any = None, *, groups: Any = None
    ) -> Prediction:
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
        groups : array of shape (n,), optional
            For a model that was fitted with ``groups``, the rows that share noise. By default they
            are those that agree in every input which never varied within a group.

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
        return across_rows.total(self, X, weights, by, groups)

    def sample(
        self,
        X: Any,
        n_draws: int,
        kind: Kind = "confidence",
        random_state: Any = None,
        *,
        groups: Any = None,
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
        groups : array of shape (n,), optional
            As for `predict_total`.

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
        pieces, seed = list(self._coded(X)), seed_from(random_state)
        return across_rows.draws(self, pieces, n_draws, kind, seed, groups)

    def _draws(self, pieces: list[Array], n_draws: int, kind: Kind, seed: int) -> Array:
        return across_rows.draws(self, pieces, n_draws, kind, seed)

    def recalibrate(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        y_std: Any = None,
        censored: Any = None,
    ) -> Self:
        """Keep the fit, and correct its bias and intervals on recent rows.

        The predictions are shifted, and rescaled if the rows clearly call for it. The intervals
        then take the size and shape of the errors that are left. A model for later times or new
        places is only shifted and widened, since recent rows may share one error.

        Parameters
        ----------
        X, y, sample_weight, groups, y_std, censored
            As for `ELMRegressor.fit`: rows that the model has not learnt. It takes 20 at least,
            and a few hundred to do well.

        Returns
        -------
        estimator
            This model. ``summary_["targets"][0]["latest"]`` says how it did on the rows before.

        Examples
        --------
        >>> import numpy as np
        >>> from elmvar import ELMRegressor
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(0, 1, (400, 1))
        >>> y = X[:, 0] + rng.normal(0, 0.05, 400)
        >>> model = ELMRegressor(random_state=0).fit(X[:200], y[:200])
        >>> model.recalibrate(X[200:], y[200:] + 3).predict([[0.5]]).round(1)
        array([3.5])
        """
        check_is_fitted(self)
        limit = OUTLIER_LIMIT if self._clips else np.inf
        ensembles, targets = [], list[dict[str, Any]]()
        with one_blas_thread():
            given = Batch(X, y, sample_weight, groups, y_std, censored)
            batches, record = self._new_targets(given, learning=False)
            new_groups = "groups" in batches[0].seen.extras and record.placement.time is None
            for old, batch in zip(self._ensembles, batches, strict=True):
                if not batch.seen.n_rows and any(other.seen.n_rows for other in batches):
                    ensembles.append(old)  # it was not measured in these rows
                    targets.append({})
                    continue
                rows = rows_to_calibrate(batch.seen, self._layout)
                new, before = recalibrate(old, rows, limit, new_groups or record.by_row)
                ensembles.append(new)
                targets.append({"latest": before.scores()})
        surveys, notes = [b.seen for b in batches], [note for b in batches for note in b.notes]
        return self._adopt_update(ensembles, self._record, surveys, targets, notes, learnt=False)

    def conformalize(self, X: Any, y: Any = None) -> Self:
        """Give the prediction intervals the guarantee of split conformal prediction.

        If these rows and a new one are exchangeable, its interval holds it with a probability of at
        least the level, however wrong the model is. n rows support levels up to n / (n + 1). The
        means stay as they are, and each row keeps its own width and shape. An update ends the
        guarantee, and says so.

        Parameters
        ----------
        X, y
            As for `ELMRegressor.fit`: rows that the model has never seen. Only codes are left out.

        Returns
        -------
        estimator
            This model. ``summary_["targets"][0]["conformal_rows"]`` counts the rows.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data, fresh = (datasets.experiment_a(random_state=seed) for seed in (0, 1))
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> model.conformalize(fresh.X, fresh.y).summary_["targets"][0]["conformal_rows"]
        60
        """
        check_is_fitted(self)
        with one_blas_thread():
            whole, record = self._screen_more(Batch(X, y), learning=False)
            bounds = self._bounds(len(self._ensembles))
            ensembles, entries, notes = conformalize(
                self._ensembles, whole, record.known, self._layout, bounds
            )
        if record.common:  # which keeps nothing for each row
            ensembles = tuple(
                model.with_outcome(model.outcome.coarsened(CENTRE_ROWS)) if changed else model
                for model, changed in zip(ensembles, entries, strict=True)
            )
        for note in dict.fromkeys(notes):
            warnings.warn(note, stacklevel=2)
        targets = [old | new for old, new in zip(self.summary_["targets"], entries, strict=True)]
        self._ensembles, self.summary_ = ensembles, self.summary_ | {"targets": targets}
        return self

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
        """A model that has changed loses its conformal scores."""
        ensembles, targets = list(ensembles), list(targets)
        for index, (old, new) in enumerate(zip(self._ensembles, ensembles, strict=True)):
            if old.outcome.conformal is not None and new is not old:
                ensembles[index] = new.with_outcome(replace(new.outcome, conformal=None))
                targets[index], cautions = targets[index] | {"conformal_rows": 0}, [*cautions, VOID]
        return super()._adopt_update(ensembles, record, surveys, targets, cautions, learnt=learnt)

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
            1 is a perfect fit, and 0 is that of a constant. Several targets are averaged, each
            over the rows where it was measured.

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
        if found.ndim == 1 or not (blank := np.isnan(y := np.asarray(y, dtype=float))).any():
            return float(r2_score(y, found, sample_weight=sample_weight))
        weights = ~blank.T * np.asarray(1 if sample_weight is None else sample_weight)
        each = zip(np.nan_to_num(y).T, found.T, weights, strict=True)
        return float(np.mean([r2_score(a, b, sample_weight=w) for a, b, w in each if w.any()]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _open(self, given: Batch, numeric_only: bool) -> tuple[Source, Layout]:
        check_choice("std", self.std, KINDS)
        return super()._open(given, numeric_only)

    @property
    def _clips(self) -> bool:
        """Whether milder outliers are clipped too."""
        return False

    def _new_targets(self, given: Batch, learning: bool) -> tuple[list[Screened], TrainingRecord]:
        """Each target's new rows, screened and checked, and the record of what was screened."""
        whole, record = self._screen_more(given, learning)
        batches, held_back, bounds = [], [], self._bounds(len(self._ensembles))
        for index, (name, model) in enumerate(
            zip(self.target_names_, self._ensembles, strict=True)
        ):
            batch, error = whole.of_target(index), 0.0
            if self._screens:
                chose_log = getattr(self, "target_transform", None) == "auto"
                batch, error = screen_for_update(
                    batch, model, record, self._layout, index, chose_log
                )
            check_new_targets(batch.seen, model, bounds[index], name)
            batches.append(batch)
            held_back.append(error)
        return batches, replace(record, held_back=tuple(held_back))

    def _bounds(self, n_targets: int) -> list[tuple[float | None, float | None]]:
        """The limits that the user set on each target."""
        return [(None, None)] * n_targets

    def _prediction(self, moments: Sequence[Moments]) -> Prediction:
        if replaced := int(np.any([part.replaced for part in moments], axis=0).sum()):
            warnings.warn(
                f"The chosen variance estimate is negative in {replaced:,} of "
                f"{len(moments[0].centre):,} rows, which use S1 instead. More members, or a "
                "pooled form, avoid this.",
                stacklevel=4,
            )
        return Prediction._of(self._predictive(moments), self._layout.flat)

    def _predictive(self, moments: Sequence[Moments]) -> list[Predictive]:
        parts = zip(self._layout.target_names, moments, self._ensembles, strict=True)
        return [Predictive(name, part, ensemble.outcome) for name, part, ensemble in parts]

    def _moments(self, pieces: Iterator[Array], method: str) -> list[Moments]:
        def work(ensemble: NumericModel, rows: Array) -> Any:
            return getattr(ensemble, method)(rows)

        return _joined(self._map_coded(pieces, work, rounded=True))

    def _like_y(self, columns: Sequence[Array]) -> Array:
        return columns[0] if self._layout.flat else np.column_stack(columns)


def _joined(blocks: Iterable[list[Moments]]) -> list[Moments]:
    return [join_moments(parts) for parts in zip(*blocks, strict=True)]
