"""Cheap stand-ins for simulators. Each takes rows of the unit cube, (n, d), and returns (n,)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Simulator:
    function: Callable[[Floats], Floats]
    n_inputs: int
    n_runs: int
    minimum: float = np.nan

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", " ")


def _stretched(X: Floats, low: object, high: object) -> Floats:
    return (np.asarray(low) + X * np.subtract(high, low)).T


def branin(X: Floats) -> Floats:
    x, y = _stretched(X, [-5, 0], [10, 15])
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def borehole(X: Floats) -> Floats:
    low = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
    high = [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
    rw, r, tu, hu, tl, hl, length, kw = _stretched(X, low, high)
    log = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


def ishigami(X: Floats) -> Floats:
    a, b, c = _stretched(X, -np.pi, np.pi)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def _wells(X: Floats, steepness: list[list[float]], centres: list[list[int]]) -> Floats:
    squares = np.sum(np.array(steepness) * (X[:, None] - np.array(centres) / 1e4) ** 2, axis=2)
    return -np.exp(-squares) @ [1, 1.2, 3, 3.2]


def hartmann_6(X: Floats) -> Floats:
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return _wells(X, steepness, centres)


def hartmann_3(X: Floats) -> Floats:
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return _wells(X, [[3, 10, 30], [0.1, 10, 35]] * 2, centres)


def six_hump_camel(X: Floats) -> Floats:
    x, y = _stretched(X, [-3, -2], [3, 2])
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def goldstein_price(X: Floats) -> Floats:
    x, y = _stretched(X, -2, 2)
    first = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2)
    second = 18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2
    return first * (30 + (2 * x - 3 * y) ** 2 * second)


def rosenbrock(X: Floats) -> Floats:
    x = _stretched(X, -2, 2)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


def styblinski_tang(X: Floats) -> Floats:
    x = _stretched(X, -5, 5)
    return np.sum(x**4 - 16 * x**2 + 5 * x, axis=0) / 2


def franke(X: Floats) -> Floats:
    x, y = 9 * X[:, 0], 9 * X[:, 1]
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def friedman(X: Floats) -> Floats:
    a, b, c, d, e = X.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(X: Floats) -> Floats:
    low, high = [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]
    mass, area, volume, spring, pressure, ambient, gas = _stretched(X, low, high)
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / swept**2))


def robot_arm(X: Floats) -> Floats:
    angles = np.cumsum(2 * np.pi * X[:, :4], axis=1)
    return np.abs(np.sum(X[:, 4:] * np.exp(1j * angles), axis=1))


def damped_spring(X: Floats) -> Floats:
    stiffness, damping, _ = _stretched(X, [10, 0.2, 0], [150, 3, 40])
    return np.exp(-damping / 2) * np.cos(np.sqrt(stiffness - damping**2 / 4))


def oblique_wave(X: Floats) -> Floats:
    return np.cos(1 + X @ np.linspace(1, 4, X.shape[1]))


def chirp(X: Floats) -> Floats:
    x = 0.5 + 2 * X[:, 0]
    return np.sin(4 * np.pi * x) / (2 * x) + (x - 1) ** 4


def narrow_peak(X: Floats) -> Floats:
    x, y = _stretched(X, -2, 6)
    return x * np.exp(-(x**2) - y**2)


def sobol_g(X: Floats) -> Floats:
    damping = np.array([0, 1, 4.5, 9, 99])
    return np.prod((np.abs(4 * X - 2) + damping) / (1 + damping), axis=1)


def wave_and_kink(X: Floats) -> Floats:
    return np.sin(5 * X[:, 0]) * X[:, 1] + np.abs(X[:, 2] - 0.5)


def oblique_kink(X: Floats) -> Floats:
    return np.abs(X[:, 0] + 0.7 * X[:, 1] - 0.8) + 0.5 * np.sin(3 * X[:, 2])


def worst_of_three(X: Floats) -> Floats:
    a, b, c, d = X.T
    return np.max([a * b + 0.2, np.sin(2 * c) * (1 - a), d**2], axis=0)


def cone(X: Floats) -> Floats:
    return np.linalg.norm(X - 0.37, axis=1)


def hinge(X: Floats) -> Floats:
    return np.maximum(np.sin(4 * X[:, 0]) + X[:, 1] ** 2 - 0.7, 0)


def ackley(X: Floats) -> Floats:
    x = _stretched(X, -4, 6)
    ripple = np.exp(np.mean(np.cos(2 * np.pi * x), axis=0))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2, axis=0))) - ripple


def cliff(X: Floats) -> Floats:
    return (X[:, 0] + 0.4 * X[:, 1] > 0.7) + np.sin(3 * X[:, 1])


def currin(X: Floats) -> Floats:
    x, y = X.T
    ratio = np.polyval([2300, 1900, 2092, 60], x) / np.polyval([100, 500, 4, 20], x)
    return -np.expm1(-0.5 / np.maximum(y, 1e-12)) * ratio


def circuit(X: Floats) -> Floats:
    low, high = [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    base_1, base_2, feedback, collector_1, collector_2, gain = _stretched(X, low, high)
    load, base = gain * (collector_2 + 9), 12 * base_2 / (base_1 + base_2)
    return (load * (base + 0.74 + 0.74 * feedback / collector_1) + 11.35 * feedback) / (
        load + feedback
    )


def levy(X: Floats) -> Floats:
    w = (_stretched(X, -5, 5) + 3) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2), axis=0)
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def corner_peak(X: Floats) -> Floats:
    return (1 + X @ np.linspace(0.2, 1, X.shape[1])) ** -(X.shape[1] + 1)


def tent(X: Floats) -> Floats:
    return np.exp(-np.abs(X - 0.4) @ np.linspace(1, 3, X.shape[1]))


def pyramid(X: Floats) -> Floats:
    return np.abs(X - 0.45).max(axis=1)


def folded_wave(X: Floats) -> Floats:
    return np.abs(np.sin(3 * X[:, 0] + 2 * X[:, 1] ** 2) - 0.3)


def saturation(X: Floats) -> Floats:
    return np.clip(3 * X[:, 0] * X[:, 1] - X[:, 2], -0.3, 0.8) + 0.2 * X[:, 3]


def absolute_sum(X: Floats) -> Floats:
    return np.abs(X - np.linspace(0.2, 0.7, X.shape[1])).sum(axis=1)


STANDARD = (
    Simulator(branin, 2, 30),
    Simulator(borehole, 8, 80),
    Simulator(ishigami, 3, 100),
    Simulator(hartmann_6, 6, 150),
)
SMOOTH = (
    Simulator(chirp, 1, 15),
    Simulator(franke, 2, 40),
    Simulator(goldstein_price, 2, 40),
    Simulator(narrow_peak, 2, 60),
    Simulator(hartmann_3, 3, 40),
    Simulator(damped_spring, 3, 40),
    Simulator(rosenbrock, 4, 60),
    Simulator(oblique_wave, 5, 60),
    Simulator(piston, 7, 70),
    Simulator(robot_arm, 8, 120),
    Simulator(friedman, 10, 60),
)
ROUGH = (
    Simulator(sobol_g, 5, 100),
    Simulator(wave_and_kink, 3, 60),
    Simulator(oblique_kink, 3, 60),
    Simulator(worst_of_three, 4, 80),
    Simulator(cone, 3, 40),
    Simulator(hinge, 2, 50),
    Simulator(ackley, 2, 50),
    Simulator(cliff, 2, 60),
)
# No choice in the method was made on these.
UNTUNED = (
    Simulator(currin, 2, 20),
    Simulator(circuit, 6, 60),
    Simulator(levy, 3, 60),
    Simulator(corner_peak, 5, 60),
    Simulator(tent, 3, 60),
    Simulator(pyramid, 2, 40),
    Simulator(folded_wave, 2, 50),
    Simulator(saturation, 4, 80),
    Simulator(absolute_sum, 4, 50),
)
TO_MINIMISE = (
    Simulator(branin, 2, 30, 0.397887),
    Simulator(six_hump_camel, 2, 30, -1.031628),
    Simulator(hartmann_6, 6, 55, -3.322368),
    Simulator(hartmann_3, 3, 30, -3.862780),
    Simulator(goldstein_price, 2, 30, 3.0),
    Simulator(rosenbrock, 3, 40, 0.0),
    Simulator(styblinski_tang, 3, 40, -117.498497),
    Simulator(cone, 3, 30, 0.0),
    Simulator(ackley, 2, 30, 0.0),
)
