"""Draw accuracy against time, for elmvar's efforts and for the peers.

python benchmarks/accuracy_picture.py DATA_FOLDER RESULT.json ... [--output PICTURE.png]

The results are those of `accuracy.py --output`. Every time is a ratio to LightGBM's in the same
run: ours in that one, and the peers' in the run that made peer_scores.csv.
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import polars as pl
from accuracy import FLOOR, peer_means
from matplotlib.ticker import LogLocator, NullFormatter
from pictures import OUTPUT, save

from elmvar.plot.style import BLUE, GREY

PEERS = {
    "lightgbm_cv_plus": "LightGBM, CV+",
    "catboost_conformal": "CatBoost",
    "ngboost": "NGBoost",
    "gp_matern_ard": "Gaussian process",
    "quantile_forest": "Quantile forest",
    "realmlp": "RealMLP",
}


def peer_points(folder: Path) -> pl.DataFrame:
    """Each peer's geometric means of its time and interval score, and its number of sets."""
    score, seconds = pl.col("winkler90"), pl.col("cpu_seconds")
    boosting = seconds.filter(pl.col("peer") == "lightgbm_cv_plus").first()
    ratios = pl.concat(
        means.select("peer", time=seconds / boosting, score=(score / score.min()).clip(FLOOR))
        for _, _, means in peer_means(pl.read_csv(folder / "peer_scores.csv"))
    )
    named = ratios.filter(pl.col("peer").is_in(PEERS)).group_by("peer")
    return named.agg(pl.col("time", "score").log().mean().exp(), sets=pl.len()).sort("score")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=OUTPUT / "accuracy.png")
    arguments = parser.parse_args()
    peers = peer_points(arguments.folder)
    print(peers)
    ours = pl.DataFrame([json.loads(path.read_text()) for path in arguments.results]).sort("time")

    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    ax.plot(ours["time"], ours["interval_score"], "o-", color=BLUE)
    ax.plot(peers["time"], peers["score"], "s", color=GREY)
    style = {"textcoords": "offset points", "ha": "center", "fontsize": 9}
    for effort, score, time in ours.select("effort", "interval_score", "time").rows():
        ax.annotate(f"elmvar\n{effort}", (time, score), (0, -24), color=BLUE, **style)
    for peer, time, score, sets in peers.rows():
        label = PEERS[peer] + f"\n({sets} sets)" * (sets < peers["sets"].max())
        ax.annotate(label, (time, score), (0, 7), **style)
    ax.axhline(1, color=GREY, linestyle=":", linewidth=1)
    ax.set(xscale="log", xlabel="CPU time, over that of LightGBM with CV+")
    ax.set_ylabel("90% interval score, over the best\npeer's on each set (lower is better)")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.margins(0.13, 0.17)
    ax.spines[["top", "right"]].set_visible(False)
    save(figure, arguments.output)


if __name__ == "__main__":
    main()
