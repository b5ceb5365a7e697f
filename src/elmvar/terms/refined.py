"""Refined neurons: random ones, briefly trained on the sample. Ridge then fits their output.

Random neurons cannot find a few directions, or deep interactions, in a large table with little
noise. A trained basis has seen y, so each member is trained without one fold, and gives the
held-out errors of that fold alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import solve
from elmvar.neurons.network import Embedding, Loss, Network, Schedule, train
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import ordered_map
from elmvar.settings import Budget, Settings
from elmvar.terms.random_neurons import Pilot
from elmvar.terms.term import (
    MOST_FEATURES,
    Term,
    TermFit,
    TuningData,
    choose_penalty,
    relevance,
    spectrum_of,
)

_MIN_ROWS = 200  # with fewer, the kernel and random neurons did as well for less
_WAVY_SIGNALS = 12  # the most that get waves
# For each standard deviation of rank: about 2, 4 and 11 waves across the data. Each frequency needs
# so many rows, and these were chosen on the benchmark sets.
_FREQUENCIES = {3.0: 300, 8.0: 800, 20.0: 2000}
_LEAST_GAIN = 0.1  # an input that seemed idle may still show its worth
_STEADY_POWER = 0.25  # of a sum of squares, whose mean a few rows then cannot dominate
_SPARE_SHARE, _SPARE_ROWS = 0.04, 200
_LEAST_STEPS, _ROWS_PER_STEP, _STEPS_PER_ROOT = 100, 10, 6.5  # more gained under 1% on those sets


def tune(
    data: TuningData, pilot: Pilot, settings: Settings, n_distinct: float, rng: np.random.Generator
) -> list[Term]:
    if len(data.rows) < _MIN_ROWS or not data.suits_learning(settings):
        return []
    y = data.rows.y.astype(np.float32)

    def squared_error(outputs: Array, rows: Array) -> tuple[Array, Array]:
        errors = outputs - y[rows][..., None, :]
        return errors[..., 0, :] ** 2, errors

    networks, _, folds = refine(data, pilot.effects, squared_error, 1, settings.budgets, rng)
    description = {"name": "refined", "neurons": networks[0].n_neurons - 1, "activation": "silu"}
    # The first layer can hold a linear fit by itself.
    return [RefinedTerm(networks, description, len(networks[0].embedding.view), folds=folds)]


def refine(
    data: TuningData,
    effects: Array,
    loss: Loss,
    n_outputs: int,
    budget: Budget,
    rng: np.random.Generator,
) -> tuple[list[Network], list[Array], list[Array]]:
    """The trained bases, their output weights, and masks of the rows that each has not seen."""
    n, scaling = len(data.rows), data.preprocessor.scaling
    # Rounded, or the last digits of the search would set the training on another path.
    sizes = relevance(effects).round(1)
    owners, view = scaling.owners(), scaling.view(ranked=False)
    view = np.sort(view[np.argsort(-sizes[owners[view]], kind="stable")[:MOST_FEATURES]])
    signals = np.argsort(-sizes[: len(scaling.signals)], kind="stable")
    trends = scaling.trends()
    wavy = [at for at in signals if len(scaling.signals[at].knots) > 2 and not trends[at]]
    wavy = wavy[:_WAVY_SIGNALS]
    ranks = len(owners) - len(scaling.signals) + np.array(wavy, dtype=int)
    frequencies = np.array([frequency for frequency, rows in _FREQUENCIES.items() if n >= rows])
    embedding = Embedding(view, np.tile(ranks, len(frequencies)), frequencies.repeat(len(ranks)))
    read = np.r_[view, embedding.waves, embedding.waves]
    gains = sizes[owners[read]] + _LEAST_GAIN

    steps = budget.training * max(min(n / _ROWS_PER_STEP, _STEPS_PER_ROOT * n**0.5), _LEAST_STEPS)
    steps *= 1 + bool(scaling.monotonic)  # weights that are held to signs learn more slowly
    schedule = Schedule.of(n, budget.width, steps, trends[read] if scaling.monotonic else None)
    splits = data.splitter.splits(data.rows) * budget.networks
    spare = _spare_rows(data)
    splits = [(fit & ~spare, test | spare) for fit, test in splits]
    embedded = embedding.apply(data.inputs)
    trained = train(
        embedded, gains, loss, n_outputs, data.rows.weight, splits, schedule, rng, data.workers
    )
    networks = [Network(embedding, layers[:-1], schedule.signs) for layers in trained]
    return networks, [layers[-1] for layers in trained], [test for _, test in splits]


def _spare_rows(data: TuningData) -> Array:
    """A few rows or groups that no member sees: they show how members differ at new rows."""
    rows = data.rows
    labels = np.arange(len(rows)) if rows.groups is None else rows.groups
    _, first, position, sizes = np.unique(labels, True, True, True)
    order = np.argsort(first)
    taken = order[np.cumsum(sizes[order]) <= min(_SPARE_SHARE * len(rows), _SPARE_ROWS)]
    return np.isin(position, taken)


@dataclass(frozen=True)
class RefinedTerm(Term):
    folds: Sequence[Array] = ()  # for each member, the sampled rows that its basis has not seen

    def fit(self, grams: Sequence[list[Gram]], data: TuningData) -> TermFit:
        """Choose one penalty by each member's errors on the rows that its basis has not seen.

        A row is tested on k of the M members, and a new row gets them all. That lowers its squared
        error by v(1/k − 1/M), with v the variance between members, so the optimism is below 1.
        """
        rows, unseen = data.rows, np.array(self.folds)
        spectra, counts = list(ordered_map(spectrum_of, grams, data.workers)), unseen.sum(axis=0)
        alphas, size = self.penalties(spectra[0]), len(unseen)

        def held_out(m: int) -> tuple[Array, Array]:
            at = rows.take(unseen[m]), data.inputs[:, unseen[m]]
            return data.splitter.held_out_path(self.bases[m], grams[m], spectra[m], alphas, *at)

        def predicted(m: int) -> Array:
            return solve(self.bases[m].for_ridge(), spectra[m], alphas[best]).predict(data.inputs)

        paths = np.zeros((2, len(alphas), len(rows)))
        for fold, path in zip(
            unseen, ordered_map(held_out, range(size), data.workers), strict=True
        ):
            paths[..., fold] += path
        errors, leverage = paths / counts
        losses = rows.mean(errors**2)
        best = choose_penalty(losses, spectra[0], alphas, rows)

        fitted = np.array([*ordered_map(predicted, range(size), data.workers)])
        deviations = _as_at_new_rows(fitted, unseen)
        # A new row gets the average of all the members, which errs less than that of a few.
        gain = rows.mean(np.sum(deviations**2, axis=0) / (size - 1) * (1 / counts - 1 / size))
        loss = float(losses[best])
        optimism = max(1 - float(gain) / loss, counts.min() / size) if loss else 1.0
        in_sample = np.sum(unseen * fitted, axis=0) / counts + deviations - deviations.mean(axis=0)
        results = errors[best] - deviations, leverage[best], loss, in_sample, optimism
        return TermFit(self, spectra, float(alphas[best]), *results)


def _as_at_new_rows(fitted: Array, unseen: Array) -> Array:
    """How far the members would differ at each row if it were new, (members, n).

    A member that has not seen a row differs from those that have by its error, which would leak
    y. So only the others count, and they are scaled up to match the rows that no member has seen.
    """
    spare = unseen.all(axis=0)
    used = ~unseen | spare
    counts = used.sum(axis=0)
    deviations = used * (fitted - np.sum(used * fitted, axis=0) / counts)
    deviations *= np.sqrt((len(used) - 1) / np.maximum(counts - 1, 1))
    if spare.any():
        sizes = np.sum(deviations**2, axis=0) ** _STEADY_POWER
        ratio = sizes[spare].mean() / max(sizes[~spare].mean(), 1e-30)
        deviations[:, ~spare] *= max(ratio, 1) ** (0.5 / _STEADY_POWER)
    return np.asarray(deviations)
