"""Which splitter suits the new rows that a model will meet."""

import numpy as np

from elmvar.data.places import Places
from elmvar.data.sample import SampledRows
from elmvar.settings import Settings
from elmvar.validation.groups import GroupFolds
from elmvar.validation.periods import PeriodFolds
from elmvar.validation.places import PlaceFolds
from elmvar.validation.rows import LeaveOneOut
from elmvar.validation.splitter import Splitter

_LOCAL = 0.5  # a squared distance within groups. Between any two rows it is 2 on average


def choose_splitter(rows: SampledRows, settings: Settings) -> Splitter:
    if isinstance(settings.cv, Splitter):
        return settings.cv
    if settings.time is not None:
        return PeriodFolds(rows, settings.time)
    if settings.coordinates and _groups_are_local(rows, settings):
        return PlaceFolds(rows, Places.of(rows.X, settings.coordinates, settings.lonlat))
    return LeaveOneOut() if rows.groups is None else GroupFolds(rows)


def _groups_are_local(rows: SampledRows, settings: Settings) -> bool:
    """Stations and transects are. Surveys or days, which each cover the whole area, are not."""
    if rows.groups is None:
        return True
    places = Places.of(rows.X, settings.coordinates, settings.lonlat)
    known = rows.take(places.known(rows.X))
    where = places.on_the_map(known.X)
    _, first, group = np.unique(np.asarray(known.groups), return_index=True, return_inverse=True)
    return bool(np.mean(np.sum((where - where[first][group]) ** 2, axis=1)) < _LOCAL)
