"""Checks of single settings and optional dependencies, with messages that name the remedy."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any


def check_number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
) -> float:
    """``value`` as a float, if it is a finite number within the limits."""
    if (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and math.isfinite(number := float(value))
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
    ):
        return number
    limits = {"above": above, "at least": at_least, "below": below}
    stated = " and ".join(f"{word} {at:g}" for word, at in limits.items() if at is not None)
    raise ValueError(f"{name} must be a finite number{stated and ', '}{stated}, not {value!r}.")


def check_count(name: str, value: Any, at_least: int = 1) -> int:
    """``value`` as an int, if it is a whole number of at least ``at_least``."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= at_least:
        return int(value)
    raise ValueError(f"{name} must be a whole number, at least {at_least}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise unless ``value`` is one of ``choices``."""
    if isinstance(value, Collection) and not isinstance(value, str):
        pass  # an array would compare item by item
    elif any(value == choice for choice in choices):
        return
    near = get_close_matches(str(value), [c for c in choices if isinstance(c, str)], n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")


def check_probability(name: str, value: Any) -> float:
    """``value`` as a float, if it lies strictly between 0 and 1."""
    try:
        return check_number(name, value, above=0, below=1)
    except ValueError:
        raise ValueError(
            f"{name} must be between 0 and 1, exclusive (0.9 means 90%), not {value!r}."
        ) from None


def seed_from(state: Any) -> int:
    """One number from a ``random_state``. NumPy's global generator is never used."""
    import numpy as np  # the command line's help must not wait for it

    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**31))
    if state is None or isinstance(state, np.random.Generator):
        return int(np.random.default_rng(state).integers(2**63))
    return check_count("random_state", state, at_least=0)


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, which the extra named ``extra`` provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from elmvar's '{extra}' extra. "
            f"In a clone of elmvar, run: pip install '.[{extra}]'"
        ) from error
