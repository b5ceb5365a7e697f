"""Noise that the rows of one group share, which makes them worth fewer independent rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from elmvar.data.sample import SampledRows
from elmvar.linalg.ridge import Member
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import random_signs, row_hashes


@dataclass(frozen=True)
class SharedNoise:
    correlation: float = 0.0  # between the noise of two rows in one group
    design_effect: float = 1.0  # what that multiplies a typical prediction's variance by

    @staticmethod
    def of(
        rows: SampledRows,
        errors: Array,
        members: Sequence[Member],
        weights: Array,
        inputs: Array,
        sampled_share: float,
    ) -> "SharedNoise":
        """ρ = mean(eᵢeⱼ over pairs in a group) / mean(e²), and the design effect 1 + ρ·overlap.

        The overlap is Σ uᵢᵀuⱼ over those pairs, divided by Σ uᵢᵀuᵢ, for whitened features u. For a
        plain mean of groups of m rows it is m − 1, as in Kish (1965). ``errors`` (n,) are held out,
        and ``members`` has one member of each term, with the terms' ``weights``.
        """
        if rows.groups is None:
            return SharedNoise()
        group = np.unique(rows.groups, return_inverse=True)[1]

        def over_pairs(values: Array, part: slice | Array = slice(None)) -> tuple[float, float]:
            """The weighted sums of v_iᵀv_j over two rows of one group, and over i = j."""
            weight, size = rows.weight[part], values.shape[1]
            sums = csr_array((weight, (group[part], np.arange(size)))) @ values.T
            same = float(np.sum(values**2, axis=0) @ (weight * rows.held[part]))
            return float(np.sum(sums**2)) - same, same

        n_pairs = over_pairs(np.ones((1, len(rows))))[0]
        if n_pairs < 1e-6 or not errors.any():
            return SharedNoise()
        correlation = over_pairs(errors[None])[0] / (n_pairs * float(rows.mean(errors**2)))
        correlation = float(np.clip(correlation, 0, 1))
        # Rows of one group add to a prediction's variance as far as they bear on it alike.
        overlaps = []
        for member in members:
            sums = [over_pairs(whitened, part) for _, part, _, whitened in member.by_cell(inputs)]
            different, same = np.sum(sums, axis=0)
            overlaps.append(max(different, 0) / (same * sampled_share))
        return SharedNoise(correlation, 1 + correlation * float(weights @ overlaps))


def correlated_probes(rows: Array, groups: Array, correlation: float, count: int) -> Array:
    """Probes (n, count) of unit variance, with that correlation between the rows of a group."""
    separate, shared = (
        random_signs(row_hashes(*keys), count) for keys in ((rows, groups), (groups,))
    )
    return np.asarray((1 - correlation) ** 0.5 * separate + correlation**0.5 * shared)
