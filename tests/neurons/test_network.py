import numpy as np
import pytest

from elmvar.neurons import network
from elmvar.neurons.network import last_layer


def test_back_propagation_gives_the_losss_gradient(monkeypatch):
    rng = np.random.default_rng(0)
    gains, schedule = rng.random(3) + 0.5, network.Schedule(4, 1, 5)
    networks = network._Networks(network._first_layers(1, 3, 2, schedule, rng), gains, schedule)
    inputs = np.vstack([np.ones(5), rng.normal(size=(3, 5))])[None].astype("f4")
    slopes, gradients = rng.normal(size=(1, 2, 5)).astype("f4"), {}
    monkeypatch.setattr(network._Parameter, "descend", lambda p, g, *_: gradients.update({p: g}))
    networks.forward(inputs)
    networks.descend(inputs, slopes.copy(), 1, 1, 1)

    def loss():
        first, *rest = (layer.value[0].astype(float) for layer in networks._layers)
        hidden = last_layer((first * networks._gains.value[0], *rest[:-1]), inputs[0, 1:] * 1.0)
        return np.sum(slopes[0] * (rest[-1][:, 1:] @ hidden + rest[-1][:, :1]))

    assert len(gradients) == 5
    for parameter, gradient in gradients.items():
        direction, start = rng.normal(size=gradient.shape), parameter.value.copy()
        ends = []
        for step in (1e-3, -1e-3):
            parameter.value = start + step * direction
            ends.append(loss())
        parameter.value = start
        assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(np.sum(gradient * direction), abs=2e-3)
