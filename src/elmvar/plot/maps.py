"""Maps of a prediction, its uncertainty and its chances, with the samples and a scale bar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.checks import require
from elmvar.data.points import in_degrees, system_name, unit_of
from elmvar.mapping.grid import Grid, round_size
from elmvar.plot.style import GREY, INK, SCALE_QUANTILES, literal, point_style
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_PANEL_INCHES = 4.0
_MOST_LABELS, _LABEL_CHARACTERS = 20, 24  # of classes, to fit beside a panel
_HATCH = "///"
_LEAST_COSINE = 0.1  # of the latitude, so that a polar map is not stretched into a line
_PANEL_SHAPES = (0.35, 1.4)  # height over width: flatter or taller leaves no room for labels
_FEWEST_TO_SCALE_BY = 0.05  # share of the cells; with fewer, the extrapolated ones count too


@dataclass(frozen=True)
class MapPanel:
    """One map. Its arrays are (rows, columns), with NaN for no data."""

    title: str
    label: str  # of the colour bar
    values: Array
    extrapolating: Array
    colours: str | None  # None for a probability, whose scale runs from 0 to 1
    classes: Mapping[int, str] | None = None  # by their codes in ``values``


def map_figure(
    targets: Sequence[Sequence[MapPanel]],
    corners: tuple[Array, Array],
    crs: str | None,
    samples: Array | None,
    names: Mapping[int, str],
    caption: Sequence[str],
) -> "Figure":
    """Each target's panels. ``corners`` are x and y, each (rows + 1, columns + 1).

    Those and the ``samples`` (2, n) are in ``crs``. Without one, the axes have the ``names``.
    """
    (x, y), panels = corners, [panel for target in targets for panel in target]
    aspect = latitude_stretch(y) if in_degrees(crs) else 1.0
    shape = float(np.clip(aspect * np.ptp(y) / np.ptp(x), *_PANEL_SHAPES))
    across = 3 if len(targets[0]) % 3 == 0 else 2
    down = -(-len(panels) // across)
    size = (across * (_PANEL_INCHES + 1.4), down * (_PANEL_INCHES * shape + 0.9) + 0.4)
    figure: Figure = require("matplotlib.figure", "raster").Figure(size, layout="compressed")
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)  # type: ignore[call-arg, union-attr]
    labels = [names.get(axis, "") for axis in (0, 1)]
    if crs:
        unit = unit_of(crs)
        labels = (
            ["Longitude (°)", "Latitude (°)"] if in_degrees(crs) else [f"x ({unit})", f"y ({unit})"]
        )
    if samples is not None and in_degrees(crs):
        samples = np.array([x.min() + (samples[0] - x.min()) % 360, samples[1]])
    for index, panel in enumerate(panels):
        ax, marked = figure.add_subplot(down, across, index + 1), panel.extrapolating == 1
        if panel.classes:
            _paint_classes(ax, corners, panel.values, panel.classes)
        else:
            _paint(ax, corners, panel, marked)
        _hatch(ax, corners, marked)
        if samples is not None:
            area = point_style(samples.shape[1])["s"] / 2
            ax.scatter(samples[0], samples[1], area, INK, edgecolors="white", linewidths=area / 25)
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), aspect=aspect, facecolor="#f0f0f0")
        ax.ticklabel_format(useOffset=False, style="plain")
        ax.locator_params(nbins=5)
        ax.tick_params(labelsize="small", labelleft=index % across == 0)
        ax.set_xlabel(literal(labels[0]), fontsize="small")
        ax.set_ylabel(literal(labels[1]) * (index % across == 0), fontsize="small")
        letter = ascii_lowercase[index % len(ascii_lowercase)]
        ax.set_title(f"({letter}) {literal(panel.title)}", fontsize="medium", loc="left")
    if crs:
        _scale_bar(figure.axes[0], (x.min(), y.min(), x.max(), y.max()), crs)
    caption = [*caption, *["Dots are samples."] * (samples is not None)]
    if any((panel.extrapolating == 1).any() for panel in panels):
        caption.append("Hatched cells are unlike the training rows.")
    caption += [f"Coordinates in {system_name(crs)}."] if crs else []
    figure.supxlabel(literal(" ".join(caption)), fontsize="small", wrap=True)
    return figure


def _scale_bar(ax: "Axes", edges: tuple[float, ...], crs: str) -> None:
    """A round length on the ground, east to west at the map's centre."""
    (west, south, east, north), step = edges, (edges[2] - edges[0]) / 1000
    x, y = (west + east) / 2, (south + north) / 2
    area = Grid.box((x, y, x + step, y + step), crs).areas(*np.zeros((2, 1)))[0]
    # A square of degrees is narrower than it is high, by the stretch of the axes.
    if not (metres := (area / float(ax.get_aspect())) ** 0.5 / step):
        return
    length = round_size(metres * (east - west) / 4)
    text = f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"
    artists = require("mpl_toolkits.axes_grid1.anchored_artists", "raster")
    style = {"pad": 0.3, "borderpad": 0.4, "size_vertical": (north - south) / 120}
    bar = artists.AnchoredSizeBar(ax.transData, length / metres, text, "lower right", **style)
    bar.patch.set(alpha=0.8, linewidth=0)
    ax.add_artist(bar)


def latitude_stretch(latitudes: Array) -> float:
    """A degree of latitude over a degree of longitude, in length, at the mean latitude."""
    return float(1 / max(np.cos(np.radians(latitudes.mean())), _LEAST_COSINE))


def _colour_range(values: Array, extrapolating: Array) -> Array:
    """The low end, the median and the high end. Wild cells would use up the whole scale."""
    for shown in (np.isfinite(values) & ~extrapolating, np.isfinite(values)):
        if shown.sum() > _FEWEST_TO_SCALE_BY * np.isfinite(values).sum():
            return np.asarray(np.quantile(values[shown], sorted([*SCALE_QUANTILES, 0.5])))
    return np.array([0.0, 0.5, 1.0])


def _paint(ax: "Axes", corners: tuple[Array, Array], panel: MapPanel, marked: Array) -> None:
    """On a log scale if values span several times, and their median is then nearer the middle."""
    low, median, high = _colour_range(panel.values, marked) if panel.colours else (0, 0.5, 1)
    is_log = 0 < 5 * low < high and 2 * median < (low * high) ** 0.5 + (low + high) / 2
    values = panel.values.clip(low / 2) if is_log else panel.values
    norm = "log" if is_log else "linear"
    mesh = ax.pcolormesh(
        *corners, values, cmap=panel.colours or "RdPu", norm=norm, vmin=low, vmax=high
    )
    bar = ax.figure.colorbar(mesh, ax=ax, extend="both" if panel.colours else "neither", pad=0.03)
    if is_log:
        ticker = require("matplotlib.ticker", "raster")
        steps = (1, 2, 3, 5, 7) if high < 20 * low else (1, 2, 5) if high < 1000 * low else (1,)
        bar.set_ticks(ticker.LogLocator(subs=steps))
        bar.formatter = ticker.StrMethodFormatter("{x:g}")
        bar.minorticks_off()
    bar.set_label(literal(panel.label), fontsize="small")
    bar.ax.tick_params(labelsize="small")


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
