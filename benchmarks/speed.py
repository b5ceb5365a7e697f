"""Speed as a ratio to a peer in the same run, on one thread. Run it on an idle machine.

make benchmark-setup && python benchmarks/speed.py [uncelme] [hpelm] [blas] [threads]

"gpu" runs only when named, and needs PyTorch and a GPU.
"""

import argparse
import contextlib
import io
import sys
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
from cases import Array
from threadpoolctl import threadpool_limits

from elmvar import ClassicELM, ELMRegressor, datasets
from elmvar.init import Uniform
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Layer
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import Sketch
from elmvar.terms import family as families

Shape = tuple[int, int | None, str]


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
        their_fit = seconds(partial(peer.fit, X, y), 3)
        their_predict = seconds(partial(their_variance, peer, X_new, form), 3)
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
    turns = [(seconds(partial(ours.fit, X, y)), seconds(theirs)) for _ in range(5)]
    own, other = map(min, zip(*turns, strict=True))
    header("One ELM, N = 1,000, 200,000 rows", "hpelm (s)", "Ratio", "Ratio to one syrk")
    row(own, other, own / other, own / products(200_000, [(1000, None, "f8")]))


def products(n: int, shapes: list[Shape]) -> float:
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

    for n in (200_000, 1_000_000):
        X, y = friedman(n, d=10)
        with noting_products() as rows_by_shape:
            own = seconds(partial(ELMRegressor(random_state=0).fit, X, y))
        bare = sum(products(rows, [shape]) for shape, rows in rows_by_shape.items())
        row(f"ELMRegressor, {n:,} rows", own, bare, own / bare)


@contextlib.contextmanager
def noting_products() -> Iterator[Counter[Shape]]:
    """The regressor chooses its own sizes, so count the rows that each product sees."""
    rows: Counter[Shape] = Counter()

    def noting(owner: Any, name: str, shapes: Callable[..., tuple[int, list[Shape]]]) -> Any:
        original = getattr(owner, name)

        def noted(*arguments: Any, **options: Any) -> Any:
            count, seen = shapes(*arguments)
            for shape in seen:
                rows[shape] += count
            return original(*arguments, **options)

        return patch.object(owner, name, noted)

    def sketched(member: Member, cells: Any, _: Array, signs: Array) -> tuple[int, list[Shape]]:
        dtype = cells[0][2].dtype.str
        return len(signs), [(member.rank, None, dtype), (signs.shape[1], member.rank, dtype)]

    def square(layer: Layer, inputs: Array) -> tuple[int, list[Shape]]:
        return inputs.shape[1], [(layer.n_neurons, layer.n_neurons, "f8")]

    with (
        noting(Layer, "hidden", lambda it, X, *_: (X.shape[1], [(it.n_neurons, len(X), "f8")])),
        noting(Gram, "of", lambda it, X, *_: (X.shape[1], [(it.n_neurons + 1, None, "f8")])),
        noting(Member, "by_cell", lambda it, X: square(it.layer, X)),
        noting(families, "penalty_path", lambda it, _, __, X: square(it, X)),
        noting(Sketch, "of", sketched),
    ):
        yield rows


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
    jobs = {job.__name__: job for job in (uncelme, hpelm, blas, threads, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    with threadpool_limits(1):
        for name in parser.parse_args().jobs or [name for name in jobs if name != "gpu"]:
            jobs[name]()
