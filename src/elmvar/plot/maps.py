"""A map's prediction and uncertainty, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.checks import require
from elmvar.plot.style import GREY, SCALE_QUANTILES, literal
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_PANEL_INCHES = 4.6
_MOST_LABELS, _LABEL_CHARACTERS = 20, 24  # of classes, to fit beside a panel
_HATCH = "///"
_LEAST_COSINE = 0.1  # of the latitude, so that a polar map is not stretched into a line
_PANEL_SHAPES = (0.35, 1.4)  # height over width: flatter or taller leaves no room for labels
_FEWEST_TO_SCALE_BY = 0.05  # share of the cells; with fewer, the extrapolated ones count too


@dataclass(frozen=True)
class Surface:
    """One target on a grid: arrays of shape (rows, columns), with NaN for no data."""

    name: str
    prediction: Array
    uncertainty: Array
    measure: str  # what the uncertainty is, in words
    extrapolating: Array
    classes: Mapping[int, str] | None = None  # by their codes in ``prediction``


def side_by_side(
    surfaces: Sequence[Surface], corners: tuple[Array, Array], caption: str, aspect: float = 1.0
) -> "Figure":
    """A row of two maps for each target. ``corners`` are x and y, each (rows + 1, columns + 1)."""
    x, y = corners
    shape = float(np.clip(aspect * np.ptp(y) / np.ptp(x), *_PANEL_SHAPES))
    size = (2 * _PANEL_INCHES + 2.4, len(surfaces) * (_PANEL_INCHES * shape + 0.7) + 0.4)
    figure: Figure = require("matplotlib.figure", "raster").Figure(size, layout="compressed")
    panels = figure.subplots(len(surfaces), 2, sharex=True, sharey=True, squeeze=False)
    for surface, (left, right) in zip(surfaces, panels, strict=True):
        marked = surface.extrapolating == 1
        if surface.classes:
            _paint_classes(left, corners, surface.prediction, surface.classes)
        else:
            _paint(left, corners, surface.prediction, "viridis", marked)
        _paint(right, corners, surface.uncertainty, "YlOrRd", marked)
        titles = f"Predicted {literal(surface.name)}", f"Uncertainty: {surface.measure}"
        for ax, title in zip((left, right), titles, strict=True):
            ax.set_facecolor("#e4e4e4")
            ax.ticklabel_format(useOffset=False, style="plain")
            ax.locator_params(nbins=5)
            ax.tick_params(labelsize="small")
            _hatch(ax, corners, marked)
            ax.set_title(title, fontsize="medium")
            ax.set_aspect(aspect)
    if any((surface.extrapolating == 1).any() for surface in surfaces):
        caption = f"Hatched cells are unlike the training rows. {caption}"
    figure.supxlabel(literal(caption), fontsize="small", wrap=True)
    return figure


def latitude_stretch(latitudes: Array) -> float:
    """A degree of latitude over a degree of longitude, in length, at the mean latitude."""
    return float(1 / max(np.cos(np.radians(latitudes.mean())), _LEAST_COSINE))


def _colour_range(values: Array, extrapolating: Array) -> Array:
    """Wild cells, far from the data, would otherwise use up the whole scale."""
    for shown in (np.isfinite(values) & ~extrapolating, np.isfinite(values)):
        if shown.sum() > _FEWEST_TO_SCALE_BY * np.isfinite(values).sum():
            return np.asarray(np.quantile(values[shown], SCALE_QUANTILES))
    return np.array([0.0, 1.0])


def _paint(
    ax: "Axes", corners: tuple[Array, Array], values: Array, colours: str, extrapolating: Array
) -> None:
    low, high = _colour_range(values, extrapolating)
    mesh = ax.pcolormesh(*corners, values, cmap=colours, vmin=low, vmax=high)
    ax.figure.colorbar(mesh, ax=ax, extend="both", pad=0.03).ax.tick_params(labelsize="small")


def _paint_classes(
    ax: "Axes", corners: tuple[Array, Array], codes: Array, classes: Mapping[int, str]
) -> None:
    """One colour for each class that is on the map."""
    present = np.unique(codes[np.isfinite(codes)]).astype(int)
    places = np.where(np.isfinite(codes), np.searchsorted(present, codes), np.nan)
    matplotlib, count = require("matplotlib", "raster"), max(len(present), 1)
    distinct = matplotlib.colormaps["tab10"].colors
    colours = (
        matplotlib.colors.ListedColormap(distinct[:count])
        if count <= len(distinct)
        else matplotlib.colormaps["turbo"].resampled(count)
    )
    mesh = ax.pcolormesh(*corners, places, cmap=colours, vmin=-0.5, vmax=count - 0.5)
    labelled = range(0, len(present), -(-count // _MOST_LABELS))
    names = [literal(classes[present[place]][:_LABEL_CHARACTERS]) for place in labelled]
    ax.figure.colorbar(mesh, ax=ax, pad=0.03).set_ticks(labelled, labels=names, fontsize="small")


def _hatch(ax: "Axes", corners: tuple[Array, Array], marked: Array) -> None:
    if not marked.any():
        return
    # Each cell's value at its own four corners, so that the outline follows the cells' edges.
    x, y = (array.repeat(2, axis=0).repeat(2, axis=1)[1:-1, 1:-1] for array in corners)
    values = marked.repeat(2, axis=0).repeat(2, axis=1).astype(float)
    hatched: Any = ax.contourf(x, y, values, [0.5, 1.5], colors="none", hatches=[_HATCH])
    hatched.set(edgecolor=GREY, linewidth=0.5)
