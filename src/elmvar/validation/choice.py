"""Which splitter suits the new rows that a model will meet."""

from elmvar.data.sample import SampledRows
from elmvar.validation.groups import GroupFolds
from elmvar.validation.rows import LeaveOneOut
from elmvar.validation.splitter import Splitter


def choose_splitter(rows: SampledRows) -> Splitter:
    return LeaveOneOut() if rows.groups is None else GroupFolds(rows)
