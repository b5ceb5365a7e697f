"""Save small models with their answers, and a release's public surface.

Run this as a format is released. It writes only the current format's files, so those of earlier
releases stay as they are.

    python tests/compatibility/recording.py v3
"""

import inspect
import json
import sys
import tempfile
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

import elmvar
from elmvar import ClassicELM, ELMClassifier, ELMRegressor, init
from elmvar.cli import main
from elmvar.cli.app import build_app
from elmvar.settings import EFFORTS
from elmvar.storage.archive import FORMAT_VERSION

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
SEMIDEFINITE = ("homoskedastic", "S1", "pooled-homoskedastic", "pooled-heteroskedastic")
# Budgets that keep the files small. They size a model, and play no part in what it predicts.
SMALL = {
    "quick": replace(EFFORTS["quick"], neurons=8, member_neurons=4, width=6, kernel_rows=20),
    "normal": replace(EFFORTS["normal"], neurons=8, member_neurons=4, width=6),
}
SMALL_PROBES = 64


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


def wave(rows):
    return np.sin(5 * rows["a"].to_numpy()) + rows["b"].to_numpy()


def noise(n):
    return np.random.default_rng(5).normal(size=n)


def regressor(*sizes, effort="quick", **settings):
    return ELMRegressor(*sizes, effort=effort, random_state=0, **settings)


def tables():
    """Models of independent rows."""
    rows = table(600, 0)
    numbers, a, b, scatter = rows["a", "b"], rows["a"].to_numpy(), rows["b"].to_numpy(), noise(600)
    detail = np.sin(25 * a) * np.cos(20 * b)
    yield "refined", regressor().fit(numbers, wave(rows) + detail + 0.05 * scatter)
    stairs = wave(rows) + (b > 0.5) + 0.05 * scatter
    yield "kernels", regressor(effort="normal").fit(numbers[:40], stairs[:40])
    model = regressor(effort="normal").fit(numbers[:20], wave(rows)[:20] + 0.05 * scatter[:20])
    yield "updated-kernel", model.partial_fit(numbers[20:30], wave(rows)[20:30])
    piled = np.where(scatter > 4 * b - 2, 0, 2 + np.exp(np.roll(scatter, 1) * (a > 0.5)))
    yield "piles", regressor(2, 4).fit(numbers, piled)
    counts = np.random.default_rng(5).poisson(4 * a)[:100]
    several = np.column_stack([counts, np.exp(3 * a + 0.3 * scatter)[:100]])
    yield "targets", regressor(2, 4, robust=True).fit(numbers[:100], several, 1 + b[:100])
    level = np.arange(120) % 40
    named = rows[:120].with_columns(soil=np.char.add("soil ", level.astype(str)))["a", "soil"]
    yield "levels", regressor(2, 4).fit(named, wave(rows)[:120] + scatter[level])
    y = (wave(rows) + 0.2 * scatter)[:80]
    limited = {"censored": np.where(y < 0, -1, 0), "y_std": 0.05 + 0.2 * b[:80]}
    yield "censored", regressor(2, 4).fit(rows[:80], y.clip(0), **limited)
    yield (
        "groups",
        regressor(2, 4).fit(numbers[:80], y + scatter[:20].repeat(4), groups=np.arange(80) // 4),
    )
    runs = np.exp(2 * wave(rows))[:25]
    yield "exact", regressor(noise="none").fit(numbers[:25], runs)
    yield (
        "recalibrated",
        regressor(2, 4).fit(numbers[:40], y[:40]).recalibrate(numbers[40:80], y[40:] + 1),
    )
    later = table(60, 1)["a", "b", "soil"]
    model = regressor(2, 4).fit(rows[:80, later.columns], y)
    yield "updated", model.partial_fit(later, wave(later) + 0.2 * noise(60))


def in_service():
    rows, scatter = table(600, 0), noise(600)
    numbers, a = rows["a", "b"], rows["a"].to_numpy()
    y = wave(rows) + 0.1 * scatter
    model = regressor(effort="normal", monotonic_cst={"b": 1})
    yield "monotonic", model.fit(numbers, y + np.sin(90 * a))
    model = regressor(2, 4, keep_rows=False).fit(rows[:200, ["a", "b", "soil"]], y[:200])
    yield "shared", model.conformalize(rows[200:260, ["a", "b", "soil"]], y[200:260])
    cheap = y + scatter
    several = np.column_stack([np.where(np.arange(600) % 3, np.nan, 2 * cheap + a), cheap])
    yield "informed", regressor(2, 4).fit(numbers[:90], several[:90])
    grid = pl.DataFrame(np.indices((4, 4)).reshape(2, -1).T / 3, ["a", "b"])
    grid = pl.concat([grid] * 3)
    yield "grid", regressor(effort="normal").fit(grid, wave(grid) + 0.02 * scatter[:48])


def places_and_times():
    rows, scatter = table(240, 0), noise(240)
    skewed = np.exp(2 * wave(rows) + scatter * np.where(rows["a"] > 0.5, 0.6, 0.1)) - 1
    model = regressor(2, 4, coordinates=("a", "b"))
    yield "coordinates", model.fit(rows["a", "b"], skewed)
    days = np.arange(240) // 8 * 30
    visits = rows["a", "b"][np.arange(240) % 8].with_columns(day=np.datetime64("2020-01-01") + days)
    y = wave(visits) + np.sin(days / 58) + days / 500 + 0.2 * scatter
    yield "space-time", regressor(2, 4, coordinates=("a", "b"), lonlat=True).fit(visits, y)
    yield "time", regressor(2, 4, coordinates=("a", "b"), time="day").fit(visits, y)
    series, month = np.indices((3, 48)).reshape(2, -1)
    days = (np.datetime64("2017-01") + month).astype("datetime64[D]")
    sales = rows[:144, ["a"]].with_columns(
        soil=np.array(["clay", "loam", "sand"])[series], day=days
    )
    y = np.exp(series + np.sin(np.pi * month / 6) / 3 + rows["a"][:144] / 2 + scatter[:144] / 20)
    yield "series", regressor(time="day", series="soil", horizon=3).fit(sales, y)


def classifiers():
    rows, later = table(60, 0)["a", "b", "soil"], table(40, 1)["a", "b", "soil"]

    def labels(rows):
        return np.array(["low", "middle", "high"])[np.digitize(wave(rows), [0.3, 1.2])]

    model = ELMClassifier(effort="quick", random_state=0).fit(rows, labels(rows))
    yield "classifier", model.partial_fit(later, labels(later))


def classics():
    rows = table(120, 0)["a", "b"]
    y, rng = wave(rows) + 0.2 * noise(120), np.random.default_rng(0)
    starts = {
        "homoskedastic": init.Uniform(),
        "S1": init.ActivationAware(),
        "pooled-heteroskedastic": init.Fixed(rng.normal(size=(3, 2, 4)), rng.normal(size=(3, 4))),
    }
    for form, start in starts.items():
        yield form, ClassicELM(3, 4, init=start, variance=form, random_state=0).fit(rows, y)
    model = ClassicELM(3, 6, init=init.Normal(), variance="S3", random_state=0)
    yield "S3", model.fit(rows[:30], y[:30])
    model = ClassicELM(1, 4, init=init.EvenlySpaced(), variance="homoskedastic")
    model.fit(rows[:40, ["a"]], y[:40]).partial_fit(rows[40:80, ["a"]], y[40:80])
    yield "classic-updated", model.recalibrate(rows[80:, ["a"]], y[80:] + 1)


RECIPES = (tables, in_service, places_and_times, classifiers, classics)


def answers(model, rows):
    """Each answer with the standard deviation that its error is judged against."""
    if isinstance(model, ELMClassifier):
        given = {"probabilities": model.predict_proba(rows), "sets": model.predict_set(rows, 0.8)}
        return {name: (np.array(value, dtype=float), 1) for name, value in given.items()}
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
    if getattr(model, "variance", "S1") in SEMIDEFINITE:
        total = model.predict_total(rows, 0.5, by)
        values["totals"] = ([total.mean, *total.interval(0.9)], total.std)
        for kind in ("confidence", "prediction"):
            values[f"{kind} draws"] = (model.sample(rows, 3, kind, random_state=0), found.std)
    return {name: (np.array(value, dtype=float), std) for name, (value, std) in values.items()}


def new_rows(model):
    return table(12, 1).select(list(model.feature_names_in_))


def record_models(prefix):
    for path in SAVED.glob(f"{prefix}-whole-*"):
        path.unlink()
    for recipe in RECIPES:
        for name, model in recipe():
            model.save(SAVED / f"{prefix}-whole-{name}.elm")
    with tempfile.TemporaryDirectory() as folder:
        rows = table(60, 0)
        rows = rows.with_columns(y=wave(rows) + 0.2 * noise(60))
        rows.write_csv(f"{folder}/t.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
        path = SAVED / f"{prefix}-whole-command-line.elm"
        size = ["--members", "2", "--neurons", "4"]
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
    if sys.argv[1:] != [f"v{FORMAT_VERSION}"]:
        sys.exit(f"This elmvar can record only its own format, v{FORMAT_VERSION}.")
    warnings.simplefilter("ignore")
    with (
        mock.patch.dict(EFFORTS, SMALL),
        mock.patch("elmvar.models.regressor.fit.PROBES", SMALL_PROBES),
    ):
        record_models(sys.argv[1])
    surface = {"python": python_surface(), "commands": command_surface()}
    (SAVED / f"{sys.argv[1]}-surface.json").write_text(json.dumps(surface))
