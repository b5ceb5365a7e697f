"""Sizes beyond which a file is refused at once, set above what people really bring."""

MAX_COLUMNS = 20_000
MAX_CATEGORIES = 10_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000

# A workbook is held in memory, as the rectangle that spans its filled cells.
MAX_WORKBOOK_BYTES = 2 * 1024**3
MAX_WORKBOOK_CELLS = 50_000_000

# Compressed text is streamed, so only its ratio is limited. Tables pack 3 to 30 times.
FREE_UNPACKED_BYTES = 256 * 1024**2
MAX_UNPACK_RATIO = 200

SAFE_DIGITS = 15  # a float, and so a spreadsheet, keeps any number of so many digits
