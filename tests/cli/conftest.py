import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from elmvar.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pl.read_csv(io.StringIO(self.out))


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ELMVAR_DEBUG", raising=False)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def plots_model(tmp_path_factory):
    """`ELMRegressor` on the simulated field trial."""
    path = tmp_path_factory.mktemp("plots") / "plots.elm"
    flags = ["--target", "yield", "--effort", "quick", "-o", str(path)]
    assert main(["fit", str(EXAMPLES / "plots.csv"), *flags]) == 0
    return path


@pytest.fixture(scope="session")
def curve():
    """Simulated numbers without gaps: inputs a and b, and targets y and z."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 3, (2, 150)).round(4)
    y, z = np.sin(a) + b + rng.normal(0, 0.1, 150), 100 * a + rng.normal(0, 5, 150)
    return pl.DataFrame({"a": a, "b": b, "y": y.round(4), "z": z.round(2)})


@pytest.fixture
def fit_curve(run, curve):
    """Fit a small `ClassicELM` to curve.csv, as model.elm."""
    curve.drop("z").write_csv("curve.csv")

    def fit_curve(*flags, data="curve.csv"):
        small = ("--classic", "--members", 3, "--neurons", 10)
        return run("fit", data, "--target", "y", "-o", "model.elm", *small, *flags)

    return fit_curve
