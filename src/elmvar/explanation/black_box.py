"""All that an explanation asks of a model: its predictions at coded rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from elmvar.linalg.backend import Array


def means_at(model: Any, pieces: Iterable[Array]) -> Array:
    """The predicted means at pieces of coded rows, one piece after another: (n, targets)."""
    blocks = model._map_coded(iter(pieces), lambda ensemble, rows: ensemble.mean(rows))
    return np.vstack([np.column_stack(block) for block in blocks])
