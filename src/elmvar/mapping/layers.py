"""GeoPackage, Shapefile, GeoJSON and GeoParquet files, through geopandas."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import polars as pl

from elmvar.checks import require
from elmvar.data.points import LONLAT, in_degrees, system
from elmvar.io.names import listing, quote, require_name
from elmvar.io.table.chunks import Geometry, TableChunk
from elmvar.runtime.atomic import replacing

DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".geojson": "GeoJSON"}
# Only these are given to GDAL: other formats can make it fetch addresses.
_SIGNATURES = rb'SQLite format 3\x00|\x00\x00\x27\x0a|(\xef\xbb\xbf)?\s*\{\s*".*"Feature'
_INDEXES = (".prj", ".qpj", ".qix", ".sbn", ".sbx")  # which would misdescribe a new Shapefile


def read_layer(path: Path, name: str, layer: str | None) -> tuple[pl.DataFrame, Geometry] | None:
    """The attributes, with the shapes in a last column as WKT; or None for any other file."""
    with path.open("rb") as file:
        start = file.read(2**16)
    is_parquet = False
    with suppress(pl.exceptions.PolarsError):
        is_parquet = start.startswith(b"PAR1") and "geo" in pl.read_parquet_metadata(path)
    if not (is_parquet or re.match(_SIGNATURES, start, re.DOTALL)):
        return None
    geopandas, path = require("geopandas", "raster"), path.absolute()
    try:
        if is_parquet:
            frame = geopandas.read_parquet(path)
        else:
            frame = geopandas.read_file(path, layer=_layer(path, name, layer))
    except (RuntimeError, OSError) as error:
        raise ValueError(f"{name} is damaged or incomplete: {error}") from error
    if frame.empty:
        raise ValueError(f"The layer in {name} is empty.")
    cells = pl.from_pandas(frame.to_wkt(rounding_precision=-1))
    crs = system(frame.crs)
    if in_degrees(crs) and (abs(frame.total_bounds) > 360).any():
        crs = None  # GeoJSON that names no system is said to be in degrees, whatever it holds
    return cells, Geometry(frame.geometry.name, crs)


def _layer(path: Path, name: str, wanted: str | None) -> str:
    names = [layer for layer, shape in require("pyogrio", "raster").list_layers(path) if shape]
    if not names:
        raise ValueError(f"{name} has no layer of points or polygons.")
    if wanted is None and len(names) > 1:
        raise ValueError(f"{name} has the layers {listing(names)}. Choose one, as in {name}:NAME.")
    return require_name(wanted or names[0], names, name, "layer")


def split_layer(path: Path) -> tuple[Path, str | None]:
    """``FILE.gpkg:LAYER`` as its two parts."""
    parts = re.fullmatch(r"(?i)(.+\.gpkg):(.+)", str(path))
    return (Path(parts[1]), parts[2]) if parts and not path.exists() else (path, None)


def check_replaceable(path: Path) -> None:
    """A GeoPackage may hold a whole project."""
    pyogrio = require("pyogrio", "raster")
    with suppress(RuntimeError):
        if path.is_file() and len(layers := pyogrio.list_layers(path.absolute())) > 1:
            raise ValueError(
                f"{path} has the layers {listing(layers[:, 0])}, and all would be replaced. "
                "Choose another name."
            )


def write_layer(
    frames: Iterable[pl.DataFrame],
    path: Path,
    geometry: Geometry | None,
    sources: Sequence[Path] = (),
) -> None:
    """Write the rows with their shapes. No old file is replaced until all new ones are whole."""
    if geometry is None:
        raise ValueError(f"The rows have no places, which {path} needs. Write a .csv file.")
    geopandas, rows, suffix = require("geopandas", "raster"), pl.concat(frames), path.suffix.lower()
    attributes = rows.drop([geometry.column] if geometry.column else []).to_pandas()
    places = shapes(TableChunk(rows, pl.int_range(rows.height, eager=True) + 1, "row"), geometry)
    layer = geopandas.GeoDataFrame(attributes, geometry=places, crs=geometry.crs)
    if suffix == ".geojson" and geometry.crs:  # whose standard allows no other system
        layer = layer.to_crs(LONLAT)
    with tempfile.TemporaryDirectory(prefix="elmvar-") as folder, ExitStack() as drafts:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                if suffix in DRIVERS:
                    layer.to_file(Path(folder, path.name), DRIVERS[suffix])
                else:
                    layer.to_parquet(Path(folder, path.name))
        except RuntimeError as error:
            raise ValueError(f"Could not write {path}: {error}") from error
        for part in Path(folder).iterdir():
            draft = drafts.enter_context(replacing(path.with_name(part.name), sources))
            shutil.copyfile(part, draft)
        for stale in _INDEXES if suffix == ".shp" else ():
            if not Path(folder, path.name).with_suffix(stale).exists():
                path.with_suffix(stale).unlink(missing_ok=True)


def shapes(chunk: TableChunk, geometry: Geometry) -> Any:
    """The rows' shapes, as an array of shapely's objects, with None for a blank."""
    shapely = require("shapely", "raster")
    if geometry.read is not None:
        return shapely.points(*geometry.read(chunk))
    cells = chunk.cells[str(geometry.column)]
    spaced = cells.str.replace_all(r"\s", " ").str.strip_chars()
    texts = spaced.str.replace(r"(?i)^SRID=\d+;", "").replace("", None)
    read = shapely.from_wkt(texts.to_numpy(), on_invalid="ignore")
    if len(wrong := (texts.is_not_null() & pl.Series(shapely.is_missing(read))).arg_true()):
        row = wrong[0]
        raise ValueError(
            f"{chunk.source} {chunk.lines[row]}: {quote(cells[row])} in column "
            f"{quote(cells.name)} is no WKT. Correct it, or leave it blank."
        )
    return read
