"""Draw the README's picture and the galleries of the docs, from simulated data.

python benchmarks/pictures.py --output docs/images
"""

import argparse
import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

import elmvar
from elmvar import datasets, plot

OUTPUT = Path("build/pictures")


def save(figure: Figure, path: Path, dpi: int = 90) -> None:
    """Write a small PNG: 256 colours are enough for a chart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    plt.close(figure)
    picture = Image.open(buffer).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


def curve(X: pl.DataFrame) -> NDArray[np.float64]:
    x = X["x"].to_numpy()
    return np.asarray(np.sin(1.2 * x) + 0.25 * x)


def simulated(n: int, seed: int) -> datasets.Simulated:
    """Noise that grows from left to right, and a gap with no rows."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 8.5, n)
    x += 1.5 * (x > 3.5)
    noise_std = 0.08 + 0.006 * x**2
    return datasets.simulate(pl.DataFrame({"x": x}), curve, noise_std**2, random_state=rng)


def explanations() -> Figure:
    """Friedman's function, in which x0 and x1 interact."""
    data = datasets.experiment_b(random_state=0)
    model = elmvar.ELMRegressor(random_state=0).fit(data.X, data.y)
    why = elmvar.explain(model, data.X[:200])
    figure, axes = plt.subplots(2, 2, figsize=(11, 6.6), layout="constrained")
    plot.importances(model, ax=axes[0, 0])
    plot.sensitivity(elmvar.sensitivity(model, [(0, 1)] * 5, random_state=0), ax=axes[0, 1])
    plot.contributions(why, ax=axes[1, 0])
    plot.contributions(why, row=0, ax=axes[1, 1])
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=OUTPUT, help="folder for the pictures")
    output = parser.parse_args().output
    train, test = simulated(400, seed=0), simulated(300, seed=1)
    model = elmvar.ELMRegressor(random_state=0).fit(train.X, train.y)

    figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
    grid = pl.DataFrame({"x": np.linspace(0, 10, 400)})
    plot.bands(model, train.X, train.y, ax=ax)
    ax.plot(grid["x"], curve(grid), "k--", linewidth=1, zorder=5, label="True function")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    ax.set_title("ELMRegressor on 400 simulated rows, with growing noise and a gap")
    save(figure, output / "bands.png", dpi=130)

    figure, axes = plt.subplots(
        2, 3, figsize=(13, 7.6), width_ratios=(3, 2, 2), layout="constrained"
    )
    prediction = model.predict_distribution(test.X)
    plot.bands(model, train.X, train.y, ax=axes[0, 0])
    plot.variance_parts(model, train.X, ax=axes[1, 0])
    plot.calibration(test.y, prediction, ax=axes[0, 1])
    plot.observed_vs_predicted(test.y, prediction, ax=axes[1, 1])
    plot.basis_functions(model, train.X, ax=axes[0, 2])
    plot.slope_functions(model, train.X, function=curve, ax=axes[1, 2])
    save(figure, output / "gallery.png")
    save(explanations(), output / "explanations.png")


if __name__ == "__main__":
    main()
