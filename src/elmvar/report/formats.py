"""Numbers as a reader wants them."""

import math


def figure(value: float, digits: int = 3) -> str:
    """``digits`` significant digits, with an exponent only for the very large or small."""
    size = abs(value)
    if size == 0 or not 1e-4 <= size < 1e12:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(size)))
    return f"{value:,.{decimals}f}"


def short_figure(value: float, digits: int = 3) -> str:
    """Like `figure`, without zeros at the end of the decimals."""
    text = figure(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """A whole percentage that says 0% or 100% only when it is exactly so."""
    if 0 < share < 0.005:
        return "under 1%"
    return f"{min(100 * share, 99.9):.1f}%" if 0.995 <= share < 1 else f"{100 * share:.0f}%"


def level_percent(level: float) -> str:
    return f"{100 * level:.10g}%"
