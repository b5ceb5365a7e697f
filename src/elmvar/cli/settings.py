"""The estimators' settings as flags of `fit`, and the estimator that they describe."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from elmvar.cli.options import numbers, split_commas

Variance = Literal[
    "pooled-heteroskedastic",
    "pooled-homoskedastic",
    "homoskedastic",
    "heteroskedastic",
    "bias-reduced",
    "S1",
    "S2",
    "S3",
]


@dataclass(frozen=True, kw_only=True)
class Size:
    """Settings of every estimator.

    Parameters
    ----------
    members
        How many ELMs to average. Chosen for you; 20 with --classic.
    neurons
        Hidden neurons in each. Chosen for you; 100 with --classic.
    seed
        0 by default. The same file and seed give the same model.
    """

    members: int | None = None
    neurons: int | None = None
    seed: int = 0

    def settings(self) -> dict[str, Any]:
        return _given(n_members=self.members, n_neurons=self.neurons, random_state=self.seed)


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """Settings of `ELMRegressor` and `ELMClassifier`.

    Parameters
    ----------
    effort
        How much time to spend for accuracy; normal by default.
    lonlat
        The first two coordinates are longitude and latitude, in degrees.
    """

    effort: Literal["quick", "normal", "thorough"] | None = None
    lonlat: bool | None = None

    def settings(self) -> dict[str, Any]:
        return _given(effort=self.effort, lonlat=self.lonlat)


@dataclass(frozen=True, kw_only=True)
class Automatic:
    """Settings of `ELMRegressor`.

    Parameters
    ----------
    noise
        Whether the scatter is the same everywhere; none passes through a simulator's exact runs.
    target_transform
        Whether to model the logarithm of the target.
    lower_bound
        A value that the target cannot go below, such as 0.
    upper_bound
        A value that the target cannot go above.
    robust
        Resist gross errors in the target.
    """

    noise: Literal["auto", "constant", "varying", "none"] | None = None
    target_transform: Literal["auto", "none", "log"] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    robust: bool | None = None

    def settings(self) -> dict[str, Any]:
        settings = _given(noise=self.noise, robust=self.robust)
        if self.target_transform is not None:
            is_none = self.target_transform == "none"
            settings["target_transform"] = None if is_none else self.target_transform
        if (self.lower_bound, self.upper_bound) != (None, None):
            settings["bounds"] = (self.lower_bound, self.upper_bound)
        return settings


@dataclass(frozen=True, kw_only=True)
class Classic:
    """Settings of `ClassicELM`.

    Parameters
    ----------
    activation
        sigmoid (the default), gaussian, triangular, hard-limit, sine, tanh, relu or multiquadric.
    init
        How weights are drawn; activation-aware by default.
    max_slope
        The steepest neuron for activation-aware; the one slope for evenly-spaced.
    q
        For activation-aware: above 0.5, a sigmoid may bend outside the data.
    alpha
        The ridge penalty; 0 by default. From several, leave-one-out error chooses.
    variance
        The variance estimator; pooled-heteroskedastic by default.
    jackknife
        Use the jackknife's noise matrix, in heteroskedastic, S1, S2 and S3.
    variance_tol
        Relative error allowed in a standard deviation; 0.001 by default, and 0 is exact.
    rcond
        Without ridge, drop singular values under this share of the largest.
    """

    activation: tuple[str, ...] | None = None
    init: Literal["activation-aware", "uniform", "normal", "evenly-spaced"] | None = None
    max_slope: float | None = None
    q: float | None = None
    alpha: tuple[str, ...] | None = None
    variance: Variance | None = None
    jackknife: bool | None = None
    variance_tol: float | None = None
    rcond: float | None = None

    def settings(self) -> dict[str, Any]:
        return _given(
            activation=_one_or_list(split_commas(self.activation or ())),
            init=self._initialiser(),
            alpha=_one_or_list(numbers("--alpha", self.alpha or ())),
            variance=self.variance,
            jackknife=self.jackknife,
            variance_tol=self.variance_tol,
            rcond=self.rcond,
        )

    def _initialiser(self) -> Any:
        from elmvar import init

        if self.init in (None, "activation-aware"):
            return init.ActivationAware(**_given(max_slope=self.max_slope, q=self.q))
        if self.q is not None:
            raise ValueError(f"--q does not apply to --init {self.init}.")
        if self.init == "evenly-spaced":
            return init.EvenlySpaced(self.max_slope)
        if self.max_slope is not None:
            raise ValueError(f"--max-slope does not apply to --init {self.init}.")
        return init.Uniform() if self.init == "uniform" else init.Normal()


def flags_given(settings: Tuned | Automatic | Classic) -> list[str]:
    names = [field.name for field in fields(settings) if getattr(settings, field.name) is not None]
    return ["--" + name.replace("_", "-") for name in names]


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values or None
