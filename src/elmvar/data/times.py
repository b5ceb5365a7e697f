"""Times as numbers: an instant is days since 1970 on one zone's clock, and a duration is hours."""

import datetime
import re
from typing import Any, Literal
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np

from elmvar.linalg.backend import Array

DurationUnit = Literal["h", "D"]  # Python's fits in format 1 files counted days

_FIXED_ZONE = re.compile(r"(?:UTC)?([-+])(\d\d):(\d\d)")


def as_days(instants: Array) -> Array:
    return np.asarray((instants - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def zone_info(zone: str) -> datetime.tzinfo:
    """The zone with a name such as ``Europe/Paris``, or at an offset such as ``+05:30``."""
    if fixed := _FIXED_ZONE.fullmatch(zone):
        offset = datetime.timedelta(hours=int(fixed[2]), minutes=int(fixed[3]))
        return datetime.timezone(offset if fixed[1] == "+" else -offset)
    return datetime.UTC if zone == "UTC" else ZoneInfo(zone)


def on_clock(times: nw.Series[Any], zone: str | None) -> nw.Series[Any]:
    """Zoned times as the clocks of ``zone`` show them, or as their own do. Daily cycles need it."""
    own = getattr(times.dtype, "time_zone", None)
    if own and zone and zone != own:
        if not _FIXED_ZONE.fullmatch(zone):
            times = times.dt.convert_time_zone(zone)
        else:  # polars has no zones at a fixed offset
            offset = zone_info(zone).utcoffset(None)
            return times.dt.convert_time_zone("UTC").dt.replace_time_zone(None) + offset
    return times.dt.replace_time_zone(None) if own else times
