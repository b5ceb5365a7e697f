"""`ELMRegressor`: an ensemble that chooses its own settings and calibrates its intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from typing import Any, Self

import narwhals as nw
import numpy as np

from elmvar.checks import check_choice, check_count, check_number
from elmvar.data.columns import DATE, TEXT
from elmvar.data.layout import Layout
from elmvar.data.opening import open_source
from elmvar.data.sources import Batch
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.data.transform import IDENTITY, LOG
from elmvar.estimators.base import Estimator
from elmvar.estimators.summary import fit_cautions, held_out_rows
from elmvar.explanation.black_box import training_rows
from elmvar.forecasting.naive import LastSeason
from elmvar.forecasting.panel import Panel
from elmvar.linalg.sketch import PROBES
from elmvar.models.fitted import TrainingRecord
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.sharing import for_sharing
from elmvar.models.targets import error_correlations, fit_target, informed_fits, require_rows
from elmvar.prediction import Kind
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import require_memory
from elmvar.screening.screen import Screened, screen_for_fit
from elmvar.settings import EFFORTS, Settings
from elmvar.spacetime.advice import placement_advice
from elmvar.spacetime.columns import (
    Placement,
    check_placed_rows,
    placed,
    with_date_parts,
    with_index,
)
from elmvar.terms.monotonic import with_constraints
from elmvar.terms.random_neurons import (
    LEAST_NEURONS,
    MODEL_BYTES,
    SHARING_TARGETS,
    require_ensemble_memory,
)
from elmvar.updating.advice import outgrown
from elmvar.updating.targets import check_learnable, update_targets

Columns = str | int | Sequence[str | int] | None
_TRANSFORMS = {"auto": (IDENTITY, LOG), None: (IDENTITY,), "log": (LOG,)}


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
    robust : {"auto", True, False}
        "auto" reads codes such as −9999 as gaps, leaves out gross errors and rows that were already
        learnt, and names them. True also clips milder outliers. False learns every row as given.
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
    time : column or columns, optional
        Dates or numbers, a date's parts, or a pandas index by its name.
        The model is then tuned and calibrated for later times.
    series : column or columns, optional
        They tell series apart. Each is forecast from its own past, by a model that all share.
    horizon : int, optional
        How many steps ahead it is tuned and calibrated for. Longer leads are flagged.
    past_only : columns, optional
        Inputs that are known only up to a forecast's origin. At later times they may be blank.
    monotonic_cst : sequence of 1, −1 or 0 for each input, or dict by name, optional
        The mean never falls (1), or never rises (−1), as that input grows. It is for one target,
        and does not go with ``coordinates``, ``time`` or ``noise="none"``.
    cv : scikit-learn splitter, optional
        Says what is held out together, for rows in memory. It is not saved.
    keep_rows : bool
        False uses only parts that hold no training row, so that the model can be shared.
    verbose : bool
        Show the progress of a fit or an update.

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
    robust: bool | str

    def __init__(
        self,
        n_members: int | None = None,
        n_neurons: int | None = None,
        *,
        noise: str = "auto",
        target_transform: str | None = "auto",
        bounds: Any = None,
        robust: bool | str = "auto",
        std: Kind = "prediction",
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        effort: str = "normal",
        coordinates: Sequence[str | int] | None = None,
        lonlat: bool = False,
        time: Columns = None,
        series: Columns = None,
        horizon: int | None = None,
        past_only: Columns = None,
        monotonic_cst: Any = None,
        cv: Any = None,
        keep_rows: bool = True,
        verbose: bool = False,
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
        self.series = series
        self.horizon = horizon
        self.past_only = past_only
        self.monotonic_cst = monotonic_cst
        self.cv = cv
        self.keep_rows = keep_rows
        self.verbose = verbose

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
            The targets. With several, NaN says that one was not measured in that row.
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
        given = Batch(
            with_index(X, self.time, self.series), y, sample_weight, groups, y_std, censored
        )
        source, layout = self._open(given, numeric_only=False)
        if (joined := with_date_parts(layout, self.time)).date_parts:
            source, layout = open_source(given, False, source.workers, self.device, joined)
        settings, names = self._settings(layout, source.workers), layout.target_names
        bounds, fits, surveys, targets, cautions = self._bounds(len(names)), [], [], [], []
        panels, sources, batches, each = [], [], [], []
        with self._learning():
            whole, (known, learnt, common) = self._screen_first(source, layout, SAMPLE_ROWS)
            settings = placed(settings, self, given, layout, known)
            settings = with_constraints(settings, self.monotonic_cst, layout)
            for index, name in enumerate(names):
                batch = whole.of_target(index)
                if known and batch.seen.n_rows:
                    batch = screen_for_fit(batch, known, layout, settings, index)
                require_rows(batch.seen, name)
                check_placed_rows(settings, batch.seen, layout)
                for_target = for_sharing(settings, batch.seen) if common else settings
                each.append(replace(for_target, bounds=bounds[index]))
                fits.append(fit_target(batch, each[-1], layout, name))
                batches.append(batch)
                surveys.append(batch.seen)
                sources.append(batch.source)
                if settings.time is not None:
                    panels.append(Panel.read(batch.source, batch.seen, settings))
            fits = informed_fits(fits, batches, each, layout)
            for fit, batch, name in zip(fits, batches, names, strict=True):
                targets.append(fit.describe(layout.labels) | {"left_out": batch.left_out})
                cautions += [
                    *batch.notes,
                    *fit.notes,
                    *fit_cautions(fit.held_out, name, settings.robust),
                ]
                cautions += placement_advice(fit.held_out, settings, layout)
        seen = max(surveys, key=lambda seen: seen.n_rows)
        panel = (
            reduce(lambda a, b: a.after(b.rows), panels).labelled(given.X, layout)
            if panels
            else None
        )
        record = TrainingRecord.of(surveys, fits[0].by_row, Placement.of(settings, seen, panel))
        record = replace(record.knowing(known, surveys), learnt=learnt, common=common)
        if len(fits) > 1:
            record = replace(record, correlations=error_correlations(fits))
        if panel:
            seasons = tuple(LastSeason().after(panel, source) for source in sources)
            record = replace(record, last_seasons=seasons)
        self._adopt_fit(layout, [fit.ensemble for fit in fits], record, seen, targets, cautions)
        self.held_out_ = held_out_rows(fits, layout, whole.seen)
        return self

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
            As for `fit`, with the same columns in each call.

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
        layout, background = self._layout, training_rows(self)
        ensembles, targets, cautions = [], [], []
        with self._learning():
            batches, record = self._new_targets(Batch(X, y, sample_weight, groups, **extras), True)
            settings, bounds = self._settings(layout, self._workers()), self._bounds(len(batches))
            each = [replace(settings, bounds=pair) for pair in bounds]
            updated = update_targets(self._ensembles, batches, record, layout, each, background)
            for (new, entries, advice), batch in zip(updated, batches, strict=True):
                ensembles.append(new)
                targets.append(entries | {"left_out": batch.left_out})
                cautions += advice
        surveys = [batch.seen for batch in batches]
        cautions = cautions or outgrown(record, max(seen.n_rows for seen in surveys))
        notes = [note for batch in batches for note in batch.notes]
        return self._adopt_update(ensembles, record, surveys, targets, notes + cautions)

    def future(self, steps: int | None = None) -> Any:
        """The next rows of each series, to give to `predict`.

        Parameters
        ----------
        steps : int, optional
            How many for each series; by default ``horizon``.

        Returns
        -------
        DataFrame or ndarray
            Of pandas if that is installed, and otherwise of polars; or an array, if ``X`` was one.
            Inputs that change over time are blank: fill in those that are not ``past_only``.

        Examples
        --------
        >>> import numpy as np
        >>> days = np.arange(60.0)[:, None]
        >>> ELMRegressor(time=0, horizon=2, random_state=0).fit(days, days[:, 0] % 7).future()
        array([[60.],
               [61.]])
        """
        columns = self._future(steps)
        if self._layout.names is None:
            plain = not {TEXT, DATE} & {*self._layout.kinds}
            return np.column_stack(
                [np.array(c, float if plain else object) for c in columns.values()]
            )
        return nw.from_dict(
            columns, backend="pandas" if find_spec("pandas") else "polars"
        ).to_native()

    def _future(self, steps: int | None) -> dict[str, Any]:
        self._require_fitted()
        if (panel := self._record.placement.panel) is None:
            raise ValueError(
                "The model knows no steps of time. To forecast, fit it again with time set."
            )
        if steps is None and panel.horizon is None:
            raise ValueError(
                "The model was fitted without a horizon, so say how many steps to take."
            )
        count = check_count("steps", panel.horizon if steps is None else steps)
        require_memory(2 * count * panel.rows.size, f"Taking {count:,} steps", "Ask for fewer.")
        return panel.decoded(panel.future(count, self._layout), self._layout)

    @property
    def _screens(self) -> bool:
        return bool(self.robust)

    @property
    def _clips(self) -> bool:
        return self._screens and self.robust != "auto"

    @property
    def _monotonic(self) -> tuple[int, ...]:
        first = self._ensembles[0]
        return first.scaling.monotonic if isinstance(first, BlendedEnsemble) else ()

    def _new_targets(self, given: Batch, learning: bool) -> tuple[list[Screened], TrainingRecord]:
        given = replace(given, X=with_index(given.X, self.time, self.series))
        batches, record = super()._new_targets(given, learning)
        if panel := record.placement.panel:
            batches = [batch.edited(panel.edit) if panel.by_month else batch for batch in batches]
            panel = reduce(Panel.after_all, [batch.source for batch in batches], panel)
            placement = replace(record.placement, panel=panel.labelled(given.X, self._layout))
            seasons = (
                s.after(panel, b.source) for s, b in zip(record.last_seasons, batches, strict=False)
            )
            record = replace(record, placement=placement, last_seasons=tuple(seasons))
        if self.noise != "none":
            check_learnable(batches, record, self._layout)
        return batches, record

    def _coded(self, X: Any) -> Iterator[Array]:
        for rows in super()._coded(with_index(X, self.time, self.series)):
            (placement := self._record.placement).check_new_rows(rows, self._layout.labels)
            yield placement.panel.snapped(rows) if placement.panel else rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _settings(self, layout: Layout, workers: int) -> Settings:
        check_choice("noise", self.noise, ("auto", "constant", "varying", "none"))
        check_choice("target_transform", self.target_transform, _TRANSFORMS)
        check_choice("effort", self.effort, EFFORTS)
        check_choice("robust", self.robust, ("auto", False, True))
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
            robust=self._clips,
            screens=self._screens,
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
