"""A model file whose record of its columns was altered is refused in words."""

import numpy as np
import polars as pl
import pytest

import elmvar
from elmvar.io.columns.matching import ModelColumns
from elmvar.storage import archive


@pytest.mark.parametrize("key", ["names", "kinds", "zones", "untyped", "duration_unit"])
def test_altered_columns(tmp_path, key):
    rows = pl.DataFrame({"a": np.arange(9.0), "b": np.arange(9.0) % 2})
    elmvar.ClassicELM(2, 3, random_state=0).fit(rows, rows["a"]).save(path := tmp_path / "m.elm")
    content, arrays = archive.read(path)
    for value in (7, "x", [[], 3], ["a", "b", "c"]):
        content["columns"][key] = value
        archive.write(path, content, arrays)
        with pytest.raises(ValueError, match="altered"):
            ModelColumns.of(elmvar.load(path))
