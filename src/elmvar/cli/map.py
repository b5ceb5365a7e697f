"""`elmvar map`: predictions and their uncertainty on a raster, in a cube, or by zone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from elmvar.checks import require
from elmvar.cli import console, options
from elmvar.cli.options import GRID, MAIN
from elmvar.io.names import MOST_LISTED, count
from elmvar.runtime.atomic import replacing
from elmvar.runtime.progress import report

if TYPE_CHECKING:
    from elmvar.cli.results import Request
    from elmvar.mapping.cells import Map
    from elmvar.mapping.writing import MapWindow
    from elmvar.plot.maps import MapPanel
    from elmvar.runtime.backend import Array

Period = Literal["day", "week", "month", "quarter", "year"]

_MOST_PICTURED = 6  # targets: more rows of maps are too small to read
_NEARLY_ALL = 0.9  # so large a share of extrapolated cells suggests wrong units, not a wide map


def map_(
    model: options.ModelPath,
    /,
    *inputs: Annotated[str, Parameter(metavar="NAME=FILE.tif|VALUE")],
    output: options.OutputPath,
    raster: Annotated[tuple[str, ...], Parameter(show=False)] = (),  # as `fit` spells an input
    x: Annotated[str | None, Parameter(name="--x", group=MAIN, metavar="COLUMN")] = None,
    y: Annotated[str | None, Parameter(name="--y", group=MAIN, metavar="COLUMN")] = None,
    png: Annotated[Path | None, Parameter(group=MAIN)] = None,
    unit: Annotated[str, Parameter(group=MAIN)] = "",
    level: options.Level = options.USUAL_LEVEL,
    kind: options.KindFlag = "prediction",
    quantile: options.Quantiles = (),
    above: options.Thresholds = (),
    variance_parts: options.Switch = False,
    dissimilarity: options.Switch = False,
    missing: Annotated[
        tuple[str, ...], Parameter(group=MAIN, metavar="CODE", allow_leading_hyphen=True)
    ] = (),
    zones: Annotated[Path | None, Parameter(group=MAIN, metavar="FILE.gpkg")] = None,
    summed: Annotated[bool, Parameter(name="--sum", group=MAIN)] = False,
    period: Annotated[Period | None, Parameter(group=MAIN)] = None,
    like: Annotated[Path | None, Parameter(group=GRID, metavar="FILE.tif")] = None,
    mask: Annotated[Path | None, Parameter(group=GRID, metavar="FILE.gpkg")] = None,
    extent: Annotated[
        tuple[float, float, float, float] | None,
        Parameter(group=GRID, metavar="XMIN YMIN XMAX YMAX"),
    ] = None,
    resolution: Annotated[float | None, Parameter(group=GRID, metavar="SIZE")] = None,
    crs: Annotated[str | None, Parameter(group=GRID, metavar="CODE")] = None,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """Make a map of predictions and their uncertainty, a cube, or means by zone.

    Its bands are predict's columns: prediction, lower, upper, model_std, noise_std
    and extrapolating; or for classes, the class's code and the probabilities.

    For example:
      elmvar map zinc.elm dist=dist.tif soil=soil.tif -o zinc.tif --png zinc.png
      elmvar map rain.elm date=2024-06-01 --extent 6 45 11 48 -o rain.tif
      elmvar map rain.elm date=2024-06-01..2024-06-30 -o rain.nc
      elmvar map zinc.elm dist=dist.tif soil=soil.tif --zones farms.gpkg -o farms.csv

    Parameters
    ----------
    inputs
        For each of the model's inputs, a GeoTIFF, or one value for the whole map. NAME=FILE.tif:2
        takes band 2. The model's coordinates need neither. A date may be a range, FIRST..LAST.
    output
        The .tif or .nc file to write; or with --zones, a table or a layer.
    x
        The model's input that takes the x of each cell's centre, if it has no --coordinates.
    y
        Likewise for y.
    png
        Also draw the prediction and its uncertainty side by side, in this .png file.
    unit
        The target's unit, such as mg/kg, for the picture and the file's tags.
    kind
        prediction (the default) is about a new observation; confidence, about the true average.
    quantile
        Add a band with this quantile, such as 0.5. Repeat it for several.
    above
        Add a band with the probability of a value above this one. Repeat it for several.
    variance_parts
        Add the sampling, weight, bias and noise variances.
    dissimilarity
        Add a band of how unlike the training rows a cell is. Above 1 it is extrapolating.
    missing
        A value that marks no data in the rasters, such as -9999. Repeat it for several.
    zones
        Write a row for each of these polygons, with its mean and an interval for that.
    summed
        Give each zone's total instead: its mean times its area in square metres.
    period
        With --zones and a range of dates, write a row for each zone and period.
    like
        A raster whose grid the map takes; by default, the first input's. Others are resampled.
    mask
        Polygons outside which the map is left empty.
    extent
        The map's outer edges. By default they are those of the rasters, or else of the polygons or
        the training sites.
    resolution
        The side of a cell. With no raster, the map is 200 to 500 cells across, or a cube
        50 to 125.
    crs
        The map's coordinate system, such as EPSG:28992, and that of any file that names none.
    """
    from elmvar.cli.results import Request
    from elmvar.io.writing import check_output, table_output
    from elmvar.mapping.cells import assign_inputs, open_map
    from elmvar.mapping.writing import write_map

    request = Request.of(level, kind, quantile, above, variance_parts)
    require("rasterio", "raster")
    if zones:
        by_cell = options.given_flags(png=png, dissimilarity=dissimilarity)
        options.refuse_flags(by_cell, "with --zones")
    else:
        options.refuse_flags(options.given_flags(sum=summed, period=period), "without --zones")
        options.check_suffix(
            output, "The map is a GeoTIFF or NetCDF", "map", ".tif", ".tiff", ".nc"
        )
    if png is not None:
        options.check_suffix(png, "The picture is a PNG", "map", ".png")
        require("matplotlib", "raster")
    fitted, columns = options.load_model(model, hardware)
    columns = replace(columns, missing=(*columns.missing, *missing))
    if columns.numbers_only:
        options.refuse_flags(options.given_flags(dissimilarity=dissimilarity), "with ClassicELM")
    if columns.classify and zones:
        raise ValueError("The model predicts classes, which have no means. Leave out --zones.")
    given = assign_inputs(fitted, columns, (*inputs, *raster), x, y)
    if period and (given.times is None or not given.times.dtype.is_temporal()):
        raise ValueError("--period needs a range of dates, as in date=2024-01-01..2024-12-31.")
    if given.times is not None and not zones:
        options.check_suffix(output, "A range of times makes a NetCDF cube", "cube", ".nc")
    sources = [model, like, mask, zones, *(source.path for source in given.rasters.values())]
    destination = table_output(output, sources) if zones else None
    for path in () if zones else (output, png):
        check_output(path, sources)

    with open_map(columns, given, like, mask, zones, extent, resolution, crs) as cells:
        if zones:
            return _write_zones(fitted, cells, request, destination, summed, period)
        job = MapJob(fitted, request, cells, unit, dissimilarity)
        write_map(output, cells.grid, given.times, job.predicted(), job.tags())
    job.summarise(output)
    if png is not None:
        job.draw(output, png)
        console.say(f"Wrote {png}")


def _write_zones(
    model: Any, cells: "Map", request: "Request", output: Path | None, summed: bool, period: Any
) -> None:
    import polars as pl

    from elmvar.io.writing import Style, free_names, output_format, write_frames
    from elmvar.mapping.zones import remarks_on_cover, zone_means

    zones: Any = cells.zones
    as_columns = partial(request.columns, targets=model.target_names_, taken=zones.cells.columns)
    rows, results = zone_means(model, cells, summed, period, as_columns)
    attributes, described = zones.cells[rows["zone"]], rows.drop("zone")
    if output_format(output) not in ("layer", "parquet"):
        attributes = attributes.drop(zones.geometry.column)
    described.columns = free_names(described.columns, "map", attributes.columns, always=False)
    table = pl.DataFrame([*attributes, *described, *results])
    write_frames([table], output, Style(geometry=zones.geometry))
    if output is not None:
        what = count(table.height, "total" if summed else "mean")
        console.say(f"Wrote {what} to {output}, with {request.describe()}s.")
    console.notes([*cells.remarks(), *remarks_on_cover(rows)])


class MapJob:
    """Predicts window after window, and keeps what the final message and the picture need."""

    def __init__(
        self, model: Any, request: "Request", cells: "Map", unit: str, dissimilarity: bool
    ) -> None:
        from elmvar.cli.results import class_codes, request_for

        self._model, self._map, self._unit = model, cells, unit
        self._asked, self._request = request, request_for(request, model, coded=True)
        self._dissimilarity = dissimilarity
        constants = {name: one for name, one in cells.inputs.constants.items() if len(one) == 1}
        self._constants = ", ".join(f"{name} = {_shown(one[0])}" for name, one in constants.items())
        self._classes = class_codes(model) if options.is_classifier(model) else {}
        self._targets: list[str] = model.target_names_
        self._n_valid = self._n_extrapolating = self._n_bands = 0  # the last is for each target

    def tags(self) -> dict[str, str]:
        """What the file says of itself."""
        times = self._map.inputs.times
        tags = {
            "level": f"{self._request.level:g}",
            "kind": None if self._classes else self._asked.kind,
            "constants": self._constants,
            "unit": self._unit,
            "time_zone": None if times is None else self._map.model.inputs[times.name].zone,
            **{f"class_{code}": name for code, name in self._classes.items()},
        }
        return {name: text for name, text in tags.items() if text}

    def predicted(self) -> Iterator["MapWindow"]:
        """The windows that have any data, at each time."""
        from elmvar.mapping.arrays import dissimilarity
        from elmvar.mapping.writing import MapWindow

        grid, n_steps, done = self._map.grid, self._map.inputs.n_steps, 0
        report("Mapping", done, grid.n_cells * n_steps)  # the first window can take a while
        for cells in map(self._map.cells, grid.windows()):
            self._n_valid += cells.inputs.height
            for step, X in enumerate(self._map.at_each_time(cells.inputs)):
                if cells.valid.any():
                    columns, n_flagged = self._request.answer(self._model, X)
                    self._n_extrapolating += n_flagged
                    self._n_bands = columns.width // len(self._targets)
                    if self._dissimilarity:
                        columns = columns.with_columns(dissimilarity=dissimilarity(self._model, X))
                    yield MapWindow.of(cells, step, columns)
                report("Mapping", done := done + cells.valid.size, grid.n_cells * n_steps)

    def summarise(self, output: Path) -> None:
        grid, n_steps, remarks = self._map.grid, self._map.inputs.n_steps, [*self._map.remarks()]
        size = f"{grid.width:,} × {grid.height:,} cells" + f" at {n_steps:,} times" * (n_steps > 1)
        console.say(f"Wrote {size} to {output}, with {self._request.describe()}s.")
        if self._constants:
            remarks.append(f"Everywhere, {self._constants}.")
        if coded := [
            f"{code} is {name}" for code, name in self._classes.items() if name != str(code)
        ]:
            more = ", and so on, as its tags say" if len(coded) > MOST_LISTED else ""
            remarks.append(f"In the first band, {', '.join(coded[:MOST_LISTED])}{more}.")
        if empty := grid.n_cells - self._n_valid:
            where = "outside the mask or " * bool(self._map.mask)
            remarks.append(f"Left {count(empty, 'cell')} empty, {where}where an input has no data.")
        if self._n_extrapolating:
            marked = f"Marked {count(self._n_extrapolating, 'cell')} as extrapolating"
            remarks.append(f"{marked}: unlike the training rows.")
        if self._n_extrapolating > _NEARLY_ALL * self._n_valid * n_steps:
            remarks.append(
                "That is nearly all of them. Check that the coordinates, units, categories and "
                "dates are like those of the training table."
            )
        console.notes(remarks)

    def draw(self, output: Path, png: Path) -> None:
        from elmvar.data.points import convert
        from elmvar.mapping.writing import read_overview
        from elmvar.plot.maps import map_figure

        grid, inputs, pictured = self._map.grid, self._map.inputs, self._targets[:_MOST_PICTURED]
        bands, corners = read_overview(output, grid, len(pictured) * self._n_bands)
        by_target = bands.reshape(len(pictured), -1, *bands.shape[1:])
        panels = list(map(self._panels, pictured, by_target))
        caption = [f"Everywhere, {self._constants}."] if self._constants else []
        if inputs.n_steps > 1 and inputs.times is not None:
            caption.append(f"At the first time, {_shown(inputs.times[0])}.")
        sites = self._model._record.placement.sites if inputs.sites else None
        samples = None if sites is None else convert(sites.T, inputs.crs, grid.crs)
        names = {axis: name for name, axis in inputs.axes.items()}
        figure = map_figure(panels, corners, grid.crs, samples, names, caption)
        with replacing(png) as draft:
            figure.savefig(draft, format="png", bbox_inches="tight", dpi=200)
        if len(panels) < len(self._targets):
            console.notes([f"The picture shows the first {len(panels)} targets."])

    def _panels(self, name: str, bands: "Array") -> list["MapPanel"]:
        from elmvar.plot.maps import MapPanel

        if self._classes:
            code, probability, _, marked, *_ = bands
            return [
                MapPanel(f"Predicted {name}", "", code, marked, "viridis", self._classes),
                MapPanel(
                    "Uncertainty", "Chance of another class", 1 - probability, marked, "YlOrRd"
                ),
            ]
        prediction, lower, upper, _, _, marked, *others = bands
        unit = self._unit or self._map.model.targets[name].unit.strip("%:")  # those are converted
        label, asked = f"{name} ({unit})" if unit else name, self._asked
        chances = zip(asked.thresholds, others[len(asked.quantiles) :], strict=False)
        return [
            MapPanel(f"Predicted {name}", label, prediction, marked, "viridis"),
            MapPanel(f"Half the {asked.describe()}", label, (upper - lower) / 2, marked, "YlOrRd"),
            *(
                MapPanel(f"Chance of {name} above {limit:g} {unit}", "Probability", p, marked, None)
                for limit, p in chances
            ),
        ]


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
