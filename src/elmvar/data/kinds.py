"""The kinds of column, and the conventions that their cells may be written in."""

from typing import Literal

Kind = Literal["number", "text", "boolean", "date"]
Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]
PERCENT, CLOCK = "%", "h:mm"  # the two units that change a number's value
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
# In a column that is known to be yes or no, these count too.
ALL_BOOLEANS = BOOLEANS | {"t": True, "f": False, "y": True, "n": False, "1": True, "0": False}

MOST = 0.8  # where this share of cells spell numbers or dates, the others are slips or gaps
MICROSECONDS_A_DAY = 86_400_000_000
