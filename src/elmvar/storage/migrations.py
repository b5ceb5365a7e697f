"""Migrations, JSON to JSON: each turns one released format's content into the next one's."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

# Format 1's records were named for that release's classes.
_ESTIMATORS = {"ELMRegressor": "regressor", "ClassicELM": "classic"}
_KINDS = {
    "ActivationAware": "activation-aware weights",
    "BlendedEnsemble": "blend",
    "Category": "category",
    "ClassicEnsemble": "classic",
    "ErrorShape": "shape",
    "EvenlySpaced": "evenly spaced weights",
    "Fixed": "fixed weights",
    "Layer": "layer",
    "Layout": "columns",
    "Member": "member",
    "NoiseModel": "noise",
    "Normal": "normal weights",
    "Outcome": "outcome",
    "Partition": "partition",
    "QuadraticForm": "eigenpairs",
    "SamplingVariance": "sampling variance",
    "Scaling": "scaling",
    "Signal": "signal",
    "Sketch": "sketch",
    "Territory": "domain",
    "TriangularForm": "bands",
    "Uniform": "uniform weights",
}
_KEYS = {
    "clue_knots": "feature_knots",
    "evidence": "effective_n",
    "gap_doubt": "gap_novelty",
    "layer": "basis",
    "territory": "domain",
}


def migrate(content: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_format_1, _from_format_2)[version - 1 :]:
        content = step(content)
    return content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    # The command line, which leaves notes, read durations in hours. Python read them in days.
    durations: dict[str, Any] = {
        "duration_unit": "h" if content["notes"] else "D",
        "untyped": {"tuple": []},
    }
    return {
        "estimator": _ESTIMATORS[content["estimator"]],
        "settings": {name: _migrated(value) for name, value in content["settings"].items()},
        "columns": _migrated(content["layout"]) | durations,
        "models": _migrated(content["ensembles"]),
        "background": None,
        "importances": None,
        "summary": content["summary"],
        "notes": content["notes"],
    }


def _migrated(value: Any) -> Any:
    match value:
        case list():
            return [_migrated(item) for item in value]
        case {"tuple": items}:
            return {"tuple": _migrated(items)}
        case {"record": name, "fields": fields}:
            record = {"record": _KINDS[name]}
            record |= {_KEYS.get(key, key): _migrated(item) for key, item in fields.items()}
            return _with_terms(record) if name == "BlendedEnsemble" else record
    return value


def _with_terms(blend: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held all the members in one list, family after family."""
    keys = ("members", "sketches", "family_sizes", "family_weights")
    members, sketches, sizes, weights = (blend.pop(key)["tuple"] for key in keys)
    if not sum(sizes) == len(members) == len(sketches):
        raise ValueError("its families claim members that it does not have")
    parts = {"members": iter(members), "sketches": iter(sketches)}
    terms = [
        {"record": "term", "weight": weight, "leverage_weight": weight}
        | {key: {"tuple": list(islice(items, size))} for key, items in parts.items()}
        for size, weight in zip(sizes, weights, strict=True)
    ]
    preprocessor = {"record": "preprocessor", "log": blend["outcome"]["log"]}
    preprocessor |= {key: blend.pop(key) for key in ("scaling", "offset", "scale")}
    return blend | {"terms": {"tuple": terms}, "preprocessor": preprocessor}


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 held some of a model's facts only in its summary."""
    summary, models = content["summary"], _with_transforms(content["models"])
    for model, target in zip(models["tuple"], summary["targets"], strict=True):
        if model["record"] == "classic":
            model["alpha"] = target["chosen"]["alpha"]
    methods = {target["held_out"].get("method") for target in summary["targets"]}
    statistics = (target.get("training", {}) for target in summary["targets"])
    training = {
        "record": "training",
        "n_rows": summary["rows"],
        "first_rows": summary.get("updates", {}).get("first_rows", summary["rows"]),
        "by_row": methods <= {None, "leave-one-out", "5-fold refits"},
        "placement": _placement(summary),
        "targets": _tuple(
            {"record": "target statistics", **entry, "quantiles": _tuple(entry["quantiles"])}
            for entry in statistics
            if "mean" in entry
        ),
    }
    settings = dict(content["settings"])
    if settings.get("robust") is False:  # which was the default
        settings["robust"] = "auto"
    return content | {"models": models, "training": training, "settings": settings}


def _placement(summary: dict[str, Any]) -> dict[str, Any]:
    position, places = list(summary["inputs"]).index, summary.get("coordinates", {})
    periods = [summary["time"]] if "time" in summary else summary.get("dates", [])
    return {
        "record": "placement",
        "coordinates": _tuple(map(position, places.get("columns", []))),
        "lonlat": places.get("lonlat", False),
        "extent": _tuple(summary.get("extent", [])),
        "time": position(summary["time"]["column"]) if "time" in summary else None,
        "periods": _tuple(_tuple([position(p["column"]), p["first"], p["last"]]) for p in periods),
    }


def _tuple(items: Iterable[Any]) -> dict[str, Any]:
    return {"tuple": list(items)}


def _with_transforms(value: Any) -> Any:
    """Format 2 had a flag for the logarithm."""
    match value:
        case list():
            return [_with_transforms(item) for item in value]
        case {"record": "preprocessor" | "outcome" as kind, "log": log, **rest}:
            transform = {"record": "log" if log else "identity"}
            return {"record": kind, "transform": transform, **_with_transforms(rest)}
        case dict():
            return {key: _with_transforms(item) for key, item in value.items()}
    return value
