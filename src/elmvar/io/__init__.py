"""Users' files: finding the table in them, typing its columns, and writing results back.

`text` and `workbook` read the formats, `table` finds the rows, and `columns` types them.
"""

from dataclasses import dataclass

from elmvar.data.kinds import DateOrder, Decimal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Answers to what is otherwise worked out from the file.

    Parameters
    ----------
    sheet
        The workbook sheet to read, by name or by number from 1.
    separator
        The character between cells, or tab, or space.
    encoding
        The text encoding, such as cp1250.
    decimal
        The decimal mark, for numbers such as 1,234 that can be read both ways.
    dates
        The order of dates such as 03/04/2025 or 24-01-15 that can be read in several ways.
    missing
        One more spelling of a gap, such as -999 or n.d. Repeat it for several.
    time_zone
        The clock, such as Europe/Paris, of times without a zone. A model that has none takes it.
    raster
        NAME=FILE.tif reads that input from a raster, at each row's point. Repeat it for several.
    crs
        The coordinate system of the file's points, such as EPSG:28992, if it names none.
    """

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    missing: tuple[str, ...] = ()
    time_zone: str | None = None
    raster: tuple[str, ...] = ()
    crs: str | None = None
