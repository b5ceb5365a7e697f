"""`elmvar map`: predictions and their uncertainty on a raster."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from elmvar.checks import require
from elmvar.cli import console, options
from elmvar.cli.options import MAIN
from elmvar.io.names import MOST_LISTED, count
from elmvar.runtime.atomic import replacing
from elmvar.runtime.progress import report

if TYPE_CHECKING:
    from elmvar.cli.results import Request
    from elmvar.io.raster.grid import Grid
    from elmvar.io.raster.reading import Band, Cells, MapInputs
    from elmvar.io.raster.writing import MapWindow
    from elmvar.plot.maps import Surface
    from elmvar.runtime.backend import Array


_MOST_PICTURED = 6  # targets: more rows of maps are too small to read
_NEARLY_ALL = 0.9  # so large a share of extrapolated cells suggests wrong units, not a wide map


def map_(
    model: options.ModelPath,
    /,
    *inputs: Annotated[str, Parameter(metavar="NAME=FILE.tif|VALUE")],
    output: options.OutputPath,
    x: Annotated[str | None, Parameter(name="--x", group=MAIN, metavar="COLUMN")] = None,
    y: Annotated[str | None, Parameter(name="--y", group=MAIN, metavar="COLUMN")] = None,
    png: Annotated[Path | None, Parameter(group=MAIN)] = None,
    level: options.Level = options.USUAL_LEVEL,
    kind: options.KindFlag = "prediction",
    quantile: options.Quantiles = (),
    above: options.Thresholds = (),
    variance_parts: options.Switch = False,
    missing: Annotated[
        tuple[str, ...], Parameter(group=MAIN, metavar="CODE", allow_leading_hyphen=True)
    ] = (),
    extent: Annotated[
        tuple[float, float, float, float] | None,
        Parameter(group=options.GRID, metavar="XMIN YMIN XMAX YMAX"),
    ] = None,
    resolution: Annotated[float | None, Parameter(group=options.GRID, metavar="SIZE")] = None,
    crs: Annotated[str | None, Parameter(group=options.GRID, metavar="CODE")] = None,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """Make a GeoTIFF map of predictions and their uncertainty.

    Its bands are predict's columns: prediction, lower, upper, model_std, noise_std
    and extrapolating; or for classes, the class's code and the probabilities.

    For example:
      elmvar map zinc.elm dist=dist.tif soil=soil.tif -o zinc.tif --png zinc.png
      elmvar map rain.elm date=2024-06-01 --extent 6 45 11 48 -o rain.tif

    Parameters
    ----------
    inputs
        For each of the model's inputs, a GeoTIFF, or one value for the whole map. NAME=FILE.tif:2
        takes band 2. The model's coordinates need neither.
    output
        The .tif file to write.
    x
        The model's input that takes the x of each cell's centre, if it has no --coordinates.
    y
        Likewise for y.
    png
        Also draw the prediction and its uncertainty side by side, in this .png file.
    kind
        prediction (the default) is about a new observation; confidence, about the true average.
    quantile
        Add a band with this quantile, such as 0.5. Repeat it for several.
    above
        Add a band with the probability of a value above this one. Repeat it for several.
    variance_parts
        Add the sampling, weight, bias and noise variances.
    missing
        A value that marks no data in the rasters, such as -9999. Repeat it for several.
    extent
        The map's outer edges, in the units of the model's coordinates or of --crs. By default,
        the box round the training sites.
    resolution
        The side of a cell, in the same units. By default the map is 200 to 500 cells across.
    crs
        The coordinate system, such as EPSG:28992.
    """
    from elmvar.cli.results import Request
    from elmvar.io.raster.reading import assign_inputs, open_bands, read_cells
    from elmvar.io.raster.writing import write_geotiff
    from elmvar.io.writing import check_output

    request = Request.of(level, kind, quantile, above, variance_parts)
    options.check_suffix(output, "The map is a GeoTIFF", "map", ".tif", ".tiff")
    require("rasterio", "raster")
    if png is not None:
        options.check_suffix(png, "The picture is a PNG", "map", ".png")
        require("matplotlib", "raster")
    fitted, columns = options.load_model(model, hardware)
    columns = replace(columns, missing=(*columns.missing, *missing))
    given = assign_inputs(fitted, columns, inputs, x, y)
    for path in (output, png):
        check_output(path, [model, *(source.path for source in given.rasters.values())])

    with open_bands(given.rasters) as bands:
        if not (bands or extent or x or y or (crs and given.lonlat)):
            extent = fitted.summary_.get("extent")  # of the sites, if the model has coordinates
        grid = _choose_grid(given, bands, extent, resolution, crs)
        job = MapJob(fitted, request, grid, given.constants, pictured=png is not None)
        patches = job.predicted(read_cells(columns, grid, given, bands))
        write_geotiff(output, grid, patches, job.tags())
    job.summarise(output)
    if png is not None:
        job.draw(png)
        console.say(f"Wrote {png}")


def _choose_grid(
    inputs: "MapInputs", bands: dict[str, "Band"], extent: Any, resolution: Any, crs: Any
) -> "Grid":
    from elmvar.io.raster.grid import LONLAT, Grid

    if (first := next(iter(bands.values()), None)) is None:
        if extent is None:
            raise ValueError(
                "With no raster, the map needs a grid. Give --extent XMIN YMIN XMAX YMAX, and "
                "--resolution and --crs if you like."
            )
        if not inputs.axes:
            raise ValueError("Every input is a constant, so all the cells would be the same.")
        return Grid.covering(extent, resolution, crs or (LONLAT if inputs.lonlat else None))
    if any(flag is not None for flag in (extent, resolution, crs)):
        raise ValueError(
            "The map takes its grid from the rasters. Leave out --extent, --resolution and --crs."
        )
    if inputs.axes and first.grid.transform.is_identity:
        raise ValueError(f"{first.file} is not georeferenced, so it gives no coordinates.")
    return first.grid


class MapJob:
    """Predicts window after window, and keeps what the final message and the picture need."""

    def __init__(
        self,
        model: Any,
        request: "Request",
        grid: "Grid",
        constants: dict[str, Any],
        pictured: bool,
    ) -> None:
        from elmvar.cli.results import class_codes, request_for
        from elmvar.io.raster.writing import Overview

        self._model, self._request, self._grid = (
            model,
            request_for(request, model, coded=True),
            grid,
        )
        self._constants = ", ".join(f"{name} = {_shown(one[0])}" for name, one in constants.items())
        self._classes = class_codes(model) if options.is_classifier(model) else {}
        self._kind = request.kind
        self._targets: list[str] = model.target_names_
        self._pictured = self._targets[: _MOST_PICTURED * pictured]
        self._overview = Overview(grid)
        self._n_valid = self._n_extrapolating = 0
        self._on_codes: list[str] = []

    def tags(self) -> dict[str, str]:
        """What the file says of itself."""
        tags = {"level": f"{self._request.level:g}", "constants": self._constants}
        classes = {f"class_{code}": name for code, name in self._classes.items()}
        return tags | (classes or {"kind": self._kind})

    def predicted(self, windows: Iterator["Cells"]) -> Iterator["MapWindow"]:
        """The windows that have any data."""
        from elmvar.io.columns.column_types import remarks_on_codes
        from elmvar.io.raster.writing import MapWindow

        done = 0
        report("Mapping", done, self._grid.n_cells)  # the first window can take a while
        for cells in windows:
            if cells.valid.any():
                columns, n_flagged = self._request.answer(self._model, cells.X)
                self._n_valid += columns.height
                self._n_extrapolating += n_flagged
                if n_flagged and not self._on_codes:
                    self._on_codes += remarks_on_codes(cells.inputs)
                patch = MapWindow.of(cells, columns)
                shown = len(patch.names) // len(self._targets) * len(self._pictured)
                self._overview.keep(patch.window, patch.bands[:shown])
                yield patch
            report("Mapping", done := done + cells.valid.size, self._grid.n_cells)

    def summarise(self, output: Path) -> None:
        grid, remarks = self._grid, [*self._on_codes]
        size = f"{grid.width:,} × {grid.height:,} cells"
        console.say(f"Wrote {size} to {output}, with {self._request.describe()}s.")
        if self._constants:
            remarks.append(f"Everywhere, {self._constants}.")
        if coded := [
            f"{code} is {name}" for code, name in self._classes.items() if name != str(code)
        ]:
            more = ", and so on, as its tags say" if len(coded) > MOST_LISTED else ""
            remarks.append(f"In the first band, {', '.join(coded[:MOST_LISTED])}{more}.")
        if empty := grid.n_cells - self._n_valid:
            remarks.append(f"Left {count(empty, 'cell')} empty, where an input has no data.")
        if not grid.crs:
            remarks.append("The map has no coordinate system, as none was given.")
        if self._n_extrapolating:
            marked = f"Marked {count(self._n_extrapolating, 'cell')} as extrapolating"
            remarks.append(f"{marked}: unlike the training rows.")
        if self._n_extrapolating > _NEARLY_ALL * self._n_valid:
            remarks.append(
                "That is nearly all of them. Check that the coordinates, units, categories and "
                "dates are like those of the training table."
            )
        console.notes(remarks)

    def draw(self, png: Path) -> None:
        from elmvar.plot.maps import latitude_stretch, side_by_side

        bands = self._overview.bands
        by_target = bands.reshape(len(self._pictured), -1, *bands.shape[1:])
        surfaces = list(map(self._surface, self._pictured, by_target))
        corners, crs, aspect = self._overview.corners(), self._grid.crs, 1.0
        if crs and crs.is_geographic:
            aspect = latitude_stretch(corners[1])
        caption = [f"Everywhere, {self._constants}."] if self._constants else []
        caption += [f"Coordinates in EPSG:{code}."] if crs and (code := crs.to_epsg()) else []
        figure = side_by_side(surfaces, corners, " ".join(caption), aspect)
        with replacing(png) as draft:
            figure.savefig(draft, format="png", bbox_inches="tight")
        if len(surfaces) < len(self._targets):
            console.notes([f"The picture shows the first {len(surfaces)} targets."])

    def _surface(self, name: str, bands: "Array") -> "Surface":
        from elmvar.plot.maps import Surface

        if self._classes:
            code, probability, _, extrapolating, *_ = bands
            uncertainty = "the chance of another class"
            return Surface(name, code, 1 - probability, uncertainty, extrapolating, self._classes)
        prediction, lower, upper, _, _, extrapolating, *_ = bands
        uncertainty = f"half the {self._request.describe()}"
        return Surface(name, prediction, (upper - lower) / 2, uncertainty, extrapolating)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
