"""`elmvar info`: what a model file holds. It reads only the manifest, and so starts at once."""

import json
from itertools import zip_longest
from pathlib import Path
from typing import Any

from elmvar.cli import console
from elmvar.cli.describe import describe_fit, shortened
from elmvar.cli.models import expecting_a_model
from elmvar.cli.options import JsonFlag, ModelPath
from elmvar.io.names import count, listing
from elmvar.report.formats import percent

_MOST_RANKED = 12  # inputs; the rest share a line
_BAR_CHARACTERS = 30  # for a share of 100%


def info(model: ModelPath, /, *, as_json: JsonFlag = False) -> None:
    """Show a model's columns, their importance, its held-out error and its settings.

    For example:
      elmvar info plots.elm
    """
    from elmvar.storage import archive

    with expecting_a_model(model):
        content, _ = archive.read(model, with_arrays=False)
    try:
        lines = _describe(model, content)
    except archive.MALFORMED as error:
        raise archive.damaged(model, f"{type(error).__name__}: {error}") from error
    if as_json:
        print(json.dumps(content["summary"], indent=2))
    else:
        console.output(*lines)


def _describe(path: Path, content: dict[str, Any]) -> list[str]:
    from elmvar.io.notes import Reading, TableNotes

    summary, readings = content["summary"], TableNotes.from_json(content["notes"]).readings
    names, roles = list(summary["inputs"]), _roles(content["settings"], list(summary["inputs"]))

    def described(name: str, kind: Any) -> str:
        return readings.get(name, Reading(kind)).describe()

    targets = [
        (target["name"], "target", _classes(target) or described(target["name"], "number"))
        for target in summary["targets"]
    ]
    inputs = [
        (n, roles.get(n, "input"), described(n, kind)) for n, kind in summary["inputs"].items()
    ]
    return [
        f"{path}: fitted on {count(summary['rows'], 'row')}",
        *console.aligned(targets + shortened(inputs)),
        *_ranking(names, content["importances"]),
        "",
        *describe_fit(summary),
        *(f"Warning: {console.with_flags(warning)}" for warning in summary["warnings"]),
    ]


def _classes(target: dict[str, Any]) -> str:
    classes = target.get("training", {}).get("classes")
    return f"{len(classes):,} classes: {listing(classes)}" if classes else ""


def _roles(settings: dict[str, Any], names: list[str]) -> dict[str, str]:
    """The inputs that place a row in space or time, which settings give by name or position."""
    place = settings.get("coordinates") or []
    place = place["tuple"] if isinstance(place, dict) else place
    axes = ["longitude", "latitude"] if settings.get("lonlat") else []
    roles = [*zip_longest(place, axes, fillvalue="coordinate"), (settings.get("time"), "time")]
    return {names[c] if isinstance(c, int) else c: role for c, role in roles if c is not None}


def _ranking(names: list[str], shares: list[float] | None) -> list[str]:
    if shares is None or len(names) == 1:  # format 1 did not keep them
        return []
    ranked = sorted(zip(names, shares, strict=True), key=lambda item: -item[1])
    if len(rest := ranked[_MOST_RANKED:]) > 1:
        ranked[_MOST_RANKED:] = [(f"({len(rest):,} others)", sum(share for _, share in rest))]
    rows = [
        (name, percent(share).rjust(len("under 1%")), "#" * round(_BAR_CHARACTERS * min(share, 1)))
        for name, share in ranked
    ]
    return [
        "",
        "Importance: each input's share of how the predictions vary",
        *console.aligned(rows),
    ]
