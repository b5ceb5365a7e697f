"""A small trained network. Its last hidden layer, frozen, is a basis like any other."""

from dataclasses import dataclass

from elmvar.linalg.backend import Array, cast, namespace
from elmvar.linalg.layer import Basis

_CLIP = 3.0  # standard deviations, at which an input saturates
_WAVE_SIZE = 0.2  # of a wave, beside its input: detail must earn its weight


def silu(z: Array) -> Array:
    """Overwrites z with z·σ(z), and returns σ(z)."""
    gate: Array = 0.5 * z
    namespace(z).tanh(gate, out=gate)
    gate *= 0.5
    gate += 0.5
    z *= gate
    return gate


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
        return 1 + len(self.layers[-1])

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        values = last_layer(self.layers, self.embedding.apply(inputs))
        joined: Array = namespace(inputs).concatenate([inputs[-1:], values], out=out)
        return joined


def last_layer(layers: tuple[Array, ...], embedded: Array) -> Array:
    values = embedded
    for layer in layers:
        weights = cast(layer, embedded.dtype)
        values = weights[:, 1:] @ values
        values += weights[:, :1]
        silu(values)
    return values
