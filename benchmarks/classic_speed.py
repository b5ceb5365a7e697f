"""ClassicELM's speed as a ratio to two other ELM packages, on one thread. Use an idle machine.

make benchmark-setup && python benchmarks/classic_speed.py [uncelme] [hpelm] [--repeats 3]
"""

import argparse
import contextlib
import io
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

from cases import Array
from threadpoolctl import threadpool_limits

from elmvar import ClassicELM, datasets
from elmvar.init import Uniform


def seconds(repeats: int, *jobs: Callable[[], Any]) -> list[float]:
    """Each job's least CPU time. They take turns, so that a busy spell slows them alike."""
    turns = [
        [timeit.timeit(job, timer=time.process_time, number=1) for job in jobs]
        for _ in range(repeats)
    ]
    return list(map(min, zip(*turns, strict=True)))


def uncelme(repeats: int) -> None:
    from UncELMe.elm_ensemble import ELMEnsemble

    def their_variance(peer: Any, X_new: Array, form: str) -> None:
        peer.predict(X_new)
        if form == "S3":
            peer.heteroskedastic_variance(estimate="S3", approx=False)  # with the jackknife
        else:
            peer.homoskedastic_variance(estimate=form)

    print("| Training, new rows | Form | Ours: fit, predict (s) | UncELMe (s) | Whole | Predict |")
    print("|---" * 6 + "|")
    sizes = (10_000, 10_000, "bias-reduced"), (3000, 500, "S3"), (500, 5000, "bias-reduced")
    for n, n_new, form in sizes:
        data = datasets.experiment_b(n, random_state=0)
        X_new = datasets.experiment_b(n_new, random_state=1).X
        settings = {"variance": form, "jackknife": form == "S3", "n_jobs": 1, "random_state": 0}
        ours = ClassicELM(init=Uniform(), **settings)
        peer = ELMEnsemble(n_estimators=20, n_neurons=100, random_state=0)
        fit, predict, their_fit, their_predict = seconds(
            repeats,
            partial(ours.fit, data.X, data.y),
            partial(ours.predict_distribution, X_new),
            partial(peer.fit, data.X, data.y),
            partial(their_variance, peer, X_new, form),
        )
        print(
            f"| {n:,}, {n_new:,} | {form} | {fit:.2f}, {predict:.2f} "
            f"| {their_fit:.2f}, {their_predict:.1f} "
            f"| {(their_fit + their_predict) / (fit + predict):.1f}× "
            f"| {their_predict / predict:.0f}× |",
            flush=True,
        )


def hpelm(repeats: int) -> None:
    """One member of 1,000 sigmoid neurons on 200,000 rows. Only ours estimates a variance."""
    for unused in ("tables", "fasteners", "nose"):  # for its HDF5 files, which this never touches
        sys.modules.setdefault(unused, MagicMock())
    from hpelm import ELM

    data = datasets.experiment_b(200_000, random_state=0)

    def theirs(alpha: float) -> None:
        peer = ELM(data.X.shape[1], 1, norm=alpha)
        peer.add_neurons(1000, "sigm")
        with contextlib.redirect_stdout(io.StringIO()):
            peer.train(data.X, data.y, "r")

    print("| alpha | Ours (s) | hpelm (s) | Ratio |")
    print("|---" * 4 + "|")
    for alpha in (1e-3, 1.0):
        ours = ClassicELM(1, 1000, alpha=alpha, variance="homoskedastic", n_jobs=1, random_state=0)
        own, other = seconds(repeats, partial(ours.fit, data.X, data.y), partial(theirs, alpha))
        print(f"| {alpha:g} | {own:.2f} | {other:.2f} | {own / other:.2f} |", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (uncelme, hpelm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.jobs or jobs:
            jobs[name](arguments.repeats)
