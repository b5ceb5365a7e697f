"""Hashes of rows' contents.

Randomness that is keyed to what a row holds, not to where it stands, gives one model whatever the
block size, the row order or the number of workers.
"""

import numpy as np

from elmvar.runtime.backend import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Array) -> Array:
    """Scramble 64-bit words, with the constants of SplitMix64."""
    words = words + _GOLDEN
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def row_hashes(*tables: Array) -> Array:
    """One 64-bit hash per row of float tables of shape (n, ·) that stand side by side."""
    hashes = np.zeros(len(tables[0]), dtype=np.uint64)
    for table in tables:
        for column in table.T:
            canonical = np.where(np.isnan(column), np.inf, column + 0.0)  # one NaN, one zero
            hashes = mix(hashes ^ canonical.view(np.uint64))
    return hashes


def random_signs(hashes: Array, count: int) -> Array:
    """``count`` independent signs for each hash, ``count`` a multiple of 64: (n, count)."""
    words = mix(hashes[:, None] + _GOLDEN * np.arange(1, count // 64 + 1, dtype=np.uint64))
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), axis=1).view(np.int8)
    return np.asarray(2 * bits - 1, dtype=np.float32)
