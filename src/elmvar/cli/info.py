"""`elmvar info`, and the words for a table and a fit, which `fit` and `update` print too.

`info` reads only the model's manifest, and so starts at once.
"""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmvar.cli import console
from elmvar.cli.field import describe_field
from elmvar.cli.options import JsonFlag, ModelPath, expecting_a_model
from elmvar.io.names import MOST_LISTED, aligned, count, figure, listing, percent, short_figure
from elmvar.runtime.atomic import replacing

if TYPE_CHECKING:
    from elmvar.io.columns.notes import Reading
    from elmvar.io.columns.training import TrainingTable


_BAR_CHARACTERS = 30  # for a share of 100%

_MOST_INPUTS = 40  # that get a line each
_SHOWN_IF_FOUND = ("limits", "step")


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
    from elmvar.io.columns.notes import ROW_ROLES, Reading, TableNotes

    summary, notes = content["summary"], TableNotes.from_json(content["notes"])
    names, roles = list(summary["inputs"]), _roles(content["settings"], summary)
    crs = content["columns"].get("crs")

    def described(name: str, kind: Any) -> str:
        return notes.readings.get(name, Reading(kind)).describe()

    targets = [
        (target["name"], "target", _classes(target) or described(target["name"], "number"))
        for target in summary["targets"]
    ]
    targets += [(c, ROW_ROLES[role], "") for role, columns in notes.roles.items() for c in columns]
    kinds = summary["inputs"].items()
    inputs = [(name, roles.get(name, "input"), described(name, kind)) for name, kind in kinds]
    return [
        f"{path}: fitted on {count(summary['rows'], 'row')}",
        *aligned(targets + shortened(inputs)),
        *([f"  The coordinates are in {crs}."] if crs else []),
        *_ranking(names, content["importances"]),
        "",
        *describe_fit(summary, crs),
        "",
        _rows_held(summary),
        *(f"Warning: {console.with_flags(warning)}" for warning in summary["warnings"]),
    ]


def save_model(model: Any, path: Path, *sources: Path) -> None:
    """Save it for no more readers than its ``sources`` have, and say what it holds of them."""
    with replacing(path, sources) as draft:
        model.save(draft)
    console.say(_rows_held(model.summary_), f"Saved {path}")


def _rows_held(summary: dict[str, Any]) -> str:
    """A file of format 1 or 2 does not say, and is taken to hold some."""
    if not summary.get("holds_rows", True):
        return "The model file holds no training rows, only summaries of them."
    return "The model file holds training rows, so share it only as you would share the data."


def _classes(target: dict[str, Any]) -> str:
    classes = target.get("training", {}).get("classes")
    return f"{len(classes):,} classes: {listing(classes)}" if classes else ""


def _roles(settings: dict[str, Any], summary: dict[str, Any]) -> dict[str, str]:
    """The inputs that place a row in space or time, which settings give by name or position."""
    names, place = list(summary["inputs"]), summary.get("coordinates", {})
    axes = ["longitude", "latitude"] if place.get("lonlat") else []
    roles = [*zip_longest(place.get("columns", []), axes, fillvalue="coordinate")]
    for name in ("time", "series", "past_only"):
        given = settings.get(name)
        given = given["tuple"] if isinstance(given, dict) else given
        columns = given if isinstance(given, list) else [given]
        roles += [(column, name.replace("_", " ")) for column in columns]
    return {names[c] if isinstance(c, int) else c: role for c, role in roles if c is not None}


def _ranking(names: list[str], shares: list[float] | None) -> list[str]:
    if shares is None or len(names) == 1:  # format 1 did not keep them
        return []
    ranked = sorted(zip(names, shares, strict=True), key=lambda item: -item[1])
    if len(rest := ranked[MOST_LISTED:]) > 1:
        ranked[MOST_LISTED:] = [(f"({len(rest):,} others)", sum(share for _, share in rest))]
    rows = [
        (name, percent(share).rjust(len("under 1%")), "#" * round(_BAR_CHARACTERS * min(share, 1)))
        for name, share in ranked
    ]
    return ["", "Importance: each input's share of how the predictions vary", *aligned(rows)]


def describe_table(rows: "TrainingTable") -> list[str]:
    """Rows used and skipped, and each column's part and type."""
    table, plan, roles = rows.table, rows.plan, rows.plan.roles
    skipped = f"; skipped {rows.n_skipped:,} without a target" if rows.n_skipped else ""
    lines = [(c, "target", _details(c, plan.others[c], rows)) for c in roles.target]
    for role, word in (("target_std", "known error"), ("weight", "weight")):
        lines += [(c, word, plan.others[c].describe()) for c in getattr(roles, role)]
    lines += [(c, "group", "") for c in roles.group]
    parts = dict.fromkeys(roles.coordinates, "coordinate") | dict.fromkeys(roles.time, "time")
    parts |= dict.fromkeys(roles.series, "series") | dict.fromkeys(roles.past_only, "past only")
    inputs = [(c, parts.get(c, "input"), _details(c, r, rows)) for c, r in plan.inputs.items()]
    lines += [line for line in inputs if line[0] in parts]
    lines += shortened([line for line in inputs if line[0] not in parts])
    lines += [(column, "left out", reason) for column, reason in plan.left_out.items()]
    lines += [(column, "left out", "as you asked") for column in roles.ignore]
    return [f"Read {table.name}: using {count(rows.n_rows, 'row')}{skipped}", *aligned(lines)]


def _details(column: str, reading: "Reading", rows: "TrainingTable") -> str:
    details = [reading.describe()]
    if column in rows.plan.n_categories:
        details.append(count(rows.plan.n_categories[column], "category"))
    if column in rows.date_spans:  # a year that was taken for a day shows here
        details.append(" to ".join(rows.date_spans[column].drop_nulls().dt.to_string("%F")))
    if rows.gaps[column]:
        details.append(count(rows.gaps[column], "gap"))
    for side, word in ((-1, "below"), (1, "above")):
        if rows.censored[column, side]:
            details.append(f"{rows.censored[column, side]:,} {word} a limit")
    return ", ".join(filter(None, details))


def shortened(inputs: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Of very many inputs, those of the commonest description share one line."""
    if len(inputs) <= _MOST_INPUTS:
        return inputs
    usual, n_usual = Counter(line[2] for line in inputs).most_common(1)[0]
    others = [line for line in inputs if line[2] != usual]
    return [*others, (f"({count(n_usual, 'column')})", "input", usual)]


def describe_fit(summary: dict[str, Any], crs: str | None = None) -> list[str]:
    """Each target's held-out error and calibration, and what was chosen for it."""
    lines = []
    for target in summary["targets"]:
        held_out, rows = target["held_out"], []
        if "rmse" in held_out:
            error = f"RMSE {figure(held_out['rmse'])}, R² {held_out['r2']:.3f}"
            rows.append(("Held-out error", f"{error} ({held_out['method']})"))
        elif "log_loss" in held_out:
            scores = f"{percent(held_out['accuracy'])} right, log loss {held_out['log_loss']:.3f}"
            rows.append(("Held-out error", f"{scores} ({held_out['method']})"))
        else:
            rows.append(("Held-out error", "not available; run evaluate on other rows"))
        if "set_size90" in held_out:
            held, size = percent(held_out["coverage90"]), held_out["set_size90"]
            rows.append(("Calibration", f"90% sets hold {held} of these rows' classes"))
            rows.append(("", f"they have {size:.2f} classes on average; evaluate tests them"))
        elif "coverage90" in held_out:
            held = percent(held_out["coverage90"])
            rows.append(("Calibration", f"90% intervals set from these errors hold {held} of them"))
            rows.append(("", "that is no test: run evaluate on other rows"))
        else:
            rows.append(("Calibration", "not checked; run evaluate on other rows"))
        rows += _since_the_fit(summary)
        if n_scored := target.get("conformal_rows"):
            rows.append(("Conformal", f"intervals set from {count(n_scored, 'fresh row')}"))
        for label, value in target["chosen"].items():
            if label in _SHOWN_IF_FOUND and value in (None, [None, None]):
                continue
            if label == "field":
                rows += describe_field(target, summary, crs)
                continue
            title = label[:1].upper() + label[1:].replace("_", " ")
            is_nested = isinstance(value, list) and all(isinstance(item, dict) for item in value)
            for index, item in enumerate(value if is_nested else [value]):
                rows.append(("" if index else title, _setting(item)))
        lines += [f"{summary['estimator']} for {target['name']}", *aligned(rows)]
    return lines


def _since_the_fit(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    updates = summary.get("updates", {})
    if updates.get("count"):
        is_current = summary["estimator"] == "ClassicELM"
        stale = f"; the figures above are of the first {count(updates['first_rows'], 'row')}"
        yield "Updated", count(updates["count"], "time") + ("" if is_current else stale)
    if n_rows := updates.get("recalibrated_rows"):
        yield "Recalibrated", f"on {count(n_rows, 'row')}"


def _family(family: dict[str, Any]) -> str:
    """What matters most; ``info --json`` has the rest."""
    if not {"weight", "name"} <= family.keys():
        known = {name: item for name, item in family.items() if item is not None}
        return ", ".join(f"{name.replace('_', ' ')} {_part(item)}" for name, item in known.items())
    line = f"{percent(family['weight']):>4} {family['name']}"
    if {"members", "neurons", "activation"} <= family.keys():
        return f"{line}: {family['members']} × {family['neurons']} {family['activation']} neurons"
    rest = {name: item for name, item in family.items() if name not in ("weight", "name")}
    return f"{line}: {_family(rest)}" if rest else line


def _part(value: Any) -> str:
    """A setting within another, with brackets round each group of figures."""
    groups = value if isinstance(value, list) else [value]
    if groups and all(isinstance(group, dict) for group in groups):
        return " + ".join(f"({_family(group)})" for group in groups)
    return _setting(value)


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return _family(value)
    if isinstance(value, list):
        more = f" and {len(value) - MOST_LISTED:,} more" * (len(value) > MOST_LISTED)
        return ", ".join(map(_setting, value[:MOST_LISTED])) + more
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    return short_figure(value) if isinstance(value, float) else str(value)
