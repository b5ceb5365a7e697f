"""``recalibrate``, for the estimators of numeric targets."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.data.batches import Batch
from elmvar.data.sources import Source
from elmvar.data.survey import Survey
from elmvar.estimators.base import Estimator
from elmvar.estimators.updating import Updatable
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.outliers import OUTLIER_LIMIT
from elmvar.runtime.backend import Array
from elmvar.runtime.threads import one_blas_thread
from elmvar.updating.recalibration import recalibrate


class Recalibratable(Estimator, Updatable):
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
        limit = OUTLIER_LIMIT if getattr(self, "robust", False) else np.inf
        ensembles, targets = [], []
        with one_blas_thread():
            seen = self._survey_more(Batch(X, y, sample_weight, groups, y_std, censored))[1]
            new_groups = "groups" in seen.extras and "time" not in self.summary_
            may_narrow = new_groups or self._tested_by_row()
            for index, old in enumerate(self._ensembles):
                new, before = recalibrate(
                    old, self._rows_to_calibrate(seen, index), limit, may_narrow
                )
                ensembles.append(new)
                targets.append({"latest": before.describe()})
        return self._adopt_update(ensembles, seen, targets, learnt=False)

    def _survey_more(self, given: Batch) -> tuple[Source, Survey]:
        source, seen = super()._survey_more(given)
        ranges = np.array([seen.lowest, seen.highest])[:, seen.n_inputs :].T
        each = zip(
            self.target_names_, self._ensembles, ranges, self._bounds(len(ranges)), strict=True
        )
        for name, ensemble, (least, most), (low, high) in each:
            if least <= ensemble.outcome.transform.floor:
                raise ValueError(
                    f"The model fits the log of {name!r}, which now goes down to {least:g}. "
                    "Correct those rows, or fit again on all the rows."
                )
            if (low is not None and least < low) or (high is not None and most > high):
                raise ValueError(
                    f"Target {name!r} runs from {least:g} to {most:g}, outside the model's "
                    f"bounds={low, high}. Correct those rows, or fit again."
                )
        for target, ensemble, ends in zip(
            self.summary_["targets"], self._ensembles, ranges, strict=True
        ):
            if isinstance(ensemble, BlendedEnsemble) and "training" in target:
                _require_a_scale(target["name"], target["training"], ends)
        return source, seen

    def _bounds(self, n_targets: int) -> list[tuple[float | None, float | None]]:
        """The limits that the user set on each target."""
        return [(None, None)] * n_targets


def _require_a_scale(name: str, training: dict[str, Any], ends: Array) -> None:
    """A fit to a constant has no size or shape of errors that later rows could correct."""
    level, rounding = training["mean"], 1e-12 * abs(training["mean"])
    if training["std"] <= rounding < np.abs(ends - level).max():
        raise ValueError(
            f"The model was fitted while {name!r} was always {level:g}, so it has no scale for "
            "its errors. Fit it again, on rows in which the target varies."
        )
