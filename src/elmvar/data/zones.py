"""Time zones, by name or by offset."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import narwhals as nw

_FIXED_ZONE = re.compile(r"(?:UTC)?([-+]\d\d:\d\d)")


def plain_zone(zone: str) -> str:
    """The usual name of a zone that dateutil or pytz spells as the call which makes it."""
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz\.FixedOffset\((-?\d+)\)", zone):
        return offset_name(int(offset[2] or int(offset[1]) // 60))
    return re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.+)'\)$", r"\1", zone).replace("tzutc()", "UTC")


def zone_info(zone: str) -> datetime.tzinfo:
    """The zone with a name such as ``Europe/Paris``, or at an offset such as ``+05:30``."""
    if fixed := _FIXED_ZONE.fullmatch(zone := plain_zone(zone)):
        return datetime.datetime.strptime(fixed[1], "%z").tzinfo or datetime.UTC
    try:
        return datetime.UTC if zone == "UTC" else ZoneInfo(zone)
    except (LookupError, OSError, ValueError):
        raise ValueError(
            f"The time zone {zone!r} is not known. Name one as in Europe/Paris, UTC or +05:30."
        ) from None


def offset_name(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def zones_of(items: Iterable[Any]) -> list[str]:
    """The zones of those items that are times with one, commonest first."""
    names = Counter(
        getattr(item.tzinfo, "key", None) or offset_name(int(item.utcoffset().total_seconds() / 60))
        for item in items
        if getattr(item, "tzinfo", None)
    )
    return [name for name, _ in names.most_common()]


def item_on_clock(item: Any, zone: datetime.tzinfo | None) -> Any:
    """`on_clock` for one date or time."""
    if not getattr(item, "tzinfo", None):
        return item
    return (item.astimezone(zone) if zone else item).replace(tzinfo=None)


def on_clock(times: nw.Series[Any], zone: str | None) -> nw.Series[Any]:
    """Zoned times as the clocks of ``zone`` show them, or as their own do. Daily cycles need it."""
    if not (written := getattr(times.dtype, "time_zone", None)):
        return times
    zone = plain_zone(zone or written)
    if _FIXED_ZONE.fullmatch(zone):  # polars has no such zones
        offset = zone_info(zone).utcoffset(None)
        return times.dt.convert_time_zone("UTC").dt.replace_time_zone(None) + offset
    same = zone == plain_zone(written)
    return (times if same else times.dt.convert_time_zone(zone)).dt.replace_time_zone(None)
