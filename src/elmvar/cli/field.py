"""The words for a fitted field, as a paper would quote its variogram."""

from importlib.util import find_spec
from typing import Any

from elmvar.io.names import count, figure

_MODELS = {
    0.5: "exponential, exp(−h/range)",
    1.5: "Matérn 3/2, in √3·h/range",
    2.5: "Matérn 5/2, in √5·h/range",
}


def describe_field(
    target: dict[str, Any], summary: dict[str, Any], crs: str | None = None
) -> list[tuple[str, str]]:
    """Rows of a label and a text, from ``summary_`` and one of its targets."""
    from elmvar.data.points import unit_of

    field, columns = target["chosen"]["field"], summary["coordinates"]["columns"]
    unit = f"the units of {columns[0]} and {columns[1]}"
    unit = field["distance_unit"] or (unit_of(crs) if crs and find_spec("pyproj") else unit)
    time = summary.get("time", {}).get("column")
    steps = f"units of {time}" if time and summary["inputs"][time] != "date" else "days"
    parts = field["components"]
    sill = field["nugget"] + sum(part["variance"] for part in parts)
    lines = [
        f"{_scale(target)} less {'the drift' if field.get('drift', True) else 'its mean'}, kriged "
        f"from the nearest {field['neighbours']} of {count(field['sites'], 'point')}",
        f"model {_MODELS[field['smoothness']]}, for distances h in {unit}",
        "fitted by restricted likelihood under weak priors",
        f"sill {figure(sill)}, of which nugget {figure(field['nugget'])}",
        *(f"partial sill {figure(part['variance'])}, {_reach(part, steps)}" for part in parts),
        f"anisotropy {field['anisotropy']:.2f}, longest at {field['azimuth']:.0f}° east of north; "
        "a range is the geometric mean of both axes",
    ]
    if "depth_scale" in field:
        lines.append(f"one unit of {columns[2]} is a distance of {figure(field['depth_scale'])}")
    return [("" if index else "Field", line) for index, line in enumerate(lines)]


def _scale(target: dict[str, Any]) -> str:
    name, field = target["name"], target["chosen"]["field"]
    if "log_shift" not in field:  # format 2 did not record it
        return f"{name} or a logarithm of it,"
    if (shift := field["log_shift"]) is not None:
        return f"ln({name} {'−' if shift < 0 else '+'} {figure(abs(shift), 4)})"
    return f"ln({name})" if target["chosen"]["target_transform"] == "log" else name


def _reach(part: dict[str, Any], steps: str) -> str:
    place = {None: "shared by all sites", 0: "each site's own"}.get(part["range"])
    lasting = f", fading by 1/e in {figure(part['duration'])} {steps}" if part["duration"] else ""
    return (place or f"range {figure(part['range'])}") + lasting
