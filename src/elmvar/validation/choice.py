"""Which splitter suits the new rows that a model will meet."""

from elmvar.data.places import Places
from elmvar.data.sample import SampledRows
from elmvar.settings import Settings
from elmvar.validation.groups import GroupFolds
from elmvar.validation.periods import PeriodFolds
from elmvar.validation.places import PlaceFolds
from elmvar.validation.rows import LeaveOneOut
from elmvar.validation.splitter import Splitter


def choose_splitter(rows: SampledRows, settings: Settings) -> Splitter:
    if isinstance(settings.cv, Splitter):
        return settings.cv
    if settings.time is not None:
        return PeriodFolds(rows, settings.time)
    if settings.coordinates:
        return PlaceFolds(rows, Places.of(rows.X, settings.coordinates, settings.lonlat))
    return LeaveOneOut() if rows.groups is None else GroupFolds(rows)
