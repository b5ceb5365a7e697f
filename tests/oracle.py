"""The papers' formulas, dense and literal. The fast code is held to these."""

from itertools import product

import numpy as np
from scipy.special import expit

ACTIVATIONS = {
    "sigmoid": expit,
    "gaussian": lambda z: np.exp(-(z**2)),
    "triangular": lambda z: np.where(np.abs(z) <= 1, 1 - np.abs(z), 0),
    "hard-limit": lambda z: np.where(z <= 0, 1.0, 0.0),
    "sine": np.sin,
    "tanh": np.tanh,
    "relu": lambda z: np.where(z > 0, z, 0),
    "multiquadric": lambda z: np.sqrt(1 + z**2),
}

INDEX_SETS = {
    "homoskedastic": lambda m, k, j: k == m,
    "heteroskedastic": lambda m, k, j: k == m,
    "bias-reduced": lambda m, k, j: k == m != j,
    "S1": lambda m, k, j: m == k == j,
    "S2": lambda m, k, j: k == m != j,
    "S3": lambda m, k, j: len({m, k, j}) == 3,
    "pooled-homoskedastic": lambda m, k, j: k == m,
    "pooled-heteroskedastic": lambda m, k, j: k == m,
}
WITH_ERRORS = ("heteroskedastic", "S1", "S2", "S3")
CASES = [(form, False) for form in INDEX_SETS] + [(form, True) for form in WITH_ERRORS]


class Dense:
    """An ensemble with weights (M, d, N) and biases (M, N), and every n × n matrix formed."""

    def __init__(self, X, y, weights, biases, activation="sigmoid", alpha=0.0, rcond=2**-26):
        self.y, self.n, self.M = y, len(y), len(weights)
        g = ACTIVATIONS[activation]
        self.hidden = lambda X: [g(X @ w + b) for w, b in zip(weights, biases, strict=True)]
        H = self.hidden(X)
        if alpha:
            self.A = [np.linalg.solve(h.T @ h + alpha * np.eye(h.shape[1]), h.T) for h in H]
        else:
            self.A = [np.linalg.pinv(h, rcond=rcond) for h in H]
        self.P = [h @ a for h, a in zip(H, self.A, strict=True)]
        self.r = [y - p @ y for p in self.P]

    def z(self, X):
        return [h @ a for h, a in zip(self.hidden(X), self.A, strict=True)]

    def mean(self, X):
        return np.mean(self.z(X), axis=0) @ self.y

    def weight_variance(self, X):
        return np.var([z @ self.y for z in self.z(X)], axis=0, ddof=1) / self.M

    def errors(self):
        return [r / (1 - np.diag(p)) for r, p in zip(self.r, self.P, strict=True)]

    def noise(self):
        used = np.mean([np.trace(2 * p - p @ p) for p in self.P])
        return np.mean([r @ r for r in self.r]) / (self.n - used)

    def sigmas(self, form, jackknife=False):
        n, S = self.n, np.mean(self.P, axis=0)
        residual = self.y - S @ self.y
        if jackknife:
            return [(n - 1) / n * (np.diag(e**2) - np.outer(e, e) / n) for e in self.errors()]
        if form in WITH_ERRORS:
            return [np.diag(e**2) for e in self.errors()]
        if form == "pooled-heteroskedastic":
            return [np.diag(residual**2 / (1 - np.diag(S)))] * self.M
        if form == "pooled-homoskedastic":
            freedom = n - 2 * np.trace(S) + np.trace(S.T @ S)
            return [np.eye(n) * (residual @ residual) / freedom] * self.M
        return [np.eye(n) * self.noise()] * self.M

    def average(self, X, sigmas, included):
        """The mean of z_mᵀ Σ_k z_j over an index set."""
        z = self.z(X)
        triples = [t for t in product(range(self.M), repeat=3) if included(*t)]
        return np.mean([np.sum(z[m] @ sigmas[k] * z[j], axis=1) for m, k, j in triples], axis=0)

    def unguarded(self, X, form, jackknife=False):
        return self.average(X, self.sigmas(form, jackknife), INDEX_SETS[form])

    def sampling_variance(self, X, form, jackknife=False):
        value = self.unguarded(X, form, jackknife)
        return (
            value
            if (value >= 0).all()
            else np.where(value < 0, self.unguarded(X, "S1", jackknife), value)
        )

    def model_variance(self, X, form, jackknife=False):
        return self.sampling_variance(X, form, jackknife) + self.weight_variance(X)


def problem(seed, n=80, d=3, members=4, neurons=12):
    """Simulated data with uneven noise, new rows inside and outside it, and random weights."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, d))
    y = np.sin(X).sum(axis=1) + (0.2 + 0.08 * X[:, 0]) * rng.normal(size=n)
    X_new = np.vstack([rng.uniform(-2, 2, (20, d)), rng.uniform(-10, 10, (10, d))])
    weights = rng.uniform(-1, 1, (members, d, neurons))
    return X, y, X_new, weights, rng.uniform(-1, 1, (members, neurons))


def blended_weights(model, X, X_new):
    """For each family of an ELMRegressor: its weight c_f, and every member's z in full.

    For distinct, unweighted rows and a target that is not logged. The intercept has no penalty.
    """
    ensemble, chosen = model._ensembles[0], model.summary_["targets"][0]["chosen"]
    inputs, new_inputs = ensemble.member_inputs(X), ensemble.member_inputs(X_new)
    members, families = iter(ensemble.members), []
    for family in chosen["families"]:
        weights = []
        for _ in range(family["members"]):
            basis = next(members).layer
            H, h = basis.hidden(inputs).T, basis.hidden(new_inputs)
            if family["name"].endswith("kernel"):  # kriging with a constant drift
                order = [0, *(1 + H[:, 1:].argmax(axis=1))]  # its centres are the rows, shuffled
                K = H[:, order] + family["alpha"] * np.eye(len(X) + 1)[1:]
                weights.append(np.linalg.solve(np.vstack([[0, *H[:, 0]], K]), h[order])[1:].T)
            else:
                penalty = np.diag([1e-6] + [family["alpha"]] * (basis.n_neurons - 1))
                weights.append(h.T @ np.linalg.solve(H.T @ H + penalty, H.T))
        families.append((family["weight"], np.array(weights)))
    return families
