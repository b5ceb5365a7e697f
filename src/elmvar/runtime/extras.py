"""Import an optional dependency, or say how to install it."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, which the extra named ``extra`` provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from elmvar's '{extra}' extra. "
            f"In a clone of elmvar, run: pip install '.[{extra}]'"
        ) from error
