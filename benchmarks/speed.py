"""Speed as a ratio to a peer in the same run, on one thread. Run it on an idle machine.

make benchmark-setup && python benchmarks/speed.py [uncelme] [hpelm] [blas] [threads]
"""

import argparse
import contextlib
import io
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from cases import Array
from threadpoolctl import threadpool_limits

from elmvar import ClassicELM, ELMRegressor, datasets
from elmvar.init import Uniform


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def friedman(n: int, d: int = 5, seed: int = 0) -> tuple[Array, Array]:
    data = datasets.experiment_b(n, random_state=seed)
    return np.hstack([data.X, np.random.default_rng(seed + 99).random((n, d - 5))]), data.y


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells), "|")
    sys.stdout.flush()


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def uncelme() -> None:
    from UncELMe.elm_ensemble import ELMEnsemble

    def their_variance(peer: Any, X_new: Array, form: str) -> None:
        peer.predict(X_new)
        if form == "S3":
            peer.heteroskedastic_variance(estimate="S3", approx=False)  # with the jackknife
        else:
            peer.homoskedastic_variance(estimate=form)

    header(
        "Training, new rows", "Form", "Ours: fit, predict (s)", "UncELMe (s)", "Whole", "Predict"
    )
    for n, n_new, form in (
        (10_000, 10_000, "bias-reduced"),
        (3000, 500, "S3"),
        (500, 5000, "bias-reduced"),
    ):
        (X, y), X_new = friedman(n), friedman(n_new, seed=1)[0]
        ours = ClassicELM(init=Uniform(), variance=form, jackknife=form == "S3", random_state=0)
        fit = seconds(partial(ours.fit, X, y), 3)
        predict = seconds(partial(ours.predict_distribution, X_new), 3)
        peer = ELMEnsemble(n_estimators=20, n_neurons=100, random_state=0)
        their_fit = seconds(partial(peer.fit, X, y))
        their_predict = seconds(partial(their_variance, peer, X_new, form))
        row(
            f"{n:,}, {n_new:,}",
            form,
            f"{fit:.2f}, {predict:.2f}",
            f"{their_fit:.2f}, {their_predict:.1f}",
            f"{(their_fit + their_predict) / (fit + predict):.1f}×",
            f"{their_predict / predict:.0f}×",
        )


def hpelm() -> None:
    for unused in ("tables", "fasteners", "nose"):  # for its HDF5 files, which this never touches
        sys.modules.setdefault(unused, MagicMock())
    from hpelm import ELM

    X, y = friedman(200_000, d=10)

    def theirs() -> None:
        peer = ELM(10, 1, norm=1.0)
        peer.add_neurons(1000, "sigm")
        with contextlib.redirect_stdout(io.StringIO()):
            peer.train(X, y, "r")

    ours = ClassicELM(1, 1000, alpha=1.0, variance="homoskedastic", random_state=0)
    own, other = seconds(partial(ours.fit, X, y), 3), seconds(theirs, 3)
    header("One ELM, N = 1,000, 200,000 rows", "hpelm (s)", "Ratio", "Ratio to one syrk")
    row(own, other, own / other, own / products(200_000, [(1000, None, "f8")]))


def products(n: int, shapes: list[tuple[int, int | None, str]]) -> float:
    """Seconds for bare products over n rows: (p, q) is p × q times q × n, (p, None) a syrk."""
    rng, total, height = np.random.default_rng(0), 0.0, 4096
    for p, q, dtype in set(shapes):
        block = rng.random((q or p, height)).astype(dtype)
        pair = (block, block.T) if q is None else (rng.random((p, q)).astype(dtype), block)
        total += shapes.count((p, q, dtype)) * seconds(partial(np.matmul, *pair), 7) * n / height
    return total


def blas() -> None:
    """Whole fits against their matrix products alone. Factorisations count against us."""
    header("Fit", "Seconds", "Products alone", "Ratio")
    n, (X, y) = 200_000, friedman(200_000, d=10)
    for form, dtype in (("pooled-heteroskedastic", "f8"), ("homoskedastic", "f4")):
        own = seconds(partial(ClassicELM(variance=form, random_state=0).fit, X, y))
        member: list[Any] = [(100, 11, "f8")] * 2 + [(101, None, "f8"), (100, 100, "f8")]
        bare = products(n, [*member * 20, (2000, None, dtype)])
        row(f"ClassicELM, {form}, {n:,} rows", own, bare, own / bare)

    model = ELMRegressor(random_state=0)
    own, shapes = seconds(partial(model.fit, X, y)), []
    ensemble = model._ensembles[0]
    for fitted, sketch in zip(ensemble.members, ensemble.sketches, strict=True):
        cells, size, width = fitted.layer.weights.shape
        dtype = "f8" if cells > 1 else "f4"
        shapes += [(size, width, "f8")] * 2 + [(size + 1, None, "f8"), (size, size, "f8")]
        shapes += [(size, None, dtype), (sketch.probes.shape[1], size, dtype)]
    bare = products(n, shapes)
    row(f"ELMRegressor, {n:,} rows", own, bare, own / bare)


def threads() -> None:
    header("Fit and predict", "One thread (s)", "Two (s)", "Speed-up")
    X, y = friedman(200_000, d=10)
    for model in (ClassicELM(random_state=0), ELMRegressor(random_state=0)):

        def job(n_jobs: int, model: Any = model) -> None:
            model.set_params(n_jobs=n_jobs).fit(X, y).predict_distribution(X)

        one, two = seconds(partial(job, 1)), seconds(partial(job, 2))
        row(f"{type(model).__name__}, {len(y):,} rows", one, two, one / two)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (uncelme, hpelm, blas, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    with threadpool_limits(1):
        for name in parser.parse_args().jobs or jobs:
            jobs[name]()
