"""`elmvar map`: predictions and their uncertainty on a raster."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from elmvar.cli import console
from elmvar.cli.models import load_model
from elmvar.cli.options import MAIN, USUAL_HARDWARE, HardwareFlags, Level, ModelPath
from elmvar.cli.request import Kind, Quantiles, Request, Thresholds
from elmvar.io.names import count
from elmvar.progress import report

if TYPE_CHECKING:
    from elmvar.io.raster.cells import Cells, MapInputs
    from elmvar.io.raster.grid import Grid
    from elmvar.io.raster.reading import Band
    from elmvar.io.raster.writing import Patch

_GRID = Group("A grid of your own, when there are no rasters", sort_key=2)
_MOST_PICTURED = 6  # targets: more rows of maps are too small to read
_NEARLY_ALL = 0.9  # so large a share of extrapolated cells suggests wrong units, not a wide map
_LEAST_COSINE = 0.1  # of the latitude, so that a polar map is not stretched into a line
_DOTS_PER_INCH = 110  # a panel then has about as many pixels as the overview has cells


def map_(
    model: ModelPath,
    /,
    *inputs: Annotated[str, Parameter(metavar="NAME=FILE.tif|VALUE")],
    output: Annotated[Path, Parameter(alias="-o", group=MAIN)],
    x: Annotated[str | None, Parameter(name="--x", group=MAIN, metavar="COLUMN")] = None,
    y: Annotated[str | None, Parameter(name="--y", group=MAIN, metavar="COLUMN")] = None,
    png: Annotated[Path | None, Parameter(group=MAIN)] = None,
    level: Level = 0.9,
    kind: Annotated[Kind, Parameter(group=MAIN)] = "prediction",
    quantile: Quantiles = (),
    above: Thresholds = (),
    variance_parts: Annotated[bool, Parameter(group=MAIN)] = False,
    missing: Annotated[
        tuple[str, ...], Parameter(group=MAIN, metavar="CODE", allow_leading_hyphen=True)
    ] = (),
    extent: Annotated[
        tuple[float, float, float, float] | None,
        Parameter(group=_GRID, metavar="XMIN YMIN XMAX YMAX"),
    ] = None,
    resolution: Annotated[float | None, Parameter(group=_GRID, metavar="SIZE")] = None,
    crs: Annotated[str | None, Parameter(group=_GRID, metavar="CODE")] = None,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """Make a GeoTIFF map of predictions and their uncertainty.

    Its bands are predict's columns: prediction, lower, upper, model_std, noise_std
    and extrapolating.

    For example:
      elmvar map zinc.elm dist=dist.tif soil=soil.tif -o zinc.tif --png zinc.png
      elmvar map rain.elm date=2024-06-01 --extent 6 45 11 48 --resolution 0.05 -o rain.tif

    Parameters
    ----------
    inputs
        For each of the model's inputs, a GeoTIFF, or one value for the whole map.
        NAME=FILE.tif:2 takes band 2. The model's coordinates need neither.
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
        The map's outer edges, in the units of the model's coordinates or of --crs.
    resolution
        The side of a cell, in the same units. By default the map is 200 to 500 cells across.
    crs
        The coordinate system, such as EPSG:28992.
    """
    from elmvar.cli.map_inputs import assign_inputs
    from elmvar.extras import require
    from elmvar.io.raster.cells import read_cells
    from elmvar.io.raster.reading import open_bands
    from elmvar.io.raster.writing import write_geotiff
    from elmvar.io.writing import check_output

    request = Request.of(level, kind, quantile, above, variance_parts)
    _check_suffix(output, "The map is a GeoTIFF", ".tif", ".tiff")
    require("rasterio", "raster")
    if png is not None:
        _check_suffix(png, "The picture is a PNG", ".png")
        require("matplotlib", "raster")
    fitted, columns = load_model(model, hardware)
    columns = replace(columns, missing=(*columns.missing, *missing))
    given = assign_inputs(fitted, columns, inputs, x, y)
    for path in (output, png):
        check_output(path, [model, *(source.path for source in given.rasters.values())])

    with open_bands(given.rasters) as bands:
        grid = _choose_grid(given, bands, extent, resolution, crs)
        constants = ", ".join(f"{name} = {_shown(v[0])}" for name, v in given.constants.items())
        job = _Job(fitted, request, grid, constants, pictured=png is not None)
        patches = job.predicted(read_cells(columns, grid, given, bands))
        tags = {"level": f"{level:g}", "kind": kind, "constants": constants}
        write_geotiff(output, grid, patches, tags)
    job.tell(output)
    if png is not None:
        job.draw(png)
        console.say(f"Wrote {png}")


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _check_suffix(path: Path, what: str, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{what}. Call it {path.stem or 'map'}{suffixes[0]}.")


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


class _Job:
    """Predicts window after window, and keeps what the closing words and the picture need."""

    def __init__(
        self, model: Any, request: Request, grid: "Grid", constants: str, pictured: bool
    ) -> None:
        from elmvar.io.raster.overview import Overview

        self._model, self._request, self._grid = model, request, grid
        self._constants = f"Everywhere, {constants}." if constants else ""
        self._targets: list[str] = model.target_names_
        self._pictured = self._targets[: _MOST_PICTURED * pictured]
        self._overview = Overview(grid)
        self._n_valid = self._n_extrapolating = 0

    def predicted(self, windows: Iterator["Cells"]) -> Iterator["Patch"]:
        """The windows that have any data."""
        from elmvar.io.raster.writing import Patch

        done = 0
        report("Mapping", done, self._grid.n_cells)  # the first window can take a while
        for cells in windows:
            if cells.valid.any():
                answer = self._request.answer(self._model, cells.X)
                self._n_valid += answer.columns.height
                self._n_extrapolating += answer.n_extrapolating
                patch = Patch.of(cells, answer.columns)
                shown = len(patch.names) // len(self._targets) * len(self._pictured)
                self._overview.keep(patch.window, patch.bands[:shown])
                yield patch
            report("Mapping", done := done + cells.valid.size, self._grid.n_cells)

    def tell(self, output: Path) -> None:
        grid, remarks = self._grid, [self._constants] if self._constants else []
        size = f"{grid.width:,} × {grid.height:,} cells"
        console.say(f"Wrote {size} to {output}, with {self._request.describe()}s.")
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
        import numpy as np

        from elmvar.atomic import replacing
        from elmvar.plot.maps import Surface, side_by_side

        by_target = np.split(self._overview.bands, len(self._pictured))
        surfaces = [
            Surface(name, prediction, (upper - lower) / 2, extrapolating)
            for name, (prediction, lower, upper, _, _, extrapolating, *_) in zip(
                self._pictured, by_target, strict=True
            )
        ]
        corners, crs, aspect = self._overview.corners(), self._grid.crs, 1.0
        if crs and crs.is_geographic:  # degrees of longitude shorten toward the poles
            aspect = 1 / max(np.cos(np.radians(corners[1].mean())), _LEAST_COSINE)
        caption = f"Coordinates in EPSG:{code}." if crs and (code := crs.to_epsg()) else ""
        figure = side_by_side(
            surfaces,
            corners,
            self._request.describe(),
            f"{self._constants} {caption}".strip(),
            aspect,
        )
        with replacing(png) as draft:
            figure.savefig(draft, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight")
        if len(surfaces) < len(self._targets):
            console.notes([f"The picture shows the first {len(surfaces)} targets."])
