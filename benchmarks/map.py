"""Time and peak memory of `elmvar map` on simulated rasters, beside the same cells' intervals.

It needs the raster extra.

python benchmarks/map.py
"""

import argparse
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import rasterio
from numpy.typing import NDArray

from elmvar import ELMRegressor, cli, load

METRES = 100_000
# Time follows the model's size, so the large map gets a small model and ends in a minute or two.
CASES = (
    ("Defaults", {}, 500),
    ("With coordinates", {"coordinates": ("x", "y")}, 500),
    ("4 members of 32 neurons", {"n_members": 4, "n_neurons": 32}, 3163),
)
ROWS_AT_ONCE = 256


def height(x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(500 + 300 * np.sin(x / 9e3) * np.cos(y / 7e3))


def write_inputs(folder: Path, settings: dict, side: int) -> None:
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, METRES, (2, 400))
    wind = 4 + height(x, y) / 300 + np.sin((x + y) / 2e4) + rng.normal(0, 0.3, 400)
    inputs = pl.DataFrame({"x": x, "y": y, "height": height(x, y)})
    warnings.filterwarnings("ignore", ".*look like coordinates")
    model = ELMRegressor(**settings, random_state=0).fit(inputs, pl.Series("wind", wind))
    model.save(folder / "wind.elm")

    path = folder / "height.tif"
    size = METRES / side
    centres = (np.arange(side) + 0.5) * size
    transform = rasterio.Affine(size, 0, 0, 0, -size, METRES)
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, "EPSG:32632", transform, "float32", compress="deflate"
    ) as raster:
        raster.write(height(centres, centres[::-1, None]), 1)


def run_map(folder: Path, jobs: int) -> tuple[float, float]:
    """CPU seconds without Python's start, and the process's peak resident bytes."""
    flags = ["--x", "x", "--y", "y", "-o", str(folder / "wind.tif"), "--jobs", str(jobs)]
    start = time.process_time()
    if cli.main(["map", str(folder / "wind.elm"), f"height={folder / 'height.tif'}", *flags]):
        raise RuntimeError("elmvar map failed.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak * (1 if sys.platform == "darwin" else 1024)


def run_intervals(folder: Path, side: int, jobs: int) -> float:
    """CPU seconds for the cells' intervals alone, from inputs that are already in memory."""
    model, seconds = load(folder / "wind.elm").set_params(n_jobs=jobs), 0.0
    centres = (np.arange(side) + 0.5) * METRES / side
    for top in range(0, side, ROWS_AT_ONCE):
        x, y = (axis.ravel() for axis in np.meshgrid(centres, centres[top : top + ROWS_AT_ONCE]))
        cells = pl.DataFrame({"x": x, "y": y, "height": height(x, y)})
        start = time.process_time()
        model.predict_distribution(cells).interval(0.9)
        seconds += time.process_time() - start
    return seconds


def run_both(folder: Path, side: int, jobs: int) -> tuple[float, float, float]:
    return *run_map(folder, jobs), run_intervals(folder, side, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, help="cells along a side, for every model")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    header = "| `ELMRegressor` | Cells | Map (s) | Intervals (s) | Ratio | Peak memory | File |"
    rows = [header, "|---" * 7 + "|"]
    # Each step has a process of its own, so that its peak memory is its own.
    apart = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, apart:
        folder = Path(name)
        for title, settings, usual_side in CASES:
            side = arguments.side or usual_side
            apart.submit(write_inputs, folder, settings, side).result()
            seconds, peak, alone = apart.submit(run_both, folder, side, arguments.jobs).result()
            size = (folder / "wind.tif").stat().st_size
            rows.append(
                f"| {title} | {side**2:,} | {seconds:.1f} | {alone:.1f} | {seconds / alone:.2f} "
                f"| {peak / 1e6:.0f} MB | {size / 1e6:.0f} MB |"
            )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
