"""Open the model file that a command was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import elmvar
from elmvar.cli.options import USUAL_HARDWARE, Hardware

if TYPE_CHECKING:
    from elmvar.io.matching import ModelColumns


def load_model(path: Path, hardware: Hardware = USUAL_HARDWARE) -> tuple[Any, "ModelColumns"]:
    """The model, and what `elmvar.io.matching.open_for_model` needs to read a file for it."""
    from elmvar.io.matching import ModelColumns

    with expecting_a_model(path):
        model = elmvar.load(path)
    return model.set_params(**hardware.settings()), ModelColumns.of(model)


@contextmanager
def expecting_a_model(path: Path) -> Iterator[None]:
    """Explain the usual slips: no such file, or the table where the model belongs."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}. elmvar fit writes one.")
    try:
        yield
    except ValueError as error:
        from elmvar.io.writing import is_table_name

        if is_table_name(path):
            raise ValueError(f"{path} is not a model. The model file comes first.") from error
        raise
