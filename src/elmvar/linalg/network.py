"""A small trained network. Its last hidden layer, frozen, is a basis like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.linalg.backend import Array, cast, empty, namespace, tiles
from elmvar.linalg.layer import Basis

_CLIP = 12.0  # standard deviations, at which an input saturates. Less lost real tails
_WAVE_SIZE = 0.15  # of a wave, beside its input: detail must earn its weight


@dataclass(frozen=True)
class Embedding:
    """What a network reads: some features, softly clipped, and waves along some of them.

    A small network learns fine detail along one input very slowly, unless it is given waves.
    """

    view: Array  # (v,) positions among the features
    waves: Array  # (w,) likewise
    frequencies: Array  # (w,)

    def apply(self, inputs: Array) -> Array:
        """(features + 1, n) -> (v + 2w, n)."""
        xp, plain = namespace(inputs), inputs[self.view]
        phases = cast(self.frequencies, inputs.dtype)[:, None] * inputs[self.waves]
        phases = cast(phases, xp.float32)  # whose sines are ten times as fast
        clipped = plain / (1 + (plain / _CLIP) ** 2) ** 0.5
        waves = (_WAVE_SIZE * cast(wave(phases), inputs.dtype) for wave in (xp.sin, xp.cos))
        joined: Array = xp.concatenate([clipped, *waves])
        return joined


@dataclass(frozen=True)
class Network(Basis):
    embedding: Embedding
    layers: tuple[Array, ...]  # each (width, fan-in + 1), biases first

    @property
    def n_neurons(self) -> int:
        return 1 + int(self.layers[-1].shape[-2])

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        n = inputs.shape[1]
        if out is None:
            out = empty((*self.layers[0].shape[:-2], self.n_neurons, n), inputs)
        out[..., 0, :] = 1
        for tile in tiles(n, self.n_neurons, inputs):
            out[..., 1:, tile] = last_layer(self.layers, self.embedding.apply(inputs[:, tile]))
        return out

    def stacked(self, bases: Sequence[Any]) -> "Network":
        return Network(self.embedding, side_by_side([own.layers for own in bases]))


def side_by_side(networks: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Several networks' layers, with a first axis for the network."""
    return tuple(map(np.stack, zip(*networks, strict=True)))


def last_layer(layers: tuple[Array, ...], embedded: Array) -> Array:
    """Each layer is z·σ(z), the SiLU, of z = Wx + b."""
    xp, values = namespace(embedded), embedded
    with np.errstate(over="ignore"):  # which gives the right limit, 0
        for layer in layers:
            values = _affine(layer, values)
            gate = xp.negative(values)
            xp.exp(gate, out=gate)
            gate += 1
            values /= gate
    return values


def outputs(layers: tuple[Array, ...], embedded: Array) -> Array:
    """Of a whole network, whose last layer is linear."""
    return _affine(layers[-1], last_layer(layers[:-1], embedded))


def _affine(layer: Array, values: Array) -> Array:
    weights = cast(layer, values.dtype)
    result: Array = weights[..., 1:] @ values
    result += weights[..., :1]
    return result
