"""`ELMRegressor`: an ensemble that chooses its own settings and calibrates its intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmvar.checks import check_choice, check_count, check_number
from elmvar.data.columns import DATE, TEXT
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch, LocalSource, Source
from elmvar.data.survey import SAMPLE_ROWS, Survey, survey
from elmvar.data.transform import IDENTITY, LOG
from elmvar.estimators.base import Estimator
from elmvar.estimators.summary import fit_cautions, fit_summary, held_out_rows
from elmvar.explanation.black_box import training_rows
from elmvar.linalg.sketch import PROBES
from elmvar.models.exact.fit import fit_exact
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.fitted import TrainingRecord
from elmvar.models.regressor.fit import fit_regressor
from elmvar.prediction import Kind
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import one_blas_thread
from elmvar.settings import EFFORTS, Settings
from elmvar.spacetime.advice import placement_advice
from elmvar.spacetime.columns import Placement, check_placed_rows, placed
from elmvar.terms.random_neurons import (
    LEAST_NEURONS,
    MODEL_BYTES,
    SHARING_TARGETS,
    require_ensemble_memory,
)
from elmvar.updating.advice import gross_errors, outgrown, regressor_cautions
from elmvar.updating.batch import NewRows, require_a_scale
from elmvar.updating.regressor import all_runs, update_regressor, weight_unit

_TRANSFORMS = {"auto": (IDENTITY, LOG), None: (IDENTITY,), "log": (LOG,)}
_NO_ROWS = Batch(None, None)
_LEAST_SPAN = 1e-100  # of a target: the variance of a narrower one would underflow


class ELMRegressor(Estimator):
    """Regression with calibrated intervals, and nothing to tune.

    It takes arrays and pandas or polars frames in raw units, with text, boolean and date columns
    and gaps. It blends random neurons, briefly trained ones and kernels. Those are chosen on a
    sample of up to 20,000 rows, and their outputs are then fitted to all rows by ridge regression.
    Errors on held-out rows set the blend, and the width and shape of the intervals.

    Parameters
    ----------
    n_members : int, optional
        The number of ELMs to fit, at least 2. With this or ``n_neurons`` set, the model has random
        neurons alone: no refined neurons and no kernel.
    n_neurons : int, optional
        Hidden neurons in each member.
    noise : {"auto", "constant", "varying", "none"}
        Whether the noise may vary with the inputs. "auto" lets it if the held-out errors do.
        "none" is for exact runs of a simulator: the model passes through them.
    target_transform : {"auto", None, "log"}
        "log" fits log y, which must be positive. Results are always in the original units.
    bounds : (low, high), optional
        Limits that the target cannot pass; either may be None. With several targets, give one
        pair for all or a list of pairs. Limits that the targets pile up on are found unasked.
    robust : bool
        Limit the pull of gross outliers in y. Not for skewed targets, whose tails it would clip.
    std : {"prediction", "confidence"}
        What ``predict(X, return_std=True)`` describes: a new observation, or the true function.
    n_jobs : int, optional
        Threads. By default, every core that is allowed. Results do not depend on it.
    device : str
        "cpu", or "cuda" for a GPU through PyTorch.
    random_state : int or NumPy generator, optional
        One seed gives one model, whatever the order of the rows.
    effort : {"quick", "normal", "thorough"}
        How much time to spend for accuracy.
    coordinates : two or three columns, optional
        They place a row, and add kriging. The intervals then hold at new places. With a column of
        dates, the field changes with time too.
    lonlat : bool
        The first two coordinates are longitude and latitude, in degrees.
    time : column, optional
        Dates or numbers. The model is then tuned and calibrated for later times.
    cv : scikit-learn splitter, optional
        Says what is held out together, for rows in memory. It is not saved.

    Attributes
    ----------
    summary_ : dict
        Rows, columns and warnings, and for each target its held-out scores and what was chosen,
        as plain JSON values.
    held_out_ : (positions, prediction)
        The sampled training rows, and their `Prediction` when held out. It is not saved.
    n_features_in_ : int
        The number of inputs.
    feature_names_in_ : ndarray of shape (d,)
        Their names, if ``X`` was a frame.
    target_names_ : list of str
        The targets' names.

    References
    ----------
    F. Guignard, M. Laib and M. Kanevski, "Model variance for Extreme Learning Machine", ESANN 2020.

    G. Dudek, "Extreme Learning Machine as a function approximator: initialization of input weights
    and biases".

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> found = ELMRegressor(random_state=0).fit(X, y).predict_distribution([[3.0], [60.0]])
    >>> found.extrapolating.tolist()
    [False, True]
    """

    _stored_as = "regressor"
    _ensembles: tuple[Any, ...]
    robust: bool

    def __init__(
        self,
        n_members: int | None = None,
        n_neurons: int | None = None,
        *,
        noise: str = "auto",
        target_transform: str | None = "auto",
        bounds: Any = None,
        robust: bool = False,
        std: Kind = "prediction",
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        effort: str = "normal",
        coordinates: Sequence[str | int] | None = None,
        lonlat: bool = False,
        time: str | int | None = None,
        cv: Any = None,
    ) -> None:
        self.n_members = n_members
        self.n_neurons = n_neurons
        self.noise = noise
        self.target_transform = target_transform
        self.bounds = bounds
        self.robust = robust
        self.std = std
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.effort = effort
        self.coordinates = coordinates
        self.lonlat = lonlat
        self.time = time
        self.cv = cv

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        y_std: Any = None,
        censored: Any = None,
    ) -> Self:
        """Tune, fit and calibrate the model.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The inputs. If it is a polars lazy frame or a Dask frame, the other arguments may name
            its columns.
        y : array of shape (n,) or (n, targets)
            The targets.
        sample_weight : array of shape (n,), optional
            Frequencies: weight 3 is three identical rows.
        groups : array of shape (n,), optional
            Labels of rows that belong together, such as one station's. The intervals then hold for
            a new group.
        y_std : array shaped like y, optional
            Each row's known measurement error, as a standard deviation.
        censored : array shaped like y, optional
            −1 where the truth is below y, +1 where it is above, and 0 where y is exact.

        Returns
        -------
        ELMRegressor
            This model.

        Examples
        --------
        >>> from elmvar import datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> ELMRegressor(effort="quick", random_state=0).fit(data.X, data.y).summary_["rows"]
        60
        """
        given = Batch(X, y, sample_weight, groups, y_std, censored)
        return self._fit(*self._open(given, numeric_only=False), given)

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
            return self.fit(X, y, sample_weight, groups, **extras)
        ensembles, targets, cautions, record, notes = [], [], [], self._record, self._notes
        with one_blas_thread():
            source, seen = self._survey_more(Batch(X, y, sample_weight, groups, **extras))
            if isinstance(self._ensembles[0], ExactEnsemble):
                runs = all_runs(self._ensembles, seen)
                self._fit(LocalSource(lambda: iter([runs]), self._workers()), self._layout)
                self._notes = notes
                return self
            for index, old in enumerate(self._ensembles):
                name, unit = self.target_names_[index], weight_unit(old, seen, record.n_rows)
                rows = NewRows.of(source, seen, self._layout, index, unit, bool(self.robust))
                new, before = update_regressor(old, rows, record.by_row, training_rows(self))
                ensembles.append(replace(new, weight_unit=unit))
                targets.append({"latest": before.scores()})
                cautions += regressor_cautions(name, before, new, record.by_row)
                cautions += [] if self.robust else gross_errors(name, before)
        cautions = cautions or outgrown(record, seen.n_rows)
        return self._adopt_update(ensembles, seen, targets, cautions)

    def _survey_more(self, given: Batch) -> tuple[Source, Survey]:
        source, seen = super()._survey_more(given)
        ranges = np.array([seen.lowest, seen.highest])[:, seen.n_inputs :].T
        if self.noise != "none":
            for parts in zip(self.target_names_, self._record.targets, ranges, strict=False):
                require_a_scale(*parts)
        return source, seen

    def _fit(self, source: Source, layout: Layout, given: Batch = _NO_ROWS) -> Self:
        settings = placed(self._settings(layout, source.workers), self, given, layout)
        names = layout.target_names
        bounds = self._bounds(len(names))
        with one_blas_thread():
            seen = survey(source, len(layout.kinds) + len(names), SAMPLE_ROWS, with_targets=True)
            require_rows(seen)
            check_placed_rows(settings, seen, layout)
            each = [
                self._for_target(replace(settings, bounds=bounds[index]), seen, index, name)
                for index, name in enumerate(names)
            ]
            results, targets, cautions = [], [], []
            for index, name in enumerate(names):
                if settings.noise == "none":
                    result = fit_exact(seen, each[index], index, layout)
                else:
                    result = fit_regressor(source, seen, each[index], index)
                results.append(result)
                targets.append(fit_summary(result, layout))
                cautions += fit_cautions(result.held_out, name, settings.robust)
                cautions += placement_advice(result.held_out, settings, layout)
        record = TrainingRecord.of(seen, results[0].by_row, Placement.of(settings, seen))
        ensembles = [result.ensemble for result in results]
        self._adopt_fit(layout, ensembles, record, seen, targets, cautions)
        self.held_out_ = held_out_rows(results, layout)
        return self

    def _coded(self, X: Any) -> Iterator[Array]:
        for rows in super()._coded(X):
            self._record.placement.check_new_rows(rows, self._layout.labels)
            yield rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _settings(self, layout: Layout, workers: int) -> Settings:
        check_choice("noise", self.noise, ("auto", "constant", "varying", "none"))
        check_choice("target_transform", self.target_transform, _TRANSFORMS)
        check_choice("effort", self.effort, EFFORTS)
        check_choice("robust", self.robust, (False, True))
        members = None if self.n_members is None else check_count("n_members", self.n_members, 2)
        neurons = None if self.n_neurons is None else check_count("n_neurons", self.n_neurons)
        width = neurons or LEAST_NEURONS  # so that absurd sizes fail before any time is spent
        require_ensemble_memory((members or 2) * width * (4 * width + PROBES))
        return Settings(
            members,
            neurons,
            self.noise,
            transforms=_TRANSFORMS[self.target_transform],
            bounds=(None, None),
            robust=bool(self.robust),
            text=layout.columns_of(TEXT),
            dates=layout.columns_of(DATE),
            budget=MODEL_BYTES / min(len(layout.target_names), SHARING_TARGETS),
            workers=workers,
            seed=self._seed(),
            effort=self.effort,
        )

    def _bounds(self, n_targets: int) -> list[tuple[float | None, float | None]]:
        given = np.array((None, None) if self.bounds is None else self.bounds, dtype=object)
        if given.shape not in ((2,), (n_targets, 2)):
            raise ValueError(
                f"bounds must be a pair (low, high), or one pair per target, not {self.bounds!r}."
            )
        pairs = []
        for low, high in np.broadcast_to(given, (n_targets, 2)):
            low = None if low in (None, -np.inf) else check_number("The lower bound", low)
            open_above = high in (None, np.inf)
            high = None if open_above else check_number("The upper bound", high, above=low)
            pairs.append((low, high))
        return pairs

    def _for_target(self, settings: Settings, seen: Survey, index: int, name: str) -> Settings:
        """The settings, checked against one target's range."""
        least, most = seen.lowest[seen.n_inputs + index], seen.highest[seen.n_inputs + index]
        low, high = settings.bounds
        if (low is not None and least < low) or (high is not None and most > high):
            raise ValueError(
                f"Target {name!r} runs from {least:g} to {most:g}, outside "
                f"bounds={settings.bounds}. Widen the bounds, or correct the data."
            )
        if 0 < most - least < _LEAST_SPAN:
            raise ValueError(f"Target {name!r} spans only {most - least:g}. Use a smaller unit.")
        if least <= settings.transforms[0].floor:
            raise ValueError(
                f"target_transform='log' needs a positive target, and {name!r} goes down to "
                f"{least:g}. For counts with zeros, use bounds=(0, None) instead."
            )
        if settings.noise == "none":  # whose logarithms are shifted to suit the runs
            return settings
        return replace(
            settings, transforms=tuple(t for t in settings.transforms if t.floor < least)
        )


def require_rows(seen: Survey) -> None:
    if not seen.n_rows:
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    table = seen.sample.table
    if len(table) < 2:
        raise ValueError("There is only 1 sample (one distinct row). Errors need at least 2.")
    if "groups" in seen.extras and len(np.unique(table[:, -1])) < 2:
        raise ValueError("groups has only one group. Give at least 2, or leave it out.")
