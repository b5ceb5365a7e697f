"""From a model file to a fitted estimator."""

from typing import Any

import numpy as np

from elmvar.data.layout import Layout
from elmvar.estimators.classic import ClassicELM
from elmvar.estimators.classifier import ELMClassifier
from elmvar.estimators.regressor import ELMRegressor
from elmvar.storage import archive
from elmvar.storage.schema import unpack

_ESTIMATORS = {
    estimator._stored_as: estimator for estimator in (ClassicELM, ELMClassifier, ELMRegressor)
}


def load(path: archive.File) -> Any:
    """Read a model that ``save`` wrote, in this release or any earlier one.

    The file holds only data, and loading runs no code from it.

    Parameters
    ----------
    path : str, path or binary file object

    Returns
    -------
    estimator
        Fitted, with ``device="cpu"``.

    Raises
    ------
    ValueError
        If the file is damaged, or has a newer format.

    Examples
    --------
    >>> import tempfile, elmvar
    >>> data = elmvar.datasets.sinc(100, random_state=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     elmvar.ClassicELM(4, 10).fit(data.X, data.y).save(f"{folder}/sinc.elm")
    ...     elmvar.load(f"{folder}/sinc.elm").n_neurons
    10
    """
    content, arrays = archive.read(path)
    try:
        settings = {name: unpack(value, arrays) for name, value in content["settings"].items()}
        model = _ESTIMATORS[content["estimator"]](**settings)
        layout, ensembles, record, background = (
            unpack(content[key], arrays) for key in ("columns", "models", "training", "background")
        )
        _require_a_summary(content["summary"], layout)
        model._adopt(layout, ensembles, record, dict(content["summary"]), background)
        model._notes = dict(content["notes"])
        if content["importances"] is not None:
            model._importances = model._ensembles, np.array(content["importances"], dtype=float)
        for ensemble, _ in zip(ensembles, layout.target_names, strict=True):
            ensemble.try_out(np.zeros((1, len(layout.kinds))))
    except archive.MALFORMED as error:
        raise archive.damaged(path, f"{type(error).__name__}: {error}") from error
    return model


def _require_a_summary(summary: dict[str, Any], layout: Layout) -> None:
    """It must have the entries that an update rewrites."""
    targets, warnings = summary["targets"], summary["warnings"]
    sound = isinstance(warnings, list) and all(isinstance(target, dict) for target in targets)
    if not (sound and summary["rows"] > 0 and len(targets) == len(layout.target_names)):
        raise ValueError("its summary does not describe its models")
