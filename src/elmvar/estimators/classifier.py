"""`ELMClassifier`: calibrated probabilities of classes, and sets that hold the true one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_probability
from elmvar.data.columns import DATE, TEXT
from elmvar.data.dask import is_dask, lengths
from elmvar.data.labels import Labelled, read_labels, sorted_classes
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.data.transform import IDENTITY
from elmvar.estimators import lazy
from elmvar.estimators.model import Model
from elmvar.models.classifier.fit import (
    class_cautions,
    class_scores,
    fit_classifier,
    training_shares,
)
from elmvar.models.classifier.model import ClassEnsemble, Classification
from elmvar.models.fitted import TrainingRecord
from elmvar.models.sharing import for_sharing
from elmvar.models.targets import require_rows
from elmvar.runtime.backend import Array
from elmvar.settings import EFFORTS, Settings
from elmvar.spacetime.columns import Placement, check_placed_rows, placed
from elmvar.terms.random_neurons import MODEL_BYTES
from elmvar.updating.advice import JUDGED_ROWS, drift_cautions, outgrown
from elmvar.updating.batch import NewRows, rows_to_calibrate
from elmvar.updating.classifier import recalibrate_classifier, update_classifier

_SAMPLE_SCORES = 1_000_000  # rows times classes, which bounds the time and memory of tuning


class ELMClassifier(ClassifierMixin, Model):  # type: ignore[misc]
    """Classification with calibrated probabilities, and nothing to tune.

    It takes the same inputs as `ELMRegressor`. Its terms are blended, and their probabilities
    calibrated, on rows that they did not learn from.

    Parameters
    ----------
    coordinates : two or three column names or positions, optional
        The columns that place a row. The probabilities are then calibrated for new places.
    effort, lonlat, cv, n_jobs, device, random_state, keep_rows, verbose
        As for `ELMRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The labels, sorted. It is the order of the columns of probabilities and sets.
    summary_ : dict
        Rows, columns, warnings, held-out scores and what was chosen, as plain JSON values.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.hypot(*X.T) < 1.2, "inside", "outside")
    >>> model = ELMClassifier(random_state=0).fit(X, y)
    >>> model.predict([[0, 0], [2, 0]]).tolist()
    ['inside', 'outside']
    >>> model.predict_set([[0, 0]], level=0.9).tolist()
    [[True, False]]
    """

    _stored_as = "classifier"
    _ensembles: tuple[ClassEnsemble]
    time = None  # a classifier does not forecast

    def __init__(
        self,
        *,
        effort: str = "normal",
        coordinates: Sequence[str | int] | None = None,
        lonlat: bool = False,
        cv: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        keep_rows: bool = True,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.coordinates = coordinates
        self.lonlat = lonlat
        self.cv = cv
        self.keep_rows = keep_rows
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        check_is_fitted(self)
        return np.array(self._ensembles[0].classes)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the terms, and calibrate their probabilities on held-out rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
        y : array or series of shape (n,)
            Labels: text, booleans or whole numbers. Or their column, for a lazy or Dask frame.
        sample_weight : array of shape (n,), optional
            Frequencies: weight 3 is three identical rows.
        groups : array of shape (n,), optional
            Labels of rows that belong together. The probabilities then hold for a new group.

        Returns
        -------
        ELMClassifier
            This model.

        Examples
        --------
        >>> X, y = [[x] for x in range(60)], ["low"] * 30 + ["high"] * 30
        >>> model = ELMClassifier(effort="quick", random_state=0).fit(X, y)
        >>> model.classes_.tolist()
        ['high', 'low']
        """
        given = Labelled(Batch(X, y, sample_weight, groups))
        return self._fit(given, given.classes())

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn more rows, without the earlier ones. The first call is a `fit`.

        The rows are classified before they are learnt, and those results update the calibration.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`.
        classes : list, optional
            Every class that will occur. The first call needs it if its ``y`` lacks some.

        Returns
        -------
        ELMClassifier
            This model.

        Examples
        --------
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> model = ELMClassifier(random_state=0).fit(X[:150], X[:150, 0] > 0)
        >>> model.partial_fit(X[150:], X[150:, 0] > 0).summary_["rows"]
        300
        """
        given = Labelled(Batch(X, y, sample_weight, groups))
        listed = None if classes is None else sorted_classes([set(read_labels(classes).tolist())])
        if not self.__sklearn_is_fitted__():
            return self._fit(given, listed or given.classes())
        (old,) = self._ensembles
        if listed not in (None, old.classes):
            raise ValueError(
                f"classes is {list(listed or ())}, but the model has {list(old.classes)}."
            )
        with self._learning():
            screened, record = self._screen_more(given.coded(old.classes))
            if not (seen := screened.seen).n_rows:
                return self._adopt_update([old], record, [seen], [{}], screened.notes)
            batch = NewRows.of(screened, self._layout, old.weight_unit)
            new, scores, familiar = update_classifier(old, batch, self._record.by_row)
        entries = {"latest": class_scores(old.link, scores), "training": training_shares(new)}
        name, cautions = self.target_names_[0], []
        if not scores.resembles(new.shares):
            cautions.append(
                f"The classes of {name!r} have unusual shares in these rows, which were learnt but "
                "cannot check the probabilities. Shuffle rows that are sorted by class. If the "
                "shares have truly changed, recalibrate."
            )
        elif min(batch.rows.effective_n, len(familiar.labels)) >= JUDGED_ROWS:
            cautions += drift_cautions(class_scores(old.link, familiar)["coverage90"], "sets", name)
        cautions = [*screened.notes, *(cautions or outgrown(record, seen.n_rows))]
        return self._adopt_update([new], record, [seen], [entries], cautions)

    def recalibrate(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Keep the fit, and correct its probabilities and sets on recent rows.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`: at least 20 rows that the model has not learnt.

        Returns
        -------
        ELMClassifier
            This model.

        Examples
        --------
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(400, 2))
        >>> model = ELMClassifier(random_state=0).fit(X[:200], X[:200, 0] > 0)
        >>> model.recalibrate(X[200:], X[200:, 0] > 1).predict([[0.3, 0]]).tolist()
        [False]
        """
        check_is_fitted(self)
        (old,) = self._ensembles
        with self._learning():
            given = Labelled(Batch(X, y, sample_weight, groups)).coded(old.classes)
            batch, record = self._screen_more(given, learning=False)
            new, scores = recalibrate_classifier(old, rows_to_calibrate(batch.seen, self._layout))
        entries = {"latest": class_scores(old.link, scores)}
        return self._adopt_update([new], record, [batch.seen], [entries], batch.notes, learnt=False)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest class.

        Parameters
        ----------
        X : array or frame of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
            Dask input gives a Dask array, here as in the other methods.

        Examples
        --------
        >>> X, y = [[x] for x in range(60)], ["low"] * 30 + ["high"] * 30
        >>> model = ELMClassifier(effort="quick", random_state=0).fit(X, y)
        >>> model.predict([[5], [55]]).tolist()
        ['low', 'high']
        """
        return self._answer(X, attrgetter("labels"))

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability.

        Parameters
        ----------
        X : array or frame of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
            The columns are in the order of ``classes_``.

        Examples
        --------
        >>> X, y = [[x] for x in range(60)], ["low"] * 30 + ["high"] * 30
        >>> model = ELMClassifier(effort="quick", random_state=0).fit(X, y)
        >>> model.predict_proba([[5]]).round().tolist()
        [[0.0, 1.0]]
        """
        return self._answer(X, attrgetter("probabilities"))

    def predict_set(self, X: Any, level: float = 0.9) -> Any:
        """The smallest sets of classes that hold the true one in a share ``level`` of the rows.

        A set always holds the likeliest class, so where that alone is right more often than
        ``level``, so are the sets.

        Parameters
        ----------
        X : array or frame of shape (n, d)
        level : float
            Between 0 and 1.

        Returns
        -------
        ndarray of bool, of shape (n, K)
            True where a class of ``classes_`` is in the row's set.

        References
        ----------
        Sadinle, Lei and Wasserman (2019), Least ambiguous set-valued classifiers with bounded
        error levels.

        Examples
        --------
        >>> X, y = [[x] for x in range(60)], ["low"] * 30 + ["high"] * 30
        >>> model = ELMClassifier(effort="quick", random_state=0).fit(X, y)
        >>> model.predict_set([[5]]).tolist()
        [[False, True]]
        """
        level = check_probability("level", level)
        return self._answer(X, partial(Classification.sets, level=level))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified rightly, as in scikit-learn.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> X, y = [[x] for x in range(60)], ["low"] * 30 + ["high"] * 30
        >>> model = ELMClassifier(effort="quick", random_state=0).fit(X, y)
        >>> model.score([[5], [55]], ["low", "low"])
        0.5
        """
        if not is_dask(X):
            return float(super().score(X, y, sample_weight))
        y, labels, sample_weight = lazy.observed_and_predicted(self, X, y, sample_weight)
        return float(np.average(y == labels, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _classify(self, X: Any) -> Classification:
        blocks = [block for (block,) in self._map_blocks(X, ClassEnsemble.classify)]
        probabilities, outside = map(np.concatenate, zip(*blocks, strict=True))
        return Classification(probabilities, outside, self.classes_, self._ensembles[0].link)

    def _answer(self, X: Any, read: Any) -> Any:
        if not is_dask(X):
            return read(self._classify(X))
        pieces = lazy.partition_tasks(self, X, partial(_answer_part, read=read))
        return lazy.joined(pieces, lengths(X), _answer_part(self, (), read))

    def _fit(self, given: Labelled, classes: tuple[Any, ...]) -> Self:
        coded = given.coded(classes)
        source, layout = self._open(coded, numeric_only=False)
        layout = replace(layout, target_names=(given.name,))
        settings = self._settings(layout, source.workers)
        with self._learning():
            capacity = min(SAMPLE_ROWS, _SAMPLE_SCORES // max(len(classes), 1))
            batch, (known, learnt, common) = self._screen_first(source, layout, capacity)
            settings, seen = placed(settings, self, coded, layout, known), batch.seen
            require_rows(seen)
            check_placed_rows(settings, seen, layout)
            if not np.ptp(seen.ranges[:, -1]):
                raise ValueError(
                    f"y has only one class, {classes[int(seen.lowest[-1])]!r}, and a first fit "
                    "needs at least 2. If the rows are sorted by class, shuffle them."
                )
            settings = for_sharing(settings, seen) if common else settings
            result = fit_classifier(batch.source, seen, settings, classes)
        ensemble = result.ensemble
        scores = class_scores(ensemble.link, result.held_out) | {"method": result.splitter.method}
        chosen = ensemble.describe(layout.labels) | {"families": result.families}
        target = {"held_out": scores, "chosen": chosen, "training": training_shares(ensemble)}
        record = TrainingRecord.of([seen], result.splitter.by_row, Placement.of(settings, seen))
        cautions = [*batch.notes, *class_cautions(ensemble, seen, scores)]
        record = replace(record.knowing(known, [seen]), targets=(), learnt=learnt, common=common)
        return self._adopt_fit(layout, [ensemble], record, seen, [target], cautions)

    def _settings(self, layout: Layout, workers: int) -> Settings:
        check_choice("effort", self.effort, EFFORTS)
        return Settings(
            None,
            None,
            "constant",
            transforms=(IDENTITY,),
            bounds=(None, None),
            robust=False,
            text=layout.columns_of(TEXT),
            dates=layout.columns_of(DATE),
            budget=MODEL_BYTES,
            workers=workers,
            seed=self._seed(),
            effort=self.effort,
        )


def _answer_part(model: ELMClassifier, rows: Any, read: Any) -> Any:
    if len(rows):
        return read(model._classify(rows))
    classes, link = model.classes_, model._ensembles[0].link
    return read(Classification(np.empty((0, len(classes))), np.empty(0, bool), classes, link))
