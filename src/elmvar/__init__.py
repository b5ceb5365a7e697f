"""Fast regression with error bars: Extreme Learning Machine ensembles with closed-form variance.

Only names in an ``__all__`` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmvar import datasets, diagnostics, init, metrics
    from elmvar.estimators.classic import ClassicELM
    from elmvar.estimators.classifier import ELMClassifier
    from elmvar.estimators.loading import load
    from elmvar.estimators.regressor import ELMRegressor
    from elmvar.evaluation.backtesting import backtest
    from elmvar.evaluation.result import Evaluation, evaluate
    from elmvar.explanation.shapley import Explanation, explain
    from elmvar.explanation.sobol import Sensitivity, sensitivity
    from elmvar.mapping.arrays import predict_grid
    from elmvar.prediction import Prediction
    from elmvar.selection import propose, suggest

__version__ = "0.1.0"
__all__ = [
    "ClassicELM",
    "ELMClassifier",
    "ELMRegressor",
    "Evaluation",
    "Explanation",
    "Prediction",
    "Sensitivity",
    "backtest",
    "datasets",
    "diagnostics",
    "evaluate",
    "explain",
    "init",
    "load",
    "metrics",
    "predict_grid",
    "propose",
    "sensitivity",
    "suggest",
]

# Imported on first use, so that `elmvar --help` does not wait for scikit-learn.
_HOMES = {
    "ClassicELM": "estimators.classic",
    "ELMClassifier": "estimators.classifier",
    "ELMRegressor": "estimators.regressor",
    "Evaluation": "evaluation.result",
    "Explanation": "explanation.shapley",
    "Prediction": "prediction",
    "Sensitivity": "explanation.sobol",
    "backtest": "evaluation.backtesting",
    "evaluate": "evaluation.result",
    "explain": "explanation.shapley",
    "load": "estimators.loading",
    "predict_grid": "mapping.arrays",
    "propose": "selection",
    "sensitivity": "explanation.sobol",
    "suggest": "selection",
}
_MODULES = ("datasets", "diagnostics", "init", "metrics", "plot")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"elmvar.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"elmvar.{name}")
    raise AttributeError(f"module 'elmvar' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
