"""The ways in which people and programs write that a value is missing."""

from collections.abc import Sequence

import polars as pl

GAPS = frozenset(
    {"", "na", "n/a", "#n/a", "#na", "<na>", "?", "null", "#null!", "nan", "-nan", "nat", "\\n"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!", "#field!"}
    | {"#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#n/d", "#¡valor!", "#¡div/0!"}
)
# Among categories these may be one of them: "none" is a treatment, and "-" a test result.
NUMBER_GAPS = GAPS | {"none", "missing", "n.a.", "-", "--", "---", "–", "—", "."}


def without_gaps(cells: pl.Series, gaps: frozenset[str], missing: Sequence[str]) -> pl.Series:
    """Text cells stripped of spaces, with null for ``gaps`` and the user's ``missing``."""
    text = cells.str.strip_chars()
    spellings = sorted(gaps | {word.strip().lower() for word in missing})
    is_gap = text.str.to_lowercase().is_in(spellings)
    if codes := missing_codes(missing):
        is_gap |= _is_code(text.str.replace(",", ".").cast(pl.Float64, strict=False), codes)
    return text.set(is_gap.fill_null(False), None)


def numbers_without_gaps(numbers: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Floats with null for NaN and for the user's ``missing`` codes."""
    numbers = numbers.fill_nan(None)
    if codes := missing_codes(missing):
        return numbers.set(_is_code(numbers, codes).fill_null(False), None)
    return numbers


def dates_without_gaps(times: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Times with null on a ``missing`` day such as 1900-01-01, however the file spells it."""
    days = pl.Series(missing, dtype=pl.String).str.to_date("%F", strict=False).drop_nulls()
    return times.set(times.dt.date().is_in(days.implode()).fill_null(False), None)


def _is_code(numbers: pl.Series, codes: list[float]) -> pl.Series:
    """A code such as -999.9 has other last digits once it has been held in single precision."""
    single = pl.Series([code for code in codes if code % 1 or abs(code) > 2**53], dtype=pl.Float32)
    single = single.filter(single.is_finite() & (single != 0))
    return numbers.is_in(codes) | numbers.cast(pl.Float32).is_in(single.implode())


def missing_codes(missing: Sequence[str]) -> list[float]:
    """Those of the user's gap spellings that are numbers: -999 also stands for -999.0."""
    if not missing:
        return []
    spellings = pl.Series(list(missing), dtype=pl.String).str.strip_chars().str.replace(",", ".")
    return spellings.cast(pl.Float64, strict=False).drop_nulls().drop_nans().to_list()
