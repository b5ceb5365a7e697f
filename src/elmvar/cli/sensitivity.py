"""`elmvar sensitivity`: which inputs matter over a region."""

import json
from typing import TYPE_CHECKING, Any

from elmvar.cli import console, options
from elmvar.io.names import aligned, level_percent, listing

if TYPE_CHECKING:
    from elmvar.data.space import Space
    from elmvar.explanation.sobol import Sensitivity


def sensitivity(
    model: options.ModelPath,
    /,
    *,
    ranges: options.RangeFlag = (),
    levels: options.LevelsFlag = (),
    level: options.Level = options.USUAL_LEVEL,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """See which inputs matter, by Sobol's indices.

    They are each input's share of the variance of the prediction, alone (first
    order) and in all (total), when the inputs vary independently. An input
    without --range or --levels varies as it did in training.

    For example:
      elmvar sensitivity plots.elm
      elmvar sensitivity plots.elm --range nitrogen=50:200 --levels soil=Clay,Loam

    Parameters
    ----------
    seed
        Another seed integrates over other points.
    """
    from elmvar.explanation.sobol import sobol_indices

    fitted, columns = options.load_model(model, hardware)
    given = options.read_space(columns, ranges, levels)
    if others := [name for name in columns.inputs if name not in given]:
        console.notes([f"Varied as in training: {listing(others)}."])
    indices = sobol_indices(fitted, _completed(given, fitted), seed, level)
    if as_json:
        print(json.dumps(_as_json(indices), indent=2))
    else:
        console.output(*_as_text(indices))


def _completed(given: dict[str, Any], model: Any) -> "Space":
    """The inputs that were not given take the training rows' values, which are kept coded."""
    import numpy as np

    from elmvar.data.space import Levels, Space, read_dimension
    from elmvar.explanation.black_box import training_rows

    layout, seen = model._layout, np.sort(training_rows(model), axis=0).T
    dimensions = [
        read_dimension(given[name], layout, index) if name in given else Levels(codes, codes)
        for index, (name, codes) in enumerate(zip(layout.labels, seen, strict=True))
    ]
    return Space(tuple(dimensions), layout)


def _as_json(indices: "Sensitivity") -> dict[str, Any]:
    def of_input(index: int, target: int) -> dict[str, Any]:
        def pick(values: Any) -> float:
            return float(values.reshape(len(indices.names), -1)[index, target])

        entry: dict[str, Any] = {"name": indices.names[index]}
        for kind in ("first_order", "total"):
            entry[kind] = pick(getattr(indices, kind))
            entry[f"{kind}_interval"] = [*map(pick, getattr(indices, f"{kind}_interval"))]
        return entry

    targets = [
        {"name": name, "inputs": [of_input(i, target) for i in range(len(indices.names))]}
        for target, name in enumerate(indices.target_names)
    ]
    share = indices.extrapolating_share
    return {"level": indices.level, "extrapolating_share": share, "targets": targets}


def _as_text(indices: "Sensitivity") -> list[str]:
    def cells(entry: dict[str, Any], kind: str) -> tuple[str, str]:
        return f"{entry[kind]:.3f}", "{:.3f} to {:.3f}".format(*entry[f"{kind}_interval"])

    interval, lines = f"{level_percent(indices.level)} interval", []
    for target in _as_json(indices)["targets"]:
        entries = sorted(target["inputs"], key=lambda entry: -entry["total"])
        rows = [(e["name"], *cells(e, "first_order"), *cells(e, "total")) for e in entries]
        table = aligned([("Input", "First order", interval, "Total", interval), *rows])
        lines += ["", f"Shares of the variance of {target['name']}", *table]
    return lines[1:]
