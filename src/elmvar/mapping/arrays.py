"""Predictions over an xarray `Dataset`, and the index of how unlike the training rows a cell is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from elmvar.checks import require
from elmvar.data.points import LONLAT, XY, convert, system
from elmvar.io.columns.matching import ModelColumns
from elmvar.io.names import find_name, listing
from elmvar.mapping.cells import typed_cells
from elmvar.mapping.grid import TILE
from elmvar.models.forecaster import Forecaster
from elmvar.models.informed import InformedModel
from elmvar.prediction import Kind
from elmvar.runtime.backend import Array, to_host
from elmvar.spacetime.field import Field

_DEGREES = (("lon", "lat"), ("longitude", "latitude"))
_MAPPING_KEYS = ("crs_wkt", "grid_mapping_name")


def predict_grid(model: Any, dataset: Any, level: float = 0.9, kind: Kind = "prediction") -> Any:
    """Predict at every cell of an xarray ``Dataset``. It needs the ``raster`` extra.

    Parameters
    ----------
    model : estimator
        A fitted model.
    dataset : xarray.Dataset
        A variable or a coordinate for each input, which are broadcast together. The model's
        coordinates may also be called x and y, or lon and lat, and its date may be called time.
        They are converted if the dataset has a CF grid mapping, or longitudes and latitudes.
    level : float
        The share that the intervals should hold.
    kind : {"prediction", "confidence"}
        Intervals for a new observation, or for the true value.

    Returns
    -------
    xarray.Dataset
        ``prediction``, ``lower``, ``upper``, ``model_std``, ``noise_std`` and ``extrapolating``,
        each with its target's name first if there are several. A classifier gives ``p_CLASS``
        and ``extrapolating``. A cell is NaN where any input is.

    Examples
    --------
    >>> import numpy as np, pandas as pd, xarray as xr
    >>> from elmvar import ClassicELM
    >>> sites = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["x", "y"])
    >>> model = ClassicELM(3, 8, random_state=0).fit(sites, sites["x"] + sites["y"])
    >>> grid = xr.Dataset(coords={"x": [0.2, 0.4, 0.6], "y": [0.5, 0.7]})
    >>> predict_grid(model, grid)["prediction"].sel(y=0.5).round(1).values
    array([0.7, 0.9, 1.1])
    """
    xarray = require("xarray", "raster")
    if not isinstance(dataset, xarray.Dataset):
        raise TypeError(f"dataset must be an xarray Dataset, not {type(dataset).__name__}.")
    model._require_fitted()
    columns = ModelColumns.of(model)
    described = (n for n, v in dataset.variables.items() if {*_MAPPING_KEYS} & {*v.attrs})
    mapping = next(described, None)
    inputs = _inputs(columns, dataset, mapping)
    # Times come first, and then the dimensions in the order of the largest input.
    order = sorted(inputs.values(), key=lambda array: (array.dtype.kind != "M", -array.ndim))
    like = xarray.broadcast(*order)[0]
    values = {n: a.broadcast_like(like).transpose(*like.dims).to_numpy() for n, a in inputs.items()}
    results: dict[str, Array] = {}
    for start in range(0, like.size, TILE**2):
        block = slice(start, start + TILE**2)
        frame = pl.DataFrame(
            typed_cells(_series(name, values[name].flat[block]), reading, "The dataset")
            for name, reading in columns.inputs.items()
        )
        valid = frame.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
        if valid.any():
            for name, band in _bands(model, columns.for_model(frame.filter(valid)), level, kind):
                if name not in results:
                    results[name] = np.full(like.size, np.nan)
                results[name][block][valid] = band
    if not results:
        raise ValueError("No cell of the dataset has every input.")
    attributes = {"grid_mapping": mapping} if mapping else {}
    variables = {n: (like.dims, a.reshape(like.shape), attributes) for n, a in results.items()}
    coords = {n: c for n, c in dataset.coords.items() if {*c.dims} <= {*like.dims}}
    coords |= {mapping: dataset[mapping]} if mapping else {}
    return xarray.Dataset(variables, coords, {"level": level, "kind": kind})


def _inputs(columns: ModelColumns, dataset: Any, mapping: str | None) -> dict[str, Any]:
    """Each input's array, with the coordinates in the model's system."""
    xarray, names, inputs = require("xarray", "raster"), [*map(str, dataset.variables)], {}
    pairs = [columns.axes, XY, *([("rlon", "rlat"), *_DEGREES] if columns.crs else [])]
    if columns.axes and (pair := next((p for p in pairs if {*p} <= {*names}), None)):
        crs = LONLAT if pair in _DEGREES else None
        if mapping and not crs:
            crs = system(require("pyproj", "raster").CRS.from_cf(dataset[mapping].attrs))
        y, x = xarray.broadcast(dataset[pair[1]], dataset[pair[0]])
        xy = convert(np.array([x.to_numpy().ravel(), y.to_numpy().ravel()]), crs, columns.crs)
        for name, axis in zip(columns.axes, xy, strict=True):
            inputs[name] = x.copy(data=axis.reshape(x.shape))
    covariates = {}
    for name, reading in columns.inputs.items():
        source = find_name(name, names) or (reading.kind == "date" and find_name("time", names))
        if source and name not in inputs:
            covariates[name] = dataset[source]
    if absent := [name for name in columns.inputs if name not in covariates | inputs]:
        raise ValueError(
            f"The dataset lacks {listing(absent)}, which the model needs. It has {listing(names)}."
        )
    return covariates | inputs


def _series(name: str, values: Array) -> pl.Series:
    if values.dtype.kind == "O":  # labels, with None or NaN for no data
        return pl.Series(name, [None if v is None or v != v else str(v) for v in values], pl.String)
    wider = {"f": "f8", "M": "M8[us]"}.get(values.dtype.kind)
    return pl.Series(name, values.astype(wider) if wider else values)


def _bands(model: Any, X: Any, level: float, kind: Kind) -> Iterator[tuple[str, Array]]:
    if hasattr(model, "classes_"):
        classified = model._classify(X)
        yield from zip((f"p_{c}" for c in model.classes_), classified.probabilities.T, strict=True)
        yield "extrapolating", classified.extrapolating
        return
    answer, targets = model.predict_distribution(X), model.target_names_
    bands = dict(zip(("lower", "upper"), answer.interval(level, kind), strict=True))
    bands |= {"model_std": answer.model_std, "noise_std": answer.noise_std}
    for name, band in ({"prediction": answer.mean} | bands).items():
        for target, column in zip(targets, band.reshape(len(band), -1).T, strict=True):
            yield f"{target}_{name}" if targets[1:] else name, column
    yield "extrapolating", answer.extrapolating


def dissimilarity(model: Any, X: Any) -> Array:
    """How far each row is from the training rows, (n,), in units of the distance that is flagged.

    It is the largest of these ratios, over the targets. One is the distance to the training rows
    in the standardised inputs, over the radius of the applicability domain. The other, for a
    field, is the distance to the nearest site over the field's reach.
    """

    def index(ensemble: Any, rows: Array) -> Array:
        rows = to_host(rows)
        if isinstance(ensemble, InformedModel):
            ensemble, rows = ensemble.inner, ensemble.informants.beside(rows)
        if isinstance(ensemble, Forecaster):
            if ensemble.places is None:
                raise ValueError("--dissimilarity needs a forecast to have --coordinates.")
            ensemble, rows = ensemble.places, ensemble.panel.blanked(rows)
        squares = ensemble.domain.squared_distances(ensemble.scaling.apply(rows).inputs)
        ratios = [squares.min(axis=0).clip(0) ** 0.5 / ensemble.domain.radius]
        for term in getattr(ensemble, "residual_terms", ()):
            if isinstance(field := getattr(term, "field", term), Field):
                ratios.append(field.sites.at(field.points(rows)).distance / field.reach)
        return np.asarray(np.max(ratios, axis=0))

    return np.concatenate([np.max(block, axis=0) for block in model._map_blocks(X, index)])
