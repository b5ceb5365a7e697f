"""Time and peak memory of `elmvar map` on simulated rasters. It needs the raster extra.

python benchmarks/map.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import rasterio
from numpy.typing import NDArray

from elmvar import ELMRegressor

METRES = 100_000
# Time follows the model's size, so the large map gets a small model and ends in a minute or two.
CASES = (("Defaults", None, None, 500), ("4 members of 32 neurons", 4, 32, 3163))


def height(x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(500 + 300 * np.sin(x / 9e3) * np.cos(y / 7e3))


def write_model(path: Path, members: int | None, neurons: int | None) -> None:
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, METRES, (2, 400))
    wind = 4 + height(x, y) / 300 + np.sin((x + y) / 2e4) + rng.normal(0, 0.3, 400)
    inputs = pl.DataFrame({"x": x, "y": y, "height": height(x, y)})
    ELMRegressor(members, neurons, random_state=0).fit(inputs, pl.Series("wind", wind)).save(path)


def write_raster(path: Path, side: int) -> None:
    size = METRES / side
    centres = (np.arange(side) + 0.5) * size
    transform = rasterio.Affine(size, 0, 0, 0, -size, METRES)
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, "EPSG:32632", transform, "float32", compress="deflate"
    ) as raster:
        raster.write(height(centres, centres[::-1, None]), 1)


def run_map(folder: Path, jobs: int) -> tuple[float, float]:
    """Seconds, and the process's peak resident bytes."""
    flags = f"wind.elm height=height.tif --x x --y y -o wind.tif --png wind.png --jobs {jobs}"
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "elmvar", "map", *flags.split()], cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("elmvar map failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, help="cells along a side, for both models")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    rows = ["| `ELMRegressor` | Cells | Threads | Seconds | Peak memory | File |", "|---" * 6 + "|"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, members, neurons, usual_side in CASES:
            side = arguments.side or usual_side
            # In another process: a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as apart:
                apart.submit(write_model, folder / "wind.elm", members, neurons).result()
                apart.submit(write_raster, folder / "height.tif", side).result()
            seconds, peak = run_map(folder, arguments.jobs)
            size = (folder / "wind.tif").stat().st_size
            rows.append(
                f"| {title} | {side**2:,} | {arguments.jobs} | {seconds:.0f} "
                f"| {peak / 1e6:.0f} MB | {size / 1e6:.0f} MB |"
            )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
