"""Write the simulated field trial in this folder. No real plot was measured.

Yield rises with nitrogen and levels off, peaks at a middling soil pH, falls with late sowing, and
scatters more on dry plots. Run ``python examples/simulate.py`` to write the same files again.
"""

from pathlib import Path

import numpy as np
import polars as pl

SOILS = {"Loam": 0.6, "Clay": 0.0, "Sand": -0.9, "Chalk": -0.3}  # tonnes per hectare


def simulate(n: int, rng: np.random.Generator) -> pl.DataFrame:
    soil = rng.choice(list(SOILS), n, p=[0.4, 0.3, 0.2, 0.1])
    irrigated = rng.random(n) < 0.3
    nitrogen = rng.integers(0, 49, n) * 5
    rainfall = rng.normal(520, 110, n).clip(250, 850).round().astype(int)
    ph = rng.normal(6.6, 0.6, n).clip(4.8, 8.4).round(1)
    days_late = rng.integers(0, 45, n)

    water = 1 - np.exp(-(rainfall + 180 * irrigated) / 380)
    response = 1 - 0.5 * np.exp(-nitrogen / 80)
    expected = 11 * water * response - 0.7 * (ph - 6.6) ** 2 - 0.025 * days_late
    expected += [SOILS[name] for name in soil]
    harvest = expected + rng.normal(0, 0.1 + 1.6 * (1 - water))
    return pl.DataFrame(
        {
            "plot": [f"P{number:04d}" for number in range(1, n + 1)],
            "soil": np.where(rng.random(n) < 0.01, None, soil).tolist(),
            "sown": np.datetime64("2024-09-20") + days_late,
            "irrigated": np.where(irrigated, "yes", "no"),
            "nitrogen": nitrogen,
            "rainfall": rainfall,
            "ph": pl.Series(np.where(rng.random(n) < 0.03, np.nan, ph)).fill_nan(None),
            "yield": harvest.round(2),
        }
    )


if __name__ == "__main__":
    folder = Path(__file__).parent
    plots = simulate(908, np.random.default_rng(0))
    plots[:600].write_csv(folder / "plots.csv")
    plots[600:900].write_csv(folder / "plots-test.csv")
    plots[900:].drop("yield").write_csv(folder / "plots-new.csv")
