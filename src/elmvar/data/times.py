"""Times as numbers: an instant is days since 1970 on one zone's clock, and a duration is hours."""

import datetime
import re
from typing import Any, Literal

import narwhals as nw
import numpy as np

from elmvar.linalg.backend import Array

DurationUnit = Literal["h", "D"]  # Python's fits in format 1 files counted days

_FIXED_ZONE = re.compile(r"(?:UTC)?([-+]\d\d:\d\d)")


def as_days(instants: Array) -> Array:
    return np.asarray((instants - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def on_clock(times: nw.Series[Any], zone: str | None) -> nw.Series[Any]:
    """Zoned times as the clocks of ``zone`` show them, or as their own do. Daily cycles need it."""
    own = getattr(times.dtype, "time_zone", None)
    if own and (fixed := _FIXED_ZONE.fullmatch(zone or own)):  # polars has no such zones
        offset = datetime.datetime.strptime(fixed[1], "%z").utcoffset()
        return times.dt.convert_time_zone("UTC").dt.replace_time_zone(None) + offset
    return times.dt.convert_time_zone(zone or own).dt.replace_time_zone(None) if own else times
