from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from elmvar.linalg.subsets import farthest_points, stacking_weights


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_stacking_finds_the_best_weights_on_any_face_of_the_simplex(ridge):
    rng = np.random.default_rng(0)
    errors = (rng.normal(size=(4, 30)) + np.outer([1, 1, 2, 5], rng.normal(size=30))) / 30**0.5
    products, feasible = errors @ errors.T + ridge * np.eye(4), []
    for face in (list(face) for size in range(1, 5) for face in combinations(range(4), size)):
        weights = np.zeros(4)
        weights[face] = np.linalg.solve(products[np.ix_(face, face)], np.ones(len(face)))
        feasible += [weights / weights.sum()] * bool(weights.min() >= 0)
    best = min(feasible, key=lambda weights: weights @ products @ weights)
    assert best.min() == 0 and best.max() < 1
    assert_allclose(stacking_weights(errors, ridge), best, atol=1e-9)


@pytest.mark.parametrize(("most", "within"), [(6, -np.inf), (99, 0.25), (99, 9)])
def test_each_pick_is_the_farthest_from_those_before_it(most, within):
    points = np.random.default_rng(0).random((40, 2))
    apart, picks = cdist(points, points), [0]
    while len(picks) <= most and (nearest := apart[picks].min(axis=0)).max() > within:
        picks.append(nearest.argmax())
    assert farthest_points(apart[0], apart.__getitem__, most, within) == picks[1:]
