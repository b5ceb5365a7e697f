"""An estimator's settings, checked, with columns as positions. A fit never changes them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the command line lists the efforts without waiting for NumPy
    from elmvar.data.transform import TargetTransform


@dataclass(frozen=True)
class Budget:
    """What one level of ``effort`` may spend."""

    search_rows: int  # on which kinds of random neurons are compared
    neurons: int  # random ones, over all members
    member_neurons: int  # the most in one member
    networks: int  # of refined neurons, for each fold
    width: int  # of each of their layers
    training: float  # their steps, as a multiple of the usual number
    kernels: int
    kernel_rows: int  # the most for which there are kernels
    metric_rows: int  # on which a kernel's length scales are learnt
    noise_draws: int  # the most of each noise model that are averaged, for few rows


EFFORTS = {
    "quick": Budget(1000, 600, 192, 1, 32, 0.6, 1, 1500, 150, 1),
    "normal": Budget(2000, 1200, 320, 1, 64, 1.0, 2, 3000, 250, 4),
    "thorough": Budget(3000, 2400, 512, 2, 96, 2.5, 2, 4000, 500, 8),
}


@dataclass(frozen=True)
class Settings:
    n_members: int | None
    n_neurons: int | None
    noise: str
    transforms: tuple["TargetTransform", ...]  # among which the data may choose
    bounds: tuple[float | None, float | None]
    robust: bool  # clip milder outliers, beyond those that the screen leaves out
    text: tuple[int, ...]  # positions of the columns of that kind
    dates: tuple[int, ...]
    budget: float  # bytes for one target's model
    workers: int
    seed: int
    effort: str = "normal"
    coordinates: tuple[int, ...] = ()  # positions of the columns that place a row
    lonlat: bool = False
    time: int | None = None  # position of the column along which the model forecasts
    series: tuple[int, ...] = ()
    horizon: int | None = None  # in steps
    past_only: tuple[int, ...] = ()
    screens: bool = True  # whether gross errors are passed over
    monotonic: tuple[int, ...] = ()  # 1, −1 or 0 for each column, if any is constrained
    cv: Any = None  # the user's folds, as a splitter of ours
    most_kept: int | None = None  # entries in a summary of the rows, if the rows may not be kept

    @property
    def keep_rows(self) -> bool:
        return self.most_kept is None

    @property
    def placed(self) -> bool:
        """Whether the model is for new places or later times."""
        return bool(self.coordinates) or self.time is not None

    @property
    def by_series(self) -> bool:
        """Whether each series is forecast from its own recent past."""
        return bool(self.series or self.horizon or self.past_only)

    @property
    def placing_columns(self) -> tuple[int, ...]:
        return self.coordinates + (() if self.time is None else (self.time,))

    @property
    def budgets(self) -> Budget:
        budget = EFFORTS[self.effort]
        if self.most_kept is None:
            return budget
        # With more neurons than rows, a member's span would tell which rows it had learnt.
        neurons = min(budget.member_neurons, 3 * self.most_kept)
        return replace(budget, kernels=0, member_neurons=neurons)
