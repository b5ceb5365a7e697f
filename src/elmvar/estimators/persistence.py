"""Fitted estimators to and from the model file.

The registered classes' names and fields are part of the format. A change to one needs a new
format version and a migration; tests/compatibility/saved/ holds files that must keep opening.
"""

import math
import os
from dataclasses import fields
from typing import Any

import numpy as np

from elmvar import init
from elmvar.data.layout import Layout
from elmvar.data.scaling import Category, Scaling, Signal
from elmvar.estimators.base import Estimator
from elmvar.estimators.classic import ClassicELM
from elmvar.estimators.regressor import ELMRegressor
from elmvar.linalg.backend import HOST, Array
from elmvar.linalg.layer import Layer, Partition
from elmvar.linalg.quadratic import QuadraticForm, TriangularForm
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import Sketch
from elmvar.models.blend import BlendedEnsemble, Territory
from elmvar.models.classic import ClassicEnsemble, SamplingVariance
from elmvar.storage import archive
from elmvar.uncertainty.distribution import ErrorShape, Outcome
from elmvar.uncertainty.noise import NoiseModel

_ESTIMATORS = {kind.__name__: kind for kind in (ClassicELM, ELMRegressor)}
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(getattr(init, name) for name in init.__all__),
        BlendedEnsemble,
        Category,
        ClassicEnsemble,
        ErrorShape,
        Layer,
        Layout,
        Member,
        NoiseModel,
        Outcome,
        Partition,
        QuadraticForm,
        SamplingVariance,
        Scaling,
        Signal,
        Sketch,
        Territory,
        TriangularForm,
    )
}


def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    name, kind = next(item for item in _ESTIMATORS.items() if isinstance(model, item[1]))
    settings = {setting: getattr(model, setting) for setting in kind().get_params()}
    settings["device"] = HOST  # so that the file opens without a GPU
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = None
    arrays: dict[str, Array] = {}
    content = {
        "estimator": name,
        "settings": {setting: _pack(value, arrays) for setting, value in settings.items()},
        "layout": _pack(model._layout, arrays),
        "ensembles": _pack(model._ensembles, arrays),
        "summary": model.summary_,
        "notes": model._notes,
    }
    archive.write(path, content, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote, in this release or any earlier one.

    The file holds only data, and loading runs no code from it. A damaged file, or one from a newer
    format, raises ``ValueError``. The model comes back with ``device="cpu"``.
    """
    content, arrays = archive.read(path)
    try:
        settings = {name: _unpack(value, arrays) for name, value in content["settings"].items()}
        model = _ESTIMATORS[content["estimator"]](**settings)
        layout, ensembles = (_unpack(content[key], arrays) for key in ("layout", "ensembles"))
        model._adopt(layout, ensembles, dict(content["summary"]))
        model._notes = dict(content["notes"])
        for ensemble, _ in zip(ensembles, layout.target_names, strict=True):
            ensemble.mean(np.zeros((1, len(layout.kinds))))  # fails now if the parts do not fit
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise archive.damaged(path, f"{type(error).__name__}: {error}") from error
    return model


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "bif":
        name = str(len(arrays))
        narrow = value.dtype in (np.float32, np.int8, np.bool_)
        arrays[name] = value if narrow else value.astype(f"{value.dtype.kind}8", copy=False)
        return {"array": name}
    if isinstance(value, tuple):
        return {"tuple": [_pack(item, arrays) for item in value]}
    if isinstance(value, list | range | np.ndarray) or hasattr(value, "to_list"):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if type(value) in _RECORDS.values():
        packed = {field.name: _pack(getattr(value, field.name), arrays) for field in fields(value)}
        return {"record": type(value).__name__, "fields": packed}
    return value


def _unpack(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case list():
            return [_unpack(item, arrays) for item in value]
        case {"tuple": items}:
            return tuple(_unpack(item, arrays) for item in items)
        case {"array": name}:
            return arrays.pop(name)  # each is used once, so a small file cannot claim a huge model
        case {"float": text}:
            return float(text)
        case {"record": name, "fields": packed}:
            return _RECORDS[name](**{key: _unpack(item, arrays) for key, item in packed.items()})
        case dict():
            raise ValueError(f"unknown entry {sorted(value)}")
    return value
