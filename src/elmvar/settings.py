"""`ELMRegressor`'s settings, checked, with what it knows of the columns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    n_members: int | None
    n_neurons: int | None
    noise: str
    log: bool | None  # None leaves it to the data
    bounds: tuple[float | None, float | None]
    robust: bool
    text: tuple[int, ...]  # positions of the columns of that kind
    dates: tuple[int, ...]
    budget: float  # bytes for one target's model
    workers: int
    seed: int
    effort: str = "normal"
    coordinates: tuple[int, ...] = ()  # positions of the columns that place a row
    lonlat: bool = False
    time: int | None = None  # position of the column along which the model forecasts
    cv: Any = None
