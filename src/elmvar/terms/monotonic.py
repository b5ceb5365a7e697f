"""Monotonic inputs: the user's constraints, and the held-out errors of a fit that keeps them.

Every neuron that reads a constrained input rises, or falls, along all of the constraints at once,
and its output weight is held to that sign. So their sum is monotonic at every row. The bases are
drawn or trained that way in `neurons`, and `within_signs` in `linalg.ridge` holds the weights.

References
----------
Rad and Maleki (2020), A scalable estimate of the out-of-sample prediction error via approximate
leave-one-out cross-validation, JRSS B 82, 965-996.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.columns import DATE, TEXT
from elmvar.data.layout import Layout
from elmvar.linalg.factors import Gram
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.terms.term import Term, TermFit, TuningData


def with_constraints(settings: Settings, given: Any, layout: Layout) -> Settings:
    """The settings with ``monotonic_cst``, as 1, −1 or 0 for each column."""
    if given is None:
        return settings
    labels = layout.labels
    if not isinstance(given, Mapping):
        if np.shape(given) != (len(labels),):
            raise ValueError(
                f"monotonic_cst needs one value for each of the {len(labels)} inputs, or a dict "
                f"by name, not {given!r}."
            )
        given = dict(enumerate(given))
    signs = [0] * len(labels)
    for key, sign in given.items():
        if key not in (keys := labels if isinstance(key, str) else range(len(labels))):
            known = ", ".join(labels)
            raise ValueError(f"monotonic_cst has {key!r}, which is no input. Those are {known}.")
        column = keys.index(key)
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst takes 1, -1 or 0, and {labels[column]!r} has {sign}.")
        if sign and (kind := layout.kinds[column]) in (TEXT, DATE):
            raise ValueError(
                f"monotonic_cst is for numbers, and {labels[column]!r} is of kind {kind!r}."
            )
        signs[column] = int(sign)
    unbound = {
        "noise='none'": settings.noise == "none",
        "coordinates": settings.coordinates,
        "time": settings.time is not None,
        "several targets": len(layout.target_names) > 1,
    }
    if any(signs) and (name := next((name for name, used in unbound.items() if used), None)):
        raise ValueError(
            f"monotonic_cst does not go with {name}, where a part of the model could go the wrong "
            "way. Leave out one of the two."
        )
    return replace(settings, monotonic=tuple(signs) * any(signs))


@dataclass(frozen=True)
class _Subset(Basis):
    whole: Basis
    kept: Array

    @property
    def n_neurons(self) -> int:
        return len(self.kept)

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        return self.whole.hidden(inputs)[self.kept]


def fit_within_signs(term: Term, grams: Sequence[list[Gram]], data: TuningData) -> TermFit:
    """The term's fit, with the held-out errors of its constrained members.

    Those are ridge fits on the neurons whose weights are not held at 0. To first order, holding out
    a row leaves that set as it is. The penalty and the leverages are those of the free fit.
    """
    free, bases, reduced = term.fit(grams, data), [], []
    for member, parts in zip(free.members(), grams, strict=True):
        kept = np.flatnonzero((member.output_weights[0] != 0) | (member.layer.signs == 0))
        bases.append(_Subset(member.layer, kept))
        with_y = np.append(kept, -1)
        reduced.append([Gram(p.matrix[:, with_y][..., with_y], len(kept)) for p in parts])
    held = replace(term, bases=bases, alpha=free.alpha).fit(reduced, data)
    return replace(held, term=term, spectra=free.spectra, leverage=free.leverage)
