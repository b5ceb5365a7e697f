"""Just enough SVG for the report's charts. Colours are CSS classes, and all text is escaped."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape

from elmvar.io.names import printable
from elmvar.report.formats import short_figure

Tick = tuple[float, str]

_LETTER_WIDTH = 7.0  # a digit's, in a wide font
_MARGIN = 0.04  # of an axis's range, at each end


def safe(text: object) -> str:
    """Any text, as HTML that shows it and does nothing else."""
    return escape(printable(str(text)))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]
    title: str = ""

    @staticmethod
    def around(
        low: float,
        high: float,
        title: str = "",
        n_ticks: int = 5,
        label: Callable[[float], str] = lambda value: short_figure(value, 12),
    ) -> "Axis":
        """A little wider than ``low`` to ``high``, with ticks at round numbers."""
        size = max(abs(low), abs(high))
        margin = _MARGIN * (high - low) if high - low > 1e-9 * size else 0.1 * size or 1
        low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / n_ticks))
        step = next(m * power for m in (1, 2, 2.5, 5, 10, 20) if m * power * n_ticks >= high - low)
        values = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return Axis(low, high, [(value, label(value)) for value in values], title)

    def widened(self, span: float) -> "Axis":
        middle, reach = (self.low + self.high) / 2, span / 2 / (1 + 2 * _MARGIN)
        return Axis.around(middle - reach, middle + reach, self.title)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


class Chart:
    """Marks on two axes."""

    def __init__(self, x: Axis, y: Axis, size: tuple[int, int], description: str) -> None:
        self._x, self._y, self._size, self._description = x, y, size, description
        longest = max((len(label) for _, label in y.ticks), default=0)
        self._left = 10 + _LETTER_WIDTH * longest + 18 * bool(y.title)
        self._right, self._top = size[0] - 16, 8
        self._bottom = size[1] - 22 - 18 * bool(x.title)
        self._marks: list[str] = []

    @staticmethod
    def to_scale(
        x: Axis, y: Axis, stretch: float, size: tuple[int, int], description: str
    ) -> "Chart":
        """A map: one axis is widened until a unit of y is ``stretch`` times as long as one of x."""
        for _ in range(2):  # the new ticks may change the margin
            chart = Chart(x, y, size, description)
            width, height = chart._right - chart._left, (chart._bottom - chart._top) / stretch
            per_pixel = max((x.high - x.low) / width, (y.high - y.low) / height)
            x, y = x.widened(per_pixel * width), y.widened(per_pixel * height)
        return Chart(x, y, size, description)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across = self._left + self._x.share(x) * (self._right - self._left)
        down = self._bottom + self._y.share(y) * (self._top - self._bottom)
        return round(across, 1), round(down, 1)

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join("{},{}".format(*self._at(x, y)) for x, y in zip(xs, ys, strict=True))

    def line(self, xs: Iterable[float], ys: Iterable[float], style: str) -> None:
        self._marks.append(f'<polyline class="{style}" points="{self._points(xs, ys)}"/>')

    def band(self, xs: list[float], lower: list[float], upper: list[float], style: str) -> None:
        outline = self._points(xs + xs[::-1], lower + upper[::-1])
        self._marks.append(f'<polygon class="{style}" points="{outline}"/>')

    def dot(self, x: float, y: float, style: str, radius: float = 3.5, tip: str = "") -> None:
        across, down = self._at(x, y)
        title = f"<title>{safe(tip)}</title>" if tip else ""
        self._marks.append(
            f'<circle class="{style}" cx="{across}" cy="{down}" r="{radius}">{title}</circle>'
        )

    def render(self) -> str:
        width, height = self._size
        return (
            f'<svg viewBox="0 0 {width} {height}" role="img" '
            f'aria-label="{safe(self._description)}">{self._frame()}{"".join(self._marks)}</svg>'
        )

    def _frame(self) -> str:
        x, y, parts = self._x, self._y, []
        needed = sum(_LETTER_WIDTH * (len(label) + 2) for _, label in x.ticks)
        for value, label in x.ticks[:: 1 + int(needed // (self._right - self._left + 10))]:
            across, _ = self._at(value, y.low)
            parts.append(f'<path class="grid" d="M{across} {self._top}V{self._bottom}"/>')
            half = _LETTER_WIDTH * len(label) / 2
            parts.append(_text(min(across, self._size[0] - half), self._bottom + 15, label))
        for value, label in y.ticks:
            _, down = self._at(x.low, value)
            parts.append(f'<path class="grid" d="M{self._left:.1f} {down}H{self._right}"/>')
            parts.append(_text(self._left - 6, down + 4, label, 'class="end"'))
        if x.title:
            parts.append(_text((self._left + self._right) / 2, self._size[1] - 5, x.title))
        if y.title:
            middle = (self._top + self._bottom) / 2
            parts.append(_text(-middle, 12, y.title, 'transform="rotate(-90)"'))
        return "".join(parts)


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{safe(text)}</text>'
