"""`elmvar fit`: from a table to a model file. The estimators' settings are its flags."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import elmvar
from elmvar.checks import require
from elmvar.cli import console, options
from elmvar.cli.info import describe_fit, describe_table, save_model
from elmvar.cli.options import MAIN
from elmvar.io import ReadOptions
from elmvar.io.names import count

if TYPE_CHECKING:
    from elmvar.io.columns.training import TrainingTable


_Pooled = Literal["pooled-heteroskedastic", "pooled-homoskedastic"]
Variance = Literal[_Pooled, "homoskedastic", "heteroskedastic", "bias-reduced", "S1", "S2", "S3"]
IN_MEMORY_CELLS = 5_000_000  # a larger table is streamed
SCHEDULER_SECONDS = 5.0  # to wait for its answer


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Settings of `ELMRegressor`. The other estimators share some.

    Parameters
    ----------
    effort
        How much time to spend for accuracy; normal by default.
    members
        How many ELMs to average. Chosen for you; 20 with --classic.
    neurons
        Hidden neurons in each. Chosen for you; 100 with --classic.
    seed
        0 by default. The same file and seed give the same model.
    lonlat
        The first two coordinates are longitude and latitude, in degrees.
    rows
        A model file holds training rows. With --no-rows it holds none, and can be shared.
    noise
        Whether the scatter is the same everywhere; none passes through a simulator's exact runs.
    target_transform
        Whether to model the logarithm of the target.
    lower_bound
        A value that the target cannot go below, such as 0.
    upper_bound
        A value that the target cannot go above.
    robust
        Codes such as -9999 and gross errors are left out by default. --robust clips milder outliers
        too, and --no-robust learns every row as it is given.
    increasing
        An input that the prediction may never fall with, as it grows.
    decreasing
        An input that it may never rise with.
    """

    effort: Literal["quick", "normal", "thorough"] | None = None
    members: int | None = None
    neurons: int | None = None
    seed: int = 0
    lonlat: bool | None = None
    rows: Annotated[bool | None, Parameter(negative="--no-rows")] = None
    noise: Literal["auto", "constant", "varying", "none"] | None = None
    target_transform: Literal["auto", "none", "log"] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    robust: Annotated[bool | None, Parameter(negative="--no-robust")] = None
    increasing: Annotated[tuple[str, ...] | None, Parameter(metavar="COLUMN")] = None
    decreasing: Annotated[tuple[str, ...] | None, Parameter(metavar="COLUMN")] = None

    def settings(self) -> dict[str, Any]:
        up, down = (options.split_commas(c or ()) for c in (self.increasing, self.decreasing))
        if both := set(up) & set(down):
            raise ValueError(f"{min(both)!r} cannot be both --increasing and --decreasing.")
        signs = dict.fromkeys(up, 1) | dict.fromkeys(down, -1)
        settings = _given(n_members=self.members, n_neurons=self.neurons, random_state=self.seed)
        settings |= _given(effort=self.effort, lonlat=self.lonlat, keep_rows=self.rows)
        settings |= _given(noise=self.noise, robust=self.robust, monotonic_cst=signs or None)
        if self.target_transform is not None:
            is_none = self.target_transform == "none"
            settings["target_transform"] = None if is_none else self.target_transform
        if (self.lower_bound, self.upper_bound) != (None, None):
            settings["bounds"] = (self.lower_bound, self.upper_bound)
        return settings


@dataclass(frozen=True, kw_only=True)
class Classic:
    """Settings of `ClassicELM`.

    Parameters
    ----------
    activation
        sigmoid (the default), gaussian, triangular, hard-limit, sine, tanh, relu or multiquadric.
    init
        How weights are drawn; activation-aware by default.
    max_slope
        The steepest neuron for activation-aware; the one slope for evenly-spaced.
    q
        For activation-aware: above 0.5, a sigmoid may bend outside the data.
    alpha
        The ridge penalty; 0 by default. From several, leave-one-out error chooses.
    variance
        The variance estimator; pooled-heteroskedastic by default.
    jackknife
        Use the jackknife's noise matrix, in heteroskedastic, S1, S2 and S3.
    variance_tol
        Relative error allowed in a standard deviation; 0.001 by default, and 0 is exact.
    rcond
        Without ridge, drop singular values under this share of the largest.
    """

    activation: tuple[str, ...] | None = None
    init: Literal["activation-aware", "uniform", "normal", "evenly-spaced"] | None = None
    max_slope: float | None = None
    q: float | None = None
    alpha: tuple[str, ...] | None = None
    variance: Variance | None = None
    jackknife: bool | None = None
    variance_tol: float | None = None
    rcond: float | None = None

    def settings(self) -> dict[str, Any]:
        settings = vars(self) | {"init": self._initialiser(), "max_slope": None, "q": None}
        settings["activation"] = _one_or_list(options.split_commas(self.activation or ()))
        settings["alpha"] = _one_or_list(options.numbers("--alpha", self.alpha or ()))
        return _given(**settings)

    def _initialiser(self) -> Any:
        from elmvar import init

        if self.init in (None, "activation-aware"):
            return init.ActivationAware(**_given(max_slope=self.max_slope, q=self.q))
        if self.q is not None:
            raise ValueError(f"--q does not apply to --init {self.init}.")
        if self.init == "evenly-spaced":
            return init.EvenlySpaced(self.max_slope)
        if self.max_slope is not None:
            raise ValueError(f"--max-slope does not apply to --init {self.init}.")
        return init.Uniform() if self.init == "uniform" else init.Normal()


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The part that each column plays.

    Parameters
    ----------
    target
        The column to predict. Repeat it for several. A cell such as <2 or >100 is a limit.
    ignore
        A column not to learn from. Repeat these flags, or list columns with commas.
    categorical
        A column whose numbers are class codes.
    keep
        A column to learn from, although it looks like an ID.
    group
        The column that marks related rows, such as a site. Intervals then hold for a new one.
    weight
        The column that says how many rows each row stands for.
    coordinates
        The two or three columns that place a row, such as x,y. The model is then for new places.
    time
        The column of dates or numbers that orders the rows. The model is then for later times.
        A date may come in parts, such as Year,Month,Day.
    series
        The column or columns that tell series apart. Each is forecast from its own past.
    horizon
        How many steps ahead the forecasts are tuned and calibrated for.
    past_only
        An input that is known only up to a forecast's origin, such as the weather.
    target_std
        The column of each row's known measurement error, as a standard deviation.
    case_sensitive
        Keep apart categories that differ only in letter case.
    """

    target: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="COLUMN")]
    ignore: options.Columns = ()
    categorical: options.Columns = ()
    keep: options.Columns = ()
    group: options.Columns = ()
    weight: options.Columns = ()
    coordinates: options.Columns = ()
    time: options.Columns = ()
    series: options.Columns = ()
    horizon: Annotated[int | None, Parameter(group=options.COLUMNS, metavar="STEPS")] = None
    past_only: options.Columns = ()
    target_std: options.Columns = ()
    case_sensitive: Annotated[bool, Parameter(group=options.COLUMNS)] = False


def _named(flags: Columns | ModelSettings | Classic, names: str = "") -> list[str]:
    """Those flags that were given, of the ``names`` with spaces between them, or else of all."""
    values = {name: getattr(flags, name) for name in names.split() or vars(flags)}
    given = ["no_" * (v is False) + name for name, v in values.items() if v not in (None, ())]
    return options.given_flags(**dict.fromkeys(given, True))


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values or None


ColumnFlags = Annotated[Columns, Parameter(name="*")]
ModelFlags = Annotated[ModelSettings, Parameter(name="*", group=options.MODEL)]
USUAL_MODEL, _USUAL_CLASSIC = ModelSettings(), Classic()
_OF_REGRESSOR = "noise target_transform lower_bound upper_bound robust increasing decreasing"


def fit(
    data: options.DataPath,
    /,
    *,
    columns: ColumnFlags,
    output: options.OutputPath,
    classify: options.Switch = False,
    held_out: Annotated[Path | None, Parameter(group=MAIN, metavar="FILE")] = None,
    report: Annotated[Path | None, Parameter(group=MAIN, metavar="FILE")] = None,
    chosen: ModelFlags = USUAL_MODEL,
    classic: Annotated[bool, Parameter(group=options.CLASSIC)] = False,
    papers: Annotated[Classic, Parameter(name="*", group=options.CLASSIC)] = _USUAL_CLASSIC,
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
    scheduler: Annotated[str | None, Parameter(group=options.SPEED, metavar="ADDRESS")] = None,
) -> None:
    """Learn to predict a column from the others.

    For example:
      elmvar fit plots.csv --target yield -o plots.elm
      elmvar fit soil.xlsx --target zinc --group site -o zinc.elm
      elmvar fit soil.csv --target zinc --coordinates x,y -o zinc.elm
      elmvar fit soil.gpkg --target zinc --raster height=dem.tif -o zinc.elm
      elmvar fit station.csv --target flow --time date -o flow.elm
      elmvar fit plots.csv --target soil --classify -o soil.elm
      elmvar fit plots.csv --target yield --classic --neurons 50 -o classic.elm

    Parameters
    ----------
    output
        The model file to write. It may hold training rows, so it gets no more readers than DATA.
    classify
        The target names classes: predict their probabilities.
    held_out
        Also write this table: training rows, each with a prediction made without it.
    report
        Also write this web page, with a verdict and charts from those held-out predictions.
    classic
        Use the estimator of the two papers: numbers only, and nothing tuned.
    scheduler
        A Dask scheduler, such as tcp://host:8786, whose workers make the passes over the rows.
    """
    from elmvar.io.writing import check_model_output, check_output, output_format

    regression_only = _named(chosen, _OF_REGRESSOR) + _named(columns, "target_std time")
    regression_only += options.given_flags(held_out=held_out, report=report)
    if classic:
        unusable = _named(columns, "group weight categorical coordinates")
        unusable += options.given_flags(classify=classify) + _named(chosen, "effort lonlat rows")
        options.refuse_flags(regression_only + unusable, "with --classic")
    else:
        options.refuse_flags(_named(papers), "without --classic")
    if classify:
        options.refuse_flags(regression_only + _named(chosen, "members neurons"), "with --classify")
    settings = chosen.settings() | hardware.settings() | (papers.settings() if classic else {})
    check_model_output(output, data, "fit")
    options.check_report(report, data)
    if held_out is not None:
        output_format(held_out)
        check_output(held_out, [data])
    for flag, path in (("--held-out", held_out), ("--report", report)):
        if path is not None and path.resolve() == output.resolve():
            raise ValueError(f"{flag} and --output name the same file.")

    name = "ClassicELM" if classic else "ELMClassifier" if classify else "ELMRegressor"
    with (
        _cluster(scheduler) as cluster_width,
        open_training(data, columns, reading, name, settings) as (model, rows, crs),
    ):
        plan = rows.plan
        learn(model.fit, rows, cluster_width)
        # The reader has put times on one clock. Later frames in Python must be put on it too.
        zones = tuple(reading.zone for reading in plan.inputs.values())
        axes = tuple(map([*plan.inputs].index, plan.roles.coordinates[:2]))
        model._layout = replace(model._layout, zones=zones, axes=axes, crs=crs)
        model._notes = rows.notes().to_json()
        console.say("", *describe_fit(model.summary_, crs), "")
        save_model(model, output, *rows.table.files)
        if held_out is not None:
            _write_held_out(model, rows, held_out)
        if report is not None:
            from elmvar.evaluation.result import evaluate_held_out

            sampled = rows.all_at_once(model.held_out_.positions)
            evaluation = evaluate_held_out(model, sampled, options.USUAL_LEVEL)
            evaluation._named(output.name, rows.table.name)._save(report, rows.table.files)
            console.say(f"Wrote {report}")


@contextmanager
def open_training(
    data: Path, columns: Columns, reading: ReadOptions, name: str, settings: dict[str, Any]
) -> Iterator[tuple[Any, "TrainingTable", str | None]]:
    """The estimator of that ``name``, with the table's rows and their coordinate system."""
    from elmvar.data.points import in_degrees
    from elmvar.io.columns.planning import Roles, plan_reading
    from elmvar.io.columns.training import TrainingTable
    from elmvar.io.table.opening import open_table
    from elmvar.mapping.points import training_points

    roles = Roles(**{role.name: getattr(columns, role.name) for role in fields(Roles)})
    classic, classify = name == "ClassicELM", name == "ELMClassifier"
    if not roles.time:
        options.refuse_flags(_named(columns, "series horizon past_only"), "without --time")
    with open_table(data, reading, roles.named()) as table:
        table, roles = training_points(table, roles, reading)
        if settings.get("lonlat") and not roles.coordinates:
            options.refuse_flags(["--lonlat"], "without --coordinates")
        plan = plan_reading(table, roles, reading, columns.case_sensitive, classify)
        rows = TrainingTable(table, replace(plan, numbers_only=classic))
        console.say(*describe_table(rows))
        console.notes([*table.remarks, *plan.remarks])
        crs = table.geometry.crs if table.geometry and plan.roles.coordinates else None
        if plan.roles.coordinates and not classic:
            settings["coordinates"] = plan.roles.coordinates
            if in_degrees(crs) and settings.get("noise") != "none":
                settings["lonlat"] = True
        if plan.roles.time:
            settings["time"] = plan.roles.time if plan.roles.time[1:] else plan.roles.time[0]
            series, past_only = plan.roles.series or None, plan.roles.past_only or None
            settings |= _given(series=series, horizon=columns.horizon, past_only=past_only)
        yield getattr(elmvar, name)(**settings), rows, crs


def learn(method: Any, rows: "TrainingTable", cluster_width: int | None = None) -> None:
    """Give the rows to an estimator's ``fit`` or its like: all at once, or else in pieces."""
    from elmvar.data.sources import Batches

    with console.rewording(method.__self__, rows.with_lines):
        if cluster_width or rows.n_rows * len(rows.plan.inputs) > IN_MEMORY_CELLS:
            # This process reads the file and sends its pieces out, so workers need not see it.
            method(Batches(rows.batches, cluster_width or 0))
        else:
            batch = rows.all_at_once()
            extras = {"sample_weight": batch.weight, "groups": batch.groups}
            extras |= {"y_std": batch.y_std, "censored": batch.censored}
            method(batch.X, batch.y, **{name: v for name, v in extras.items() if v is not None})


def _write_held_out(model: Any, rows: "TrainingTable", path: Path) -> None:
    import polars as pl

    from elmvar.cli.results import Request
    from elmvar.io.writing import write_beside

    (positions, prediction), table = model.held_out_, rows.table
    added = Request(options.USUAL_LEVEL).columns(prediction, model.target_names_, table.columns)
    pair = pl.concat(rows.cells_at(positions)), added
    write_beside(replace(table, n_rows=len(positions)), [pair], path, rows.plan.decimal_comma)
    console.say(f"Wrote {count(len(positions), 'row')} with held-out predictions to {path}")


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[int | None]:
    """Connect before a large file is read, and yield how many pieces may be out at once."""
    if scheduler is None:
        yield None
        return
    try:
        client = require("distributed", "dask").Client(scheduler, timeout=SCHEDULER_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at {scheduler}. Check --scheduler.") from error
    with client:
        if not (threads := sum(client.nthreads().values())):
            raise OSError(f"The scheduler at {scheduler} has no workers. Start some first.")
        yield 2 * threads
