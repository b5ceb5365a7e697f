"""`elmvar info`: what a model file holds."""

import json

from elmvar.cli import console
from elmvar.cli.describe import describe_fit, shortened
from elmvar.cli.models import load_model
from elmvar.cli.options import JsonFlag, ModelPath
from elmvar.io.names import count


def info(model: ModelPath, /, *, as_json: JsonFlag = False) -> None:
    """Show a model's columns, held-out error and settings.

    For example:
      elmvar info plots.elm
    """
    fitted, columns = load_model(model)
    summary = fitted.summary_
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    targets = [(name, "target", reading.describe()) for name, reading in columns.targets.items()]
    inputs = [(name, "input", reading.describe()) for name, reading in columns.inputs.items()]
    console.output(
        f"{model}: fitted on {count(summary['rows'], 'row')}",
        *console.aligned(targets + shortened(inputs)),
        "",
        *describe_fit(summary),
        *(f"Warning: {console.with_flags(warning)}" for warning in summary["warnings"]),
    )
