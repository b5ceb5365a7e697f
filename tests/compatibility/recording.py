"""Save small models with their answers, and a release's public surface.

Run this once for each released format, with that release on the path. Never rewrite its files.

    python tests/compatibility/recording.py v2
"""

import inspect
import json
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl

import elmvar
from elmvar import ClassicELM, ELMRegressor
from elmvar.cli import main
from elmvar.cli.app import build_app

SAVED = Path(__file__).parent / "saved"
MODULES = [
    "",
    ".datasets",
    ".diagnostics",
    ".init",
    ".metrics",
    ".plot",
    ".prediction",
    ".selection",
]
FORMS = ["homoskedastic", "heteroskedastic", "bias-reduced", "S1", "S2", "S3"]
FORMS += ["pooled-homoskedastic", "pooled-heteroskedastic"]


def table(n, seed):
    """Simulated rows. Those of seed 1 stray outside the others' range and levels."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.random((3, n)) * (1 + 0.3 * seed)
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "gappy": pl.Series(np.where(rng.random(n) < 0.15, np.nan, np.exp(4 * c))).fill_nan(
                None
            ),
            "soil": rng.choice(["clay", "loam", "sand", "peat"][: 3 + seed], n),
            "day": np.datetime64("2020-01-01") + rng.integers(900, size=n),
        }
    )


def regressors():
    rng, rows = np.random.default_rng(5), table(400, 0)
    a, b, noise = rows["a"].to_numpy(), rows["b"].to_numpy(), rng.normal(size=400)
    wave = np.sin(5 * a) + b + (rows["soil"] == "clay").to_numpy()
    numbers, stations = rows["a", "b"], np.arange(400) // 4
    spoilt = wave + 0.1 * noise + 50 * (np.arange(400) < 4)
    yield "steps", {}, numbers, 2 * (a > 0.5) * (b > 0.3) + np.abs(a - b) + 0.05 * noise, {}
    yield "kink", {}, numbers, np.abs(a + b - 1) + (a > 0.7) / 4 + 0.05 * noise, {}
    yield "stairs", {}, numbers[:150], (np.floor(3 * a) + (b > 0.5) + 0.1 * noise)[:150], {}
    yield "waves", {}, numbers, np.sin(9 * a) * np.cos(7 * b) + 0.1 * noise, {}
    yield "log", {"target_transform": "log"}, rows, np.exp(wave + 0.5 * a * noise), {}
    yield "groups", {}, rows, wave + noise[stations], {"groups": stations}
    yield "bounds", {"bounds": (0, 2)}, rows, (wave + 0.4 * noise).clip(0, 2), {}
    yield "counts", {"bounds": (0, None)}, numbers, rng.poisson(4 * a), {"sample_weight": 1 + b}
    yield "robust", {"robust": True}, rows, spoilt, {}
    yield "targets", {}, numbers, np.column_stack([a * b + 0.1 * noise, np.exp(3 * a + noise)]), {}


def answers(model, rows):
    """Each answer with the standard deviation that its error is judged against."""
    found, by = model.predict_distribution(rows), np.arange(len(rows)) % 3
    parts = [found.sampling_variance, found.weight_variance, found.bias_variance]
    values = {
        "mean": (model.predict(rows), found.std),
        "stds": (np.sqrt([*parts, found.noise_variance]), found.std),
        "interval": (found.interval(0.9), found.std),
        "band": (found.interval(0.8, "confidence"), found.std),
        "exceedance": (found.exceedance(1.0), 1),
        "extrapolating": (found.extrapolating, 1),
    }
    if getattr(model, "variance", "S1") in ("S1", "homoskedastic", *FORMS[-2:]):
        total = model.predict_total(rows, 0.5, by)
        values["totals"] = ([total.mean, *total.interval(0.9)], total.std)
        for kind in ("confidence", "prediction"):
            values[f"{kind} draws"] = (model.sample(rows, 3, kind, random_state=0), found.std)
    return {name: (np.array(value, dtype=float), std) for name, (value, std) in values.items()}


def new_rows(model):
    return table(12, 1).select(list(model.feature_names_in_))


def record_models(prefix):
    models = {}
    for name, settings, X, y, extras in regressors():
        model = ELMRegressor(6 if X.width == 2 else 4, 8, random_state=0, **settings)
        models[name] = model.fit(X, y, **extras)
    numbers = table(120, 0)["a", "b"]
    y = np.sin(5 * numbers["a"].to_numpy()) + 0.2 * np.random.default_rng(2).normal(size=120)
    for form in FORMS:
        model = ClassicELM(3, 6, variance=form, jackknife=form == "S2", random_state=0)
        models[form] = model.fit(numbers, y)
    for name, model in models.items():
        model.save(SAVED / f"{prefix}-whole-{name}.elm")
    with tempfile.TemporaryDirectory() as folder:
        rows = table(120, 0).with_columns(y=y)
        rows.write_csv(f"{folder}/t.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
        path = SAVED / f"{prefix}-whole-command-line.elm"
        size = ["--members", "2", "--neurons", "8"]
        main(["fit", f"{folder}/t.csv", "--target", "y", "-o", str(path), *size])
    for path in SAVED.glob(f"{prefix}-whole-*.elm"):
        model = elmvar.load(path)
        found = {
            name: value.tolist() for name, (value, _) in answers(model, new_rows(model)).items()
        }
        path.with_suffix(".json").write_text(json.dumps({"summary": model.summary_, **found}))


def arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    empty = inspect.Parameter.empty
    return [
        [p.name, p.kind.name, None if p.default is empty else repr(p.default)]
        for p in parameters
        if not p.name.startswith("_")
    ]


def python_surface():
    """Every public name, with its arguments' names, kinds and defaults."""
    found = {}
    for module in (import_module(f"elmvar{name}") for name in MODULES):
        for name in module.__all__:
            item = getattr(module, name)
            found[f"{module.__name__}:{name}"] = arguments(item)
            own = [c for c in getattr(item, "__mro__", ()) if c.__module__.startswith("elmvar")]
            members = {m for c in own for m in [*vars(c), *vars(c).get("__annotations__", ())]}
            for member in sorted(m for m in members if m[0] != "_" and "_request" not in m):
                found[f"{module.__name__}:{name}.{member}"] = arguments(getattr(item, member, None))
    return found


def command_surface():
    app = build_app()
    return {
        command: sorted(
            name
            for argument in app[command].assemble_argument_collection()
            for name in argument.names
            if name.startswith("-") and name not in argument.negatives
        )
        for command in app
        if not command.startswith("-")
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record_models(sys.argv[1])
    surface = {"python": python_surface(), "commands": command_surface()}
    (SAVED / f"{sys.argv[1]}-surface.json").write_text(json.dumps(surface))
