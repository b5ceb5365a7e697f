"""`ELMRegressor.partial_fit`, and its advice on when to fit again."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmvar.data.batches import Batch
from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sources import Chunk, LocalSource
from elmvar.data.survey import Survey
from elmvar.data.transform import IDENTITY
from elmvar.estimators.recalibrating import Recalibratable
from elmvar.estimators.updating import JUDGED_ROWS, drift_cautions
from elmvar.explanation.black_box import training_rows
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.runtime.threads import one_blas_thread
from elmvar.terms.search import Search
from elmvar.terms.term import TuningData
from elmvar.updating.recalibration import Trial
from elmvar.updating.regressor import NewRows, centres, update_regressor
from elmvar.validation.splitter import LeaveOneOut

_SEARCHED_ROWS = 2000
_CLEAR_GAIN = 0.25  # of the squared error, which a refit must promise
_GROSS_ERROR = 20  # typical errors


class Continuable(Recalibratable):
    robust: bool
    _ensembles: tuple[Any, ...]

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        y_std: Any = None,
        censored: Any = None,
    ) -> Self:
        """Learn more rows, without the earlier ones. The first call is a `fit`.

        The rows are predicted before they are learnt, and those errors keep the intervals
        calibrated. New categories and wider ranges are learnt too. The neurons stay those of the
        first fit, and a warning says when a full refit would clearly do better.

        Parameters
        ----------
        X, y, sample_weight, groups, y_std, censored
            As for `fit`, with the same columns in each call. Give each row once only.

        Returns
        -------
        ELMRegressor
            This model. ``summary_["targets"][0]["latest"]`` says how it did on the rows before it
            learnt them.

        Examples
        --------
        >>> import numpy as np
        >>> from elmvar import ELMRegressor
        >>> X = np.linspace(0, 12, 400)[:, None]
        >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 400)
        >>> model = ELMRegressor(random_state=0).fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
        >>> model.predict_distribution([[9.0], [30.0]]).extrapolating.tolist()
        [False, True]
        """
        extras = {"y_std": y_std, "censored": censored}
        if not self.__sklearn_is_fitted__():
            fitted: Self = self.fit(X, y, sample_weight, groups, **extras)
            return fitted
        ensembles, targets, cautions = [], [], []
        with one_blas_thread():
            source, seen = self._survey_more(Batch(X, y, sample_weight, groups, **extras))
            if isinstance(self._ensembles[0], ExactEnsemble):
                return self._with_more_runs(seen)
            for index, (name, old) in enumerate(
                zip(self.target_names_, self._ensembles, strict=True)
            ):
                unit = self._weight_unit(old, seen)
                rows = NewRows.of(
                    source, seen, self._sampled(seen, index), unit, index, bool(self.robust)
                )
                new, before = update_regressor(
                    old, rows, self._tested_by_row(), training_rows(self)
                )
                ensembles.append(replace(new, weight_unit=unit))
                targets.append({"latest": before.describe()} | self._pooled_training(seen, index))
                cautions += _cautions(name, before, new, self._tested_by_row())
                cautions += [] if self.robust else _gross_errors(name, before)
        return self._adopt_update(ensembles, seen, targets, cautions or self._outgrown(seen))

    def _weight_unit(self, ensemble: BlendedEnsemble, seen: Survey) -> float:
        """Format 1 did not keep it. A new row then weighs as much as an average old one."""
        if ensemble.weight_unit is not None:
            return ensemble.weight_unit
        weights, squares = seen.sample.sums.T
        if not np.array_equal(weights, squares):
            raise ValueError(
                "This model was saved in format 1, which lacks the scale of its weights. Update "
                "it without weights, or fit it again."
            )
        # The first whitened feature is the intercept's: 1 over the root of a cell's total weight.
        intercepts = ensemble.members[0].whitening[:, 0, 0].astype(float)
        return float(self.summary_["rows"] / np.sum(intercepts**-2))

    def _with_more_runs(self, seen: Survey) -> Self:
        """A model of exact runs keeps them all, so it is fitted again."""
        if seen.extras:
            raise ValueError(f"noise='none' takes no {seen.extras[0]}: every run is exact.")
        d, notes = seen.n_inputs, self._notes
        kept = [own.coded[np.lexsort(own.coded[:, :d].T)] for own in self._ensembles]
        old = np.column_stack([kept[0][:, :d], *(runs[:, d] for runs in kept)])
        runs = Chunk(*np.split(np.vstack([old, seen.sample.table]), [d], axis=1))
        self._fit(LocalSource(lambda: iter([runs]), self._workers()), self._layout)
        self._notes = notes
        return self


def _cautions(name: str, before: Trial, ensemble: BlendedEnsemble, by_row: bool) -> list[str]:
    searched = before.take(slice(_SEARCHED_ROWS))
    if searched.rows.effective_n < JUDGED_ROWS:
        return []
    cautions, familiar = [], before.take(~before.moments.extrapolating)
    if len(familiar.rows) >= JUDGED_ROWS:
        cautions += drift_cautions(familiar.describe()["coverage90"], "intervals", name)
    if by_row and (gain := _left_to_learn(ensemble, searched)) > _CLEAR_GAIN:
        cautions.append(
            f"Even after the update, fresh neurons explain {gain:.0%} of the squared errors of "
            f"{name!r} in the new rows. A full refit would do better."
        )
    return cautions


def _gross_errors(name: str, before: Trial) -> list[str]:
    """A few rows that outweigh all the others. An update cannot unlearn them."""
    sizes = np.abs(before.standardised()) / before.typical_size()
    if sizes.max() < max(_GROSS_ERROR, len(sizes) ** 0.5):
        return []
    return [
        f"The new value {before.rows.y[sizes.argmax()]:g} of {name!r} lies {sizes.max():,.0f} "
        "standard deviations from its prediction, and has been learnt. If it is wrong, update the "
        "earlier model again without it, or with robust=True."
    ]


def _left_to_learn(ensemble: BlendedEnsemble, before: Trial) -> float:
    """The share of the model's squared errors that a quick fit predicts, on held-out rows."""
    rows = before.rows
    centre = ensemble.preprocessor.fitted(centres(ensemble, rows.X))
    errors = replace(before, moments=replace(before.moments, centre=centre)).errors
    total = float(rows.mean(errors**2))
    if total < (1e-3 * ensemble.scale) ** 2:  # what is left is too small to matter
        return 0.0
    rows = replace(rows, y=errors, groups=None)
    units = Preprocessor.of(ensemble.scaling, IDENTITY, rows)
    quick = Search(TuningData.of(rows, units, LeaveOneOut(), 0, 1)).first()
    return 1 - quick.loss * units.scale**2 / total
