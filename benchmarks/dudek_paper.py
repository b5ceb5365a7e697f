"""The experiments of Dudek's paper on input weights and biases, and two that it leaves open.

    python benchmarks/dudek_paper.py           # about a minute
    python benchmarks/dudek_paper.py --full    # more seeds

Both use his 5,000 training and 5,000 test rows. The figures are drawn from his text.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray
from pictures import OUTPUT, save
from rich.console import Console
from rich.progress import Progress

from elmvar import ClassicELM, datasets, diagnostics, plot
from elmvar.init import ActivationAware, EvenlySpaced, Uniform
from elmvar.plot.style import BLUE, GREEN, GREY, INK, ORANGE, VERMILION

Array = NDArray[np.float64]
Generator = Callable[..., datasets.Simulated]

ROWS = 5000
RCOND = ROWS * float(np.finfo(float).eps)  # rows × eps, as in the MATLAB pseudo-inverse he used
DEFAULT_RANGES = Uniform(weights=(-1, 1), biases=(0, 1))
BOUNDS = (1, 2, 5, 10, 20, 30, 50, 100, 200)
SLOPED = {"sigmoid": BLUE, "gaussian": VERMILION, "triangular": GREEN, "sine": ORANGE}


@dataclass(frozen=True)
class Case:
    activation: str
    neurons: int
    init: Uniform | ActivationAware | EvenlySpaced
    published: str = ""
    figure: int | None = None

    @property
    def ranges(self) -> str:
        match self.init:
            case ActivationAware(max_slope=slope):
                return "proposed" + f", A = {slope}" * (slope is not None)
            case EvenlySpaced(slope=slope):
                return "evenly spaced" + f", a = {slope}" * (slope is not None)
        return "default"


CASES = (
    Case("gaussian", 20, DEFAULT_RANGES, "underfits", figure=1),
    Case("gaussian", 100, DEFAULT_RANGES, "no better"),
    Case("gaussian", 1000, DEFAULT_RANGES, "no better"),
    Case("gaussian", 20, ActivationAware(10), "0.088"),
    Case("gaussian", 100, ActivationAware(10), figure=2),
    Case("gaussian", 100, EvenlySpaced(5), "like the proposed", figure=3),
    Case("triangular", 100, DEFAULT_RANGES, "underfits"),
    Case("triangular", 100, ActivationAware(10), figure=4),
    Case("triangular", 100, EvenlySpaced(5), "0.016"),
    Case("hard-limit", 100, DEFAULT_RANGES, "about 75% flat"),
    Case("hard-limit", 100, ActivationAware(), figure=5),
    Case("hard-limit", 100, EvenlySpaced(), "0.046"),
    Case("sine", 100, DEFAULT_RANGES, "underfits"),
    Case("sine", 100, ActivationAware(30), figure=6),
    Case("sine", 100, EvenlySpaced(15), "does not fit"),
    Case("sigmoid", 100, DEFAULT_RANGES),
    Case("sigmoid", 100, ActivationAware(30)),
    Case("sigmoid", 100, EvenlySpaced(15)),
)


def two_inputs(n: int, *, random_state: np.random.Generator) -> datasets.Simulated:
    """g(x₁) + g(x₂) on the unit square, with his g and his noise."""
    one = datasets.dudek(1)
    return datasets.simulate(
        random_state.random((n, 2)),
        lambda X: one.function(X[:, :1]) + one.function(X[:, 1:]),
        one.noise_variance[0],
        noise="uniform",
        random_state=random_state,
    )


@dataclass(frozen=True)
class Trial:
    """One fit, in units that take the noisy training targets to [−1, 1]."""

    model: ClassicELM
    data: datasets.Simulated
    rmse: float  # against the true function, on new rows

    @staticmethod
    def of(case: Case, generator: Generator, seed: int) -> "Trial":
        rng = np.random.default_rng(seed)
        raw, X_test = generator(ROWS, random_state=rng), generator(ROWS, random_state=rng).X

        def scaled(y: Array) -> Array:
            return np.asarray(2 * (y - raw.y.min()) / np.ptp(raw.y) - 1)

        data = replace(raw, y=scaled(raw.y), function=lambda X: scaled(raw.function(X)))
        model = ClassicELM(
            1,
            case.neurons,
            activation=case.activation,
            init=case.init,
            variance="homoskedastic",
            rcond=RCOND,
            random_state=rng,
        ).fit(data.X, data.y)
        errors = model.predict(X_test) - data.function(X_test)
        return Trial(model, data, float(np.sqrt(np.mean(errors**2))))


@dataclass(frozen=True)
class Runner:
    seeds: int
    bar: Progress
    output: Path

    def trials(self, case: Case, generator: Generator) -> list[Trial]:
        """One for each seed, from the least error to the most."""
        trials = [Trial.of(case, generator, seed) for seed in range(self.seeds)]
        return sorted(trials, key=lambda trial: trial.rmse)

    def median(self, case: Case, generator: Generator) -> float:
        return float(np.median([trial.rmse for trial in self.trials(case, generator)]))


def table(title: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    lines = [list(map(str, row)) for row in (header, *rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join([title, "", *(f"| {' | '.join(line)} |" for line in lines)])


def his_cases(runner: Runner) -> str:
    rows = []
    for case in runner.bar.track(CASES, description="His cases"):
        trials = runner.trials(case, datasets.dudek)
        errors = [trial.rmse for trial in trials]
        flat = np.mean([diagnostics.flat_share(trial.model, trial.data.X) for trial in trials])
        measured = f"{np.median(errors):.3f}", f"{errors[0]:.3f} to {errors[-1]:.3f}", f"{flat:.0%}"
        rows.append((case.activation, case.neurons, case.ranges, case.published, *measured))
        if case.figure:
            draw(case, trials[len(trials) // 2], runner.output / f"dudek_figure_{case.figure}.png")
    header = ("Activation", "Neurons", "Ranges", "Published", "RMSE", "Over the seeds", "Flat")
    return table(f"His function: median RMSE of {runner.seeds} seeds", header, rows)


def draw(case: Case, trial: Trial, path: Path) -> None:
    """The fit, the activations inside and outside the data, the weighted ones, and the slopes."""
    model, data, x = trial.model, trial.data, np.linspace(0, 1, 1000)
    figure, axes = plt.subplots(
        1, 4, figsize=(13, 3.2), width_ratios=(5, 4, 4, 5), layout="constrained"
    )
    axes[0].scatter(data.X[:, 0], data.y, s=2, color=GREY, alpha=0.25, linewidths=0)
    axes[0].plot(x, model.predict(x[:, None]), color=VERMILION, linewidth=1.6, label="Fit")
    axes[0].plot(x, data.function(x[:, None]), "--", color=INK, linewidth=0.9, label="Target")
    axes[0].set(xlim=(0, 1), ylabel="y")
    axes[0].spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False, fontsize="small", loc="upper left")
    plot.basis_functions(model, [[-1], [2]], ax=axes[1])
    axes[1].axvspan(0, 1, color=GREY, alpha=0.2, linewidth=0)
    plot.basis_functions(model, data.X, weighted=True, ax=axes[2])
    # Steps have no slope, so they are counted over coarser spans.
    n_points = 41 if case.activation == "hard-limit" else 501
    plot.slope_functions(model, data.X, function=data.function, n_points=n_points, ax=axes[3])
    for ax in axes:
        ax.set_xlabel("x (the data lie in the shading)" if ax is axes[1] else "x")
    figure.suptitle(
        f"Figure {case.figure}. {case.neurons} {case.activation} neurons; ranges: {case.ranges}; "
        f"RMSE {trial.rmse:.3f}"
    )
    save(figure, path, dpi=80)


def slope_bounds(runner: Runner) -> str:
    figure, axes = plt.subplots(1, 2, figsize=(10.5, 3.8), sharey=True, layout="constrained")
    targets = (("Dudek's function", datasets.dudek), ("SinC", datasets.sinc))
    markers, rows = dict(zip(SLOPED, "os^D", strict=True)), []
    runs = list(product(zip(axes, targets, strict=True), SLOPED.items()))
    for (ax, (name, generator)), (activation, colour) in runner.bar.track(runs, description="A"):
        errors = [
            runner.median(Case(activation, 100, ActivationAware(A)), generator) for A in BOUNDS
        ]
        rows.append((name, activation, *(f"{error:.3f}" for error in errors)))
        ax.loglog(BOUNDS, errors, marker=markers[activation], color=colour, label=activation)
        ax.set(title=name, xlabel="Slope bound A")
        ax.set_xticks(BOUNDS, map(str, BOUNDS))
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel(f"Test RMSE, median of {runner.seeds} seeds")
    axes[1].legend(frameon=False)
    save(figure, runner.output / "dudek_slope_bound.png")
    header = ("Target", "Activation", *(f"A = {A}" for A in BOUNDS))
    return table(f"100 neurons: median RMSE of {runner.seeds} seeds", header, rows)


def both_inputs(runner: Runner) -> str:
    inits: list[Uniform | ActivationAware] = [DEFAULT_RANGES, *map(ActivationAware, (10, 30, 100))]
    rows = []
    for activation, neurons in runner.bar.track(
        list(product(SLOPED, (100, 800))), description="2-D"
    ):
        errors = [runner.median(Case(activation, neurons, init), two_inputs) for init in inits]
        rows.append((activation, neurons, *(f"{error:.3f}" for error in errors)))
    header = ("Activation", "Neurons", *(Case("", 0, init).ranges for init in inits))
    return table(f"Two inputs: median RMSE of {runner.seeds} seeds", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--full", action="store_true", help="51 seeds for every case")
    parser.add_argument("--output", type=Path, default=OUTPUT, help="folder for the pictures")
    options = parser.parse_args()
    with Progress(console=Console(stderr=True)) as bar:
        runner = Runner(51 if options.full else 9, bar, options.output)
        tables = [
            his_cases(runner),
            slope_bounds(runner),
            both_inputs(runner if options.full else replace(runner, seeds=3)),
        ]
    print(*tables, f"The figures are in {options.output}", sep="\n\n")


if __name__ == "__main__":
    main()
