"""Table 1 and Figure 1 of Guignard, Laib and Kanevski (2020), with elmvar's pooled estimators.

    python benchmarks/variance_paper.py           # about two minutes
    python benchmarks/variance_paper.py --full    # the paper's numbers of repeats, rows and draws

The paper does not state how it draws weights. Here weights and biases are uniform on [−1, 1], and
the inputs are raw.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from pictures import OUTPUT, save
from rich.console import Console
from rich.progress import Progress

from elmvar import ClassicELM, datasets, diagnostics, init
from elmvar.plot.style import BLUE, GREY, INK, SKY

MEMBERS = 20
QUICK = {"repeats": 60, "test_rows": 1000, "truth": 500}
FULL = {"repeats": 1000, "test_rows": 5000, "truth": 10_000}


@dataclass(frozen=True)
class Experiment:
    generator: Callable[..., datasets.Simulated]
    neurons: int
    variance: str
    published: dict[str, str]  # Table 1's cells: true se, se, e, re

    def model(self, variance: str) -> ClassicELM:
        return ClassicELM(MEMBERS, self.neurons, init=init.Uniform(), variance=variance)


EXPERIMENTS = {
    "A": Experiment(
        datasets.experiment_a,
        6,
        "homoskedastic",
        {
            "train": "0.089 | 0.088 (0.009) | 0.007 (0.005) | 0.077 (0.058)",
            "test": "0.088 | 0.087 (0.008) | 0.007 (0.005) | 0.077 (0.059)",
        },
    ),
    "B": Experiment(
        datasets.experiment_b,
        92,
        "homoskedastic",
        {
            "train": "0.244 | 0.265 (0.008) | 0.021 (0.008) | 0.087 (0.034)",
            "test": "0.261 | 0.284 (0.009) | 0.023 (0.009) | 0.088 (0.034)",
        },
    ),
    "C": Experiment(
        datasets.experiment_c,
        73,
        "heteroskedastic",
        {
            "train": "0.386 | 0.428 (0.016) | 0.049 (0.009) | 0.130 (0.026)",
            "test": "0.403 | 0.458 (0.017) | 0.053 (0.012) | 0.136 (0.033)",
        },
    ),
}


def run(name: str, variance: str, options: argparse.Namespace, bar: Progress) -> diagnostics.Study:
    task = bar.add_task(f"{name}, {variance}")
    return diagnostics.simulation_study(
        EXPERIMENTS[name].model(variance),
        EXPERIMENTS[name].generator,
        n_test=options.test_rows,
        n_repeats=options.repeats,
        n_truth=options.truth,
        ground_truth="refits" if options.refit else "auto",
        random_state=options.seed,
        progress=lambda done, total: bar.update(task, completed=done, total=total),
    )


def print_table(studies: dict[str, dict[str, diagnostics.Study]]) -> None:
    print("| Experiment | Rows | Estimator | True se | se | e | re |")
    print("|---" * 7 + "|")
    for name, by_variance in studies.items():
        for rows, published in EXPERIMENTS[name].published.items():
            print(f"| {name} | {rows} | *published* | {published} |")
            for variance, study in by_variance.items():
                scores = getattr(study, rows)
                cells = [
                    f"{v.mean():.3f} ({v.std():.3f})" for v in (scores.se, scores.e, scores.re)
                ]
                print(f"| | | {variance} | {scores.true_se:.3f} |", " | ".join(cells), "|")


def draw_figure_1(study: diagnostics.Study, seed: int, path: Path) -> None:
    experiment, order = EXPERIMENTS["A"], np.argsort(study.test.X[:, 0])
    X, sine = study.test.X[order], experiment.generator(1)
    data = datasets.simulate(
        study.train.X, sine.function, sine.noise_variance[0], random_state=seed
    )
    model = experiment.model(experiment.variance).set_params(random_state=seed).fit(data.X, data.y)
    found, x = model.predict_distribution(X), X[:, 0]
    reach = 2 * np.sqrt(found.model_variance)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.5, 3.8), layout="constrained")
    left.scatter(data.X[:, 0], data.y, s=14, color=GREY, label="Simulated rows")
    left.plot(x, data.function(X), "--", color=INK, label="True function")
    left.plot(x, found.mean, color=BLUE, label="Prediction")
    band = {"color": SKY, "alpha": 0.4, "linewidth": 0}
    left.fill_between(x, found.mean - reach, found.mean + reach, label=r"± 2 $\hat\sigma$", **band)
    left.set(title="(a) One estimate", xlabel="x", ylabel="y")

    estimates = study.test.std[:, order] ** 2
    mean, reach = estimates.mean(axis=0), 2 * estimates.std(axis=0)
    right.plot(x, study.test.true_std[order] ** 2, "--", color=INK, zorder=3, label="Ground truth")
    right.plot(x, mean, color=BLUE, label=f"Mean of {len(estimates):,} estimates")
    right.fill_between(x, mean - reach, mean + reach, label="± 2 standard deviations", **band)
    right.set(title="(b) Model variance", xlabel="x", ylabel="Variance", yscale="log")
    for ax in (left, right):
        ax.legend(frameon=False, fontsize="small")
        ax.spines[["top", "right"]].set_visible(False)
    save(figure, path)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--full", action="store_true", help="the paper's size")
    parser.add_argument("--repeats", type=int, help="estimates scored")
    parser.add_argument("--test-rows", type=int, help="new rows")
    parser.add_argument("--truth", type=int, help="draws behind the ground truth")
    parser.add_argument("--refit", action="store_true", help="draw whole ensembles for it (slow)")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=OUTPUT, help="folder for the picture")
    parser.set_defaults(**(FULL if parser.parse_args().full else QUICK))
    return parser.parse_args()


def main() -> None:
    options, studies = parse(), {}
    with Progress(console=Console(stderr=True)) as bar:
        for name in options.only:
            forms = (EXPERIMENTS[name].variance, f"pooled-{EXPERIMENTS[name].variance}")
            studies[name] = {form: run(name, form, options, bar) for form in forms}
    drawn = "ensembles" if options.refit else "members"
    print(
        f"Mean (standard deviation) of {options.repeats:,} repeats; {options.test_rows:,} test "
        f"rows; ground truth from {options.truth:,} {drawn}; seed {options.seed}\n"
    )
    print_table(studies)
    if "A" in studies:
        path = options.output / "variance_figure_1.png"
        draw_figure_1(studies["A"][EXPERIMENTS["A"].variance], options.seed, path)
        print(f"\nFigure 1 is in {path}")


if __name__ == "__main__":
    main()
