"""The methods by which any estimator says what it has learnt."""

from typing import Any

import numpy as np

from elmvar.explanation.black_box import fitted, like_y, training_rows
from elmvar.explanation.gradient import gradients
from elmvar.explanation.importance import importances, total_effects
from elmvar.runtime.backend import Array


class ExplainingMixin:
    """Importances and gradients, from the estimator's predictions alone."""

    _ensembles: Any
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
