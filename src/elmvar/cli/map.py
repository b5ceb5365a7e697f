"""`elmvar map`: predictions and their uncertainty on a raster."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from elmvar.cli import console
from elmvar.cli.models import load_model
from elmvar.cli.options import MAIN, USUAL_HARDWARE, HardwareFlags, Level, ModelPath
from elmvar.cli.request import Kind, Quantiles, Request, Thresholds
from elmvar.io.names import count, find_name, listing, quote, require_name
from elmvar.progress import report

if TYPE_CHECKING:
    from elmvar.io.matching import ModelColumns
    from elmvar.io.raster.grid import Grid
    from elmvar.io.raster.reading import BandSource, Cells
    from elmvar.io.raster.writing import Patch

_GRID = Group("A grid of your own, when the only inputs are coordinates", sort_key=2)
_MOST_PICTURED = 6  # targets: more rows of maps are too small to read
_NEARLY_ALL = 0.9  # so large a share of extrapolated cells suggests wrong units, not a wide map
_LEAST_COSINE = 0.1  # of the latitude, so that a polar map is not stretched into a line
_DOTS_PER_INCH = 110  # a panel then has about as many pixels as the overview has cells


def map_(
    model: ModelPath,
    /,
    *rasters: Annotated[str, Parameter(metavar="NAME=FILE.tif")],
    output: Annotated[Path, Parameter(alias="-o", group=MAIN)],
    x: Annotated[str | None, Parameter(name="--x", group=MAIN, metavar="COLUMN")] = None,
    y: Annotated[str | None, Parameter(name="--y", group=MAIN, metavar="COLUMN")] = None,
    png: Annotated[Path | None, Parameter(group=MAIN)] = None,
    level: Level = 0.9,
    kind: Annotated[Kind, Parameter(group=MAIN)] = "prediction",
    quantile: Quantiles = (),
    above: Thresholds = (),
    variance_parts: Annotated[bool, Parameter(group=MAIN)] = False,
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
      elmvar map zinc.elm dist=dist.tif soil=soil.tif --x x --y y -o zinc.tif
      elmvar map zinc.elm dist=dist.tif --x x --y y -o zinc.tif --png zinc.png

    Parameters
    ----------
    rasters
        One GeoTIFF for each of the model's inputs. NAME=FILE.tif:2 takes band 2.
    output
        The .tif file to write.
    x
        The model's input that takes the x of each cell's centre.
    y
        The model's input that takes the y of each cell's centre.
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
    extent
        The map's outer edges, in the units of the model's coordinates.
    resolution
        The side of a cell, in the same units.
    crs
        The coordinate system, such as EPSG:28992.
    """
    from elmvar.extras import require
    from elmvar.io.raster.grid import Grid
    from elmvar.io.raster.reading import open_bands, read_cells
    from elmvar.io.raster.writing import write_geotiff
    from elmvar.io.writing import check_output

    request = Request.of(level, kind, quantile, above, variance_parts)
    _check_grid_flags(bool(rasters), extent, resolution, crs)
    _check_suffix(output, "The map is a GeoTIFF", ".tif", ".tiff")
    require("rasterio", "raster")
    if png is not None:
        _check_suffix(png, "The picture is a PNG", ".png")
        require("matplotlib", "raster")
    fitted, columns = load_model(model, hardware)
    sources, axes = _assign_inputs(columns, rasters, x, y)
    for path in (output, png):
        check_output(path, [model, *(source.path for source in sources.values())])

    with open_bands(sources) as bands:
        if extent is not None and resolution is not None:
            grid = Grid.covering(extent, resolution, crs)
        else:
            first = next(iter(bands.values()))
            grid = first.grid
            if axes and grid.transform.is_identity:
                raise ValueError(f"{first.file} is not georeferenced, so it gives no --x or --y.")
        job = _Job(fitted, request, grid, pictured=png is not None)
        patches = job.predicted(read_cells(columns, grid, bands, axes))
        write_geotiff(output, grid, patches, {"level": f"{level:g}", "kind": kind})
    job.tell(output)
    if png is not None:
        job.draw(png)
        console.say(f"Wrote {png}")


def _check_suffix(path: Path, what: str, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{what}. Call it {path.stem or 'map'}{suffixes[0]}.")


def _check_grid_flags(has_rasters: bool, extent: Any, resolution: Any, crs: Any) -> None:
    if has_rasters and any(flag is not None for flag in (extent, resolution, crs)):
        raise ValueError(
            "The map takes its grid from the rasters. Leave out --extent, --resolution and --crs."
        )
    if not has_rasters and (extent is None or resolution is None):
        raise ValueError(
            "Give NAME=FILE.tif for each of the model's inputs. If they are only coordinates, "
            "give --x, --y, --extent, --resolution and --crs."
        )


def _assign_inputs(
    columns: "ModelColumns", rasters: Sequence[str], x: str | None, y: str | None
) -> tuple[dict[str, "BandSource"], dict[str, int]]:
    """For each of the model's inputs, its raster or its axis."""
    from elmvar.io.raster.reading import BandSource

    names = list(columns.inputs)
    if dates := [name for name in names if columns.inputs[name].kind == "date"]:
        raise ValueError(
            f"The model takes dates in {listing(dates)}, which a raster cannot hold. Fit with "
            "them as numbers, or give elmvar predict a table of the cells."
        )
    given: list[tuple[str, BandSource | int]] = [
        (name, axis) for axis, name in enumerate((x, y)) if name is not None
    ]
    for text in rasters:
        cuts = [at for at, letter in enumerate(text) if letter == "="]
        if not cuts or cuts[-1] == len(text) - 1:
            raise ValueError(
                f"Give each raster as NAME=FILE.tif, not {quote(text)}. "
                f"The model's inputs are {listing(names)}."
            )
        cut = next((at for at in cuts if find_name(text[:at], names)), cuts[0])
        given.append((text[:cut], BandSource.parse(text[cut + 1 :])))
    sources, axes = {}, {}
    for typed, origin in given:
        name = require_name(typed, names, "The model", "input")
        if name in sources or name in axes:
            raise ValueError(f"The input {quote(name)} is given twice.")
        if isinstance(origin, BandSource):
            sources[name] = origin
        elif columns.inputs[name].kind != "number":
            raise ValueError(f"{quote(name)} is not a number in the model, so not a coordinate.")
        else:
            axes[name] = origin
    if absent := [name for name in names if name not in sources and name not in axes]:
        raise ValueError(
            f"The model also needs {listing(absent)}. Give NAME=FILE.tif for each, or name "
            "coordinates with --x and --y."
        )
    return sources, axes


class _Job:
    """Predicts window after window, and keeps what the closing words and the picture need."""

    def __init__(self, model: Any, request: Request, grid: "Grid", pictured: bool) -> None:
        from elmvar.io.raster.overview import Overview

        self._model, self._request, self._grid = model, request, grid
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
                found = self._model.predict_distribution(cells.X)
                self._n_valid += len(found.extrapolating)
                self._n_extrapolating += int(found.extrapolating.sum())
                patch = Patch.of(cells, self._request.columns(found, self._targets, []))
                shown = len(patch.names) // len(self._targets) * len(self._pictured)
                self._overview.keep(patch.window, patch.bands[:shown])
                yield patch
            report("Mapping", done := done + cells.valid.size, self._grid.n_cells)

    def tell(self, output: Path) -> None:
        grid, remarks = self._grid, []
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
                "That is nearly all of them. Check that the coordinates, units and class codes "
                "are those of the training table."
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
        figure = side_by_side(surfaces, corners, self._request.describe(), caption, aspect)
        with replacing(png) as draft:
            figure.savefig(draft, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight")
        if len(surfaces) < len(self._targets):
            console.notes([f"The picture shows the first {len(surfaces)} targets."])
