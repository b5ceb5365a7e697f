"""Small networks, and their training. The last hidden layer, frozen, is a basis like any other.

The optimiser is Adam in the eigenbasis of each layer's inputs: the one-sided form of SOAP (Vyas
and others, 2024). It had about 3% less error than AdamW on the benchmark sets, on which
the rates below were also chosen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, cast, empty, namespace, tiles
from elmvar.runtime.resources import ordered_map

_CLIP = 12.0  # standard deviations, at which an input saturates. Less lost real tails
_WAVE_SIZE = 0.15  # of a wave, beside its input: detail must earn its weight
# From outputs (..., t, n) and the rows' positions (..., n): each row's loss, and its gradient.
Loss: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

_SILU_TURN = -1.278  # the SiLU rises from here on
_DEPTH = 3
_FIRST_WEIGHTS, _FIRST_OUTPUT = 1.5, 0.1  # deviations, for a fan-in of 1
_RATE, _GAIN_RATE = 0.015, 0.06
_WARM_UP = 0.05  # of the steps; the rate then falls in a straight line
_MOMENTUM = 0.9  # what each running mean keeps
_REFRESH = 20  # steps between eigendecompositions
_MOST_ROTATED = 160  # a wider layer's eigenvectors would cost more than they save
_CHECKS, _PATIENCE = 12, 3  # held-out checks in a run, and how many may fail in a row
_BATCHES, _BATCH_ROWS = 6, (32, 256)  # in an epoch, if that leaves them so many rows
_CHECKED_ROWS = 1000  # of each fold


def softly_clipped(features: Array) -> Array:
    clipped: Array = features / (1 + (features / _CLIP) ** 2) ** 0.5
    return clipped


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
        xp, plain = namespace(inputs), softly_clipped(inputs[self.view])
        if not len(self.waves):
            return plain
        phases = cast(self.frequencies, inputs.dtype)[:, None] * inputs[self.waves]
        phases = cast(phases, xp.float32)  # whose sines are ten times as fast
        waves = (_WAVE_SIZE * cast(wave(phases), inputs.dtype) for wave in (xp.sin, xp.cos))
        joined: Array = xp.concatenate([plain, *waves])
        return joined


@dataclass(frozen=True)
class Network(Basis):
    embedding: Embedding
    layers: tuple[Array, ...]  # each (width, fan-in + 1), biases first
    signs: Array | None = None
    single_gates = False

    @property
    def n_neurons(self) -> int:
        return 1 + int(self.layers[-1].shape[-2])

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        n = inputs.shape[1]
        if out is None:
            out = empty((*self.layers[0].shape[:-2], self.n_neurons, n), inputs)
        out[..., 0, :] = 1
        for tile in tiles(n, self.n_neurons, inputs):
            embedded = self.embedding.apply(inputs[:, tile])
            out[..., 1:, tile] = last_layer(self.layers, embedded, self.signs, self.single_gates)
        return out

    def for_ridge(self) -> "Network":
        return _SingleNetwork(self.embedding, self.layers, self.signs)

    def stacked(self, bases: Sequence[Any]) -> "Network":
        return Network(self.embedding, side_by_side([basis.layers for basis in bases]), self.signs)


class _SingleNetwork(Network):
    """Only σ is in single precision, so a row's values do not depend on its place in a block."""

    single_gates = True


def side_by_side(networks: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Several networks' layers, with a first axis for the network."""
    return tuple(map(np.stack, zip(*networks, strict=True)))


@np.errstate(over="ignore")  # which gives the right limit, 0
def last_layer(
    layers: tuple[Array, ...],
    embedded: Array,
    signs: Array | None = None,
    single_gates: bool = False,
) -> Array:
    """Each layer is z·σ(z), the SiLU, of z = Wx + b."""
    values = embedded
    for layer in layers:
        _silu(values := _rising(_affine(layer, values), signs), single_gates)
    return values


def _silu(z: Array, single: bool = False) -> Array:
    """Overwrites z with z·σ(z), and returns 1/σ(z) for the derivative."""
    gate: Array = np.negative(z, dtype=np.float32) if single and namespace(z) is np else -z
    namespace(z).exp(gate, out=gate)
    gate += 1
    z /= gate
    return gate


def _rising(z: Array, signs: Array | None) -> Array:
    """Overwrites z. The neurons with signs, which come last, stay where the SiLU rises."""
    if signs is not None:
        signed = z[..., int((signs == 0).sum()) - 1 :, :]
        namespace(z).clip(signed, _SILU_TURN, None, out=signed)
    return z


def outputs(layers: tuple[Array, ...], embedded: Array, signs: Array | None = None) -> Array:
    """Of a whole network, whose last layer is linear."""
    return _affine(layers[-1], last_layer(layers[:-1], embedded, signs))


def _affine(layer: Array, values: Array) -> Array:
    weights = cast(layer, values.dtype)
    result: Array = weights[..., 1:] @ values
    result += weights[..., :1]
    return result


@dataclass(frozen=True)
class Schedule:
    width: int
    steps: int
    batch: int
    trends: Array | None = None  # (v,) 1, −1 or 0: the monotonic constraints on the inputs
    rotates: bool = True  # which learns faster, but magnifies the last digits of its data

    @staticmethod
    def of(n_rows: int, width: int, steps: float, trends: Array | None = None) -> "Schedule":
        batch = int(np.clip(n_rows // _BATCHES, *_BATCH_ROWS))
        return Schedule(width, int(steps), batch, trends)

    @cached_property
    def signs(self) -> Array | None:
        """For a layer's constant and neurons: 0 ignores the constrained inputs, 1 goes with them
        and −1 against. The last two give convex and concave responses."""
        if self.trends is None:
            return None
        part = int(self.width * (1 + 3 * np.mean(self.trends != 0)) / 8)
        return np.repeat([0.0, 1.0, -1.0], [1 + self.width - 2 * part, part, part])

    def limits(self, depth: int) -> Array | None:
        """The least and the most (2, outputs, inputs) for a layer's weights, to keep the signs."""
        if self.trends is None or self.signs is None:
            return None
        into = self.signs if depth else np.append(0, self.trends)
        signs = np.outer(self.signs[1:] if depth < _DEPTH else 1, into)
        free = np.array([(into == 0) | (signs < 0), (into == 0) | (signs > 0)])
        return np.where(free, [[[-np.inf]], [[np.inf]]], 0).astype(np.float32)


def train(
    embedded: Array,
    gains: Array,
    loss: Loss,
    n_outputs: int,
    weight: Array,
    splits: Sequence[tuple[Array, Array]],
    schedule: Schedule,
    rng: np.random.Generator,
    workers: int = 1,
) -> list[tuple[Array, ...]]:
    """Each split's layers, output last, as they were when the pooled held-out loss was least.

    ``embedded`` is (v, n), and ``gains`` (v,) are the inputs' relative scales at the start.
    """
    rows = np.ones((embedded.shape[1], len(embedded) + 1), np.float32)
    rows[:, 1:] = embedded.T
    weight = (weight / weight.mean()).astype(np.float32)
    batches = np.array([_batches(np.flatnonzero(fit), schedule, rng) for fit, _ in splits])
    checked = [np.flatnonzero(test)[:_CHECKED_ROWS] for _, test in splits]
    first = _first_layers(len(splits), len(gains), n_outputs, schedule, rng)
    gains = gains / np.sqrt(np.mean(gains**2))
    # A network's arithmetic is the same in any group, so the threads do not change it.
    groups = np.array_split(np.arange(len(splits)), min(workers, len(splits)))
    networks = [_Networks([layer[group] for layer in first], gains, schedule) for group in groups]
    period = max(schedule.steps // _CHECKS, 1)

    def held_out(layers: tuple[Array, ...], test: Array) -> float:
        fitted = outputs(layers, rows[test, 1:].T, schedule.signs)
        return float(weight[test] @ loss(fitted, test)[0])

    def advance(start: int, index: int) -> list[tuple[tuple[Array, ...], float]]:
        """One group's layers after a period of steps, each with its held-out loss."""
        own, group = networks[index], groups[index]
        for step in range(start + 1, start + period + 1):
            batch = batches[group, step - 1]
            inputs = rows[batch].mT
            slopes = loss(own.forward(inputs), batch)[1] * (weight[batch] / schedule.batch)[:, None]
            done = step / schedule.steps
            pace = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP) + 0.01)
            own.descend(inputs, slopes, step, pace, averaging=min(8 / min(period, step), 1))
        pairs = zip(own.averaged(), group, strict=True)
        return [(layers, held_out(layers, checked[network])) for layers, network in pairs]

    best, losses = [layers for own in networks for layers in own.averaged()], [np.inf]
    for start in range(0, schedule.steps - period + 1, period):
        results = ordered_map(partial(advance, start), range(len(groups)), workers)
        current, tested = zip(*chain(*results), strict=True)
        losses.append(sum(tested))
        best = list(current) if losses[-1] < min(losses[:-1]) else best
        if min(losses[-_PATIENCE:]) > min(losses):
            break
    return best


def _first_layers(
    count: int, n_inputs: int, n_outputs: int, schedule: Schedule, rng: np.random.Generator
) -> list[Array]:
    sizes = pairwise([n_inputs, *[schedule.width] * _DEPTH, n_outputs])
    layers = [
        rng.normal(size=(count, size, fan_in + 1)) * _FIRST_WEIGHTS / fan_in**0.5
        for fan_in, size in sizes
    ]
    return [*layers[:-1], _FIRST_OUTPUT * layers[-1]]


def _batches(rows: Array, schedule: Schedule, rng: np.random.Generator) -> Array:
    epochs = -(-schedule.steps * schedule.batch // len(rows))
    order = rng.permuted(np.tile(rows, (epochs, 1)), axis=1)
    return np.resize(order, (schedule.steps, schedule.batch))


class _Parameter:
    """An array (networks, outputs, inputs), with its optimiser's state and its running average."""

    def __init__(self, value: Array, rate: float, rotate: bool, limits: Array | None) -> None:
        self._limits, value = limits, value if limits is None else value.clip(*limits)
        self.value, self.average = value.astype(np.float32), value.astype(np.float32)
        self._mean, self._squares = np.zeros((2, *value.shape), np.float32)
        self._rate, self._rotate = rate, rotate
        self._covariance: Array | float = 0.0
        self._axes: Array | None = None

    def descend(self, gradient: Array, step: int, pace: float, averaging: float) -> None:
        if self._limits is not None:  # a weight that presses on its limit must not turn the others
            gradient *= self.value != np.where(gradient > 0, *self._limits)
        if self._rotate:
            self._follow(gradient, step)
            gradient = gradient @ self._axes
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        gradient *= gradient
        self._squares += (1 - _MOMENTUM) * (gradient - self._squares)
        move = np.sqrt(self._squares, out=gradient)
        move += 1e-8
        np.divide(self._mean, move, out=move)
        if self._axes is not None:
            move = move @ self._axes.mT
        move *= pace * self._rate / (1 - _MOMENTUM**step) ** 0.5
        self.value -= move
        if self._limits is not None:
            self.value.clip(*self._limits, out=self.value)
        if step % 2 == 0:
            self.average += averaging * (self.value - self.average)

    def _follow(self, gradient: Array, step: int) -> None:
        """Keep the axes on the eigenvectors of GᵀG, and turn the running means with them."""
        if step % 2:
            self._covariance = gradient.mT @ gradient + _MOMENTUM * self._covariance
        if step % _REFRESH == 1:
            axes = np.linalg.eigh(self._covariance)[1]
            if self._axes is not None:
                turn = self._axes.mT @ axes
                self._mean, self._squares = self._mean @ turn, self._squares @ turn**2
            self._axes = axes


class _Networks:
    def __init__(self, layers: Sequence[Array], gains: Array, schedule: Schedule) -> None:
        count, widest = len(layers[0]), (_MOST_ROTATED + 1) * schedule.rotates
        self._layers = [
            _Parameter(layer, _RATE, layer.shape[-1] <= widest, schedule.limits(depth))
            for depth, layer in enumerate(layers)
        ]
        self._signs, gains = schedule.signs, np.tile(np.append(1, gains), (count, 1, 1))
        positive = None if self._signs is None else np.array([0, np.inf])
        self._gains = _Parameter(gains, _GAIN_RATE, False, positive)
        # Each layer's values, under a row of ones.
        self._values = np.ones((_DEPTH, count, schedule.width + 1, schedule.batch), np.float32)
        self._gates: list[Array] = []

    @np.errstate(over="ignore")
    def forward(self, inputs: Array) -> Array:
        weights = [self._layers[0].value * self._gains.value, *(p.value for p in self._layers[1:])]
        self._gates = []
        for layer, values in zip(weights, self._values, strict=False):
            z = np.matmul(layer, inputs, out=values[:, 1:])
            self._gates.append(_silu(_rising(z, self._signs)))
            inputs = values
        return np.asarray(weights[-1] @ inputs)

    def descend(
        self, inputs: Array, slopes: Array, step: int, pace: float, averaging: float
    ) -> None:
        """Back-propagate the loss's ``slopes`` from the last `forward`, and take one step."""
        for layer, values, gate in zip(
            self._layers[:0:-1], self._values[::-1], self._gates[::-1], strict=True
        ):
            gradient, back = slopes @ values.mT, layer.value[..., 1:].mT
            slopes = back * slopes if slopes.shape[1] == 1 else back @ slopes
            derivative = 1 - values[:, 1:]  # silu + σ·(1 − silu)
            derivative /= gate
            derivative += values[:, 1:]
            slopes *= derivative
            layer.descend(gradient, step, pace, averaging)
        gradient, first = slopes @ inputs.mT, self._layers[0]
        by_gain = (gradient * first.value).sum(axis=1, keepdims=True)
        first.descend(gradient * self._gains.value, step, pace, averaging)
        self._gains.descend(by_gain, step, pace, averaging)

    def averaged(self) -> list[tuple[Array, ...]]:
        first, *rest = (layer.average.copy() for layer in self._layers)
        return list(zip(first * self._gains.average, *rest, strict=True))
