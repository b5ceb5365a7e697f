"""The work of `elmvar map`: predict window after window, then tell of the map and draw it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from elmvar.cli import console
from elmvar.cli.classes import class_codes, is_classifier, suited
from elmvar.cli.request import Request
from elmvar.io.names import count
from elmvar.io.raster.cells import Cells
from elmvar.io.raster.grid import Grid
from elmvar.io.raster.overview import Overview
from elmvar.io.raster.writing import Patch
from elmvar.io.remarks import remarks_on_codes
from elmvar.plot.maps import Surface, side_by_side
from elmvar.runtime.atomic import replacing
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report

_MOST_NAMED = 12  # classes, in a message
_MOST_PICTURED = 6  # targets: more rows of maps are too small to read
_NEARLY_ALL = 0.9  # so large a share of extrapolated cells suggests wrong units, not a wide map
_LEAST_COSINE = 0.1  # of the latitude, so that a polar map is not stretched into a line
_DOTS_PER_INCH = 110  # a panel then has about as many pixels as the overview has cells


class MapJob:
    """Keeps, as the windows go by, what the closing words and the picture need."""

    def __init__(
        self, model: Any, request: Request, grid: Grid, constants: dict[str, Any], pictured: bool
    ) -> None:
        self._model, self._request, self._grid = model, suited(request, model, coded=True), grid
        self._constants = ", ".join(f"{name} = {_shown(one[0])}" for name, one in constants.items())
        self._classes = class_codes(model) if is_classifier(model) else {}
        self._targets: list[str] = model.target_names_
        self._pictured = self._targets[: _MOST_PICTURED * pictured]
        self._overview = Overview(grid)
        self._n_valid = self._n_extrapolating = 0
        self._on_codes: list[str] = []

    def tags(self) -> dict[str, str]:
        """What the file says of itself."""
        tags = {"level": f"{self._request.level:g}", "constants": self._constants}
        if isinstance(self._request, Request):
            return tags | {"kind": self._request.kind}
        return tags | {f"class_{code}": name for code, name in self._classes.items()}

    def predicted(self, windows: Iterator[Cells]) -> Iterator[Patch]:
        """The windows that have any data."""
        done = 0
        report("Mapping", done, self._grid.n_cells)  # the first window can take a while
        for cells in windows:
            if cells.valid.any():
                answer = self._request.answer(self._model, cells.X)
                self._n_valid += answer.columns.height
                self._n_extrapolating += answer.n_extrapolating
                if answer.n_extrapolating and not self._on_codes:
                    self._on_codes += remarks_on_codes(cells.inputs)
                patch = Patch.of(cells, answer.columns)
                shown = len(patch.names) // len(self._targets) * len(self._pictured)
                self._overview.keep(patch.window, patch.bands[:shown])
                yield patch
            report("Mapping", done := done + cells.valid.size, self._grid.n_cells)

    def tell(self, output: Path) -> None:
        grid, remarks = self._grid, [*self._on_codes]
        size = f"{grid.width:,} × {grid.height:,} cells"
        console.say(f"Wrote {size} to {output}, with {self._request.describe()}s.")
        if self._constants:
            remarks.append(f"Everywhere, {self._constants}.")
        if coded := [
            f"{code} is {name}" for code, name in self._classes.items() if name != str(code)
        ]:
            more = ", and so on, as its tags say" if len(coded) > _MOST_NAMED else ""
            remarks.append(f"In the first band, {', '.join(coded[:_MOST_NAMED])}{more}.")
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
        by_target = np.split(self._overview.bands, len(self._pictured))
        surfaces = list(map(self._surface, self._pictured, by_target))
        corners, crs, aspect = self._overview.corners(), self._grid.crs, 1.0
        if crs and crs.is_geographic:  # degrees of longitude shorten toward the poles
            aspect = 1 / max(np.cos(np.radians(corners[1].mean())), _LEAST_COSINE)
        caption = [f"Everywhere, {self._constants}."] if self._constants else []
        caption += [f"Coordinates in EPSG:{code}."] if crs and (code := crs.to_epsg()) else []
        figure = side_by_side(surfaces, corners, " ".join(caption), aspect)
        with replacing(png) as draft:
            figure.savefig(draft, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight")
        if len(surfaces) < len(self._targets):
            console.notes([f"The picture shows the first {len(surfaces)} targets."])

    def _surface(self, name: str, bands: Array) -> Surface:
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
