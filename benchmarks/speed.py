"""What a second thread gains, and what a GPU does. Run it on an idle machine.

python benchmarks/speed.py [threads] [gpu]

"gpu" runs only when named, and needs PyTorch and a GPU.
"""

import argparse
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cases import Array
from threadpoolctl import threadpool_limits

from elmvar import ClassicELM, ELMRegressor, datasets


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The least wall time: a shared machine only ever adds to it."""
    return min(timeit.repeat(work, number=1, repeat=repeats))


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


def threads() -> None:
    header("Fit and predict", "One thread (s)", "Two (s)", "Speed-up")
    X, y = friedman(200_000, d=10)
    for model in (ClassicELM(random_state=0), ELMRegressor(random_state=0)):

        def job(n_jobs: int, model: Any = model) -> None:
            model.set_params(n_jobs=n_jobs).fit(X, y).predict_distribution(X)

        one, two = seconds(partial(job, 1)), seconds(partial(job, 2))
        row(f"{type(model).__name__}, {len(y):,} rows", one, two, one / two)


def gpu(n: int = 1_000_000, cores: int = 8) -> None:
    """A GPU against the same machine's cores. Gaps are the worst row's, in model deviations."""
    import torch

    (X, y), X_new = friedman(n, d=10), friedman(n, d=10, seed=1)[0]
    header("Model", "Device", "Threads", "Fit, predict (s)", "Speed-up", "GPU MB", "Gap: mean, std")
    for model in (ClassicELM(random_state=0), ELMRegressor(random_state=0)):
        model.set_params(device="cuda").fit(X[:500], y[:500]).predict(X[:500], True)  # warms up
        runs = []
        for device, n_jobs in (("cpu", cores), ("cuda", 1), ("cuda", cores // 2)):
            torch.cuda.reset_peak_memory_stats()
            fit = seconds(partial(model.set_params(device=device, n_jobs=n_jobs).fit, X, y))
            start = timeit.default_timer()
            found = model.predict_distribution(X_new)
            predict, std = timeit.default_timer() - start, np.sqrt(found.model_variance)
            runs.append((fit + predict, found.mean, std))
            host_time, host_mean, host_std = runs[0]
            gaps = np.abs([found.mean - host_mean, std - host_std]) / host_std
            row(
                type(model).__name__,
                device,
                n_jobs,
                f"{fit:.1f}, {predict:.1f}",
                f"{host_time / (fit + predict):.1f}×",
                f"{torch.cuda.max_memory_allocated() / 1e6:,.0f}" if device == "cuda" else "",
                "{:.0e}, {:.0e}".format(*gaps.max(axis=1)),
            )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (threads, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    with threadpool_limits(1):
        for name in parser.parse_args().jobs or [name for name in jobs if name != "gpu"]:
            jobs[name]()
