"""`elmvar map`: predictions and their uncertainty on a raster."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from elmvar.cli import console
from elmvar.cli.models import load_model
from elmvar.cli.options import MAIN, USUAL_HARDWARE, HardwareFlags, Level, ModelPath
from elmvar.cli.request import Kind, Quantiles, Request, Thresholds

if TYPE_CHECKING:
    from elmvar.io.raster.cells import MapInputs
    from elmvar.io.raster.grid import Grid
    from elmvar.io.raster.reading import Band

_GRID = Group("A grid of your own, when there are no rasters", sort_key=2)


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
    from elmvar.cli.map_inputs import assign_inputs
    from elmvar.cli.map_job import MapJob
    from elmvar.io.raster.cells import read_cells
    from elmvar.io.raster.reading import open_bands
    from elmvar.io.raster.writing import write_geotiff
    from elmvar.io.writing import check_output
    from elmvar.runtime.extras import require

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
        if not (bands or extent or x or y or (crs and given.lonlat)):
            extent = fitted.summary_.get("extent")  # of the sites, if the model has coordinates
        grid = _choose_grid(given, bands, extent, resolution, crs)
        job = MapJob(fitted, request, grid, given.constants, pictured=png is not None)
        patches = job.predicted(read_cells(columns, grid, given, bands))
        write_geotiff(output, grid, patches, job.tags())
    job.tell(output)
    if png is not None:
        job.draw(png)
        console.say(f"Wrote {png}")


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
