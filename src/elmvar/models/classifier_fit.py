"""`ELMClassifier`'s fit, and its updates."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from elmvar.data.sample import Population, SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.backend import Array, beside, to_host
from elmvar.linalg.hashing import row_hashes
from elmvar.linalg.memory import block_rows
from elmvar.linalg.recursive import Innovation, updated_member
from elmvar.models.classifier import ClassEnsemble
from elmvar.models.preprocessing import choose_preprocessing
from elmvar.models.training import TrainingRows
from elmvar.progress import report
from elmvar.settings import Settings
from elmvar.terms import neurons
from elmvar.terms.classes import ClassTermFit, fit_indicators, fit_logistic
from elmvar.terms.term import TuningData
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.probabilities import HeldOutScores, Link

_MIN_SHARE = 0.03  # of the logits' spread; a term that supplies less is not worth its time


@dataclass(frozen=True)
class ClassifierResult:
    ensemble: ClassEnsemble
    families: list[dict[str, Any]]  # what ``summary_`` says of each term
    held_out: HeldOutScores  # at all the sampled rows
    method: str


def fit_classifier(
    source: Source, survey: Survey, settings: Settings, classes: tuple[Any, ...]
) -> ClassifierResult:
    """Fit the terms to the sample and calibrate them, then let them learn the other rows."""
    training = TrainingRows.of(source, survey, settings, 0)
    rows, labels = training.rows, training.rows.y.astype(np.int64)
    indicators = np.eye(len(classes))[labels]
    report("Tuning", 0, None)
    # The search among random neurons takes one numeric target.
    numeric = rows.with_target(_class_scores(training, indicators, settings)[labels])
    pilot = choose_preprocessing(replace(training, rows=numeric), settings)
    data = TuningData.of(
        numeric, pilot.preprocessor, training.splitter, settings.seed, settings.workers
    )
    rng = np.random.default_rng([settings.seed, 100])
    terms = neurons.tune(data, pilot, settings, len(rows), rng)

    report("Fitting", 0, None)
    data = replace(data, rows=rows.with_target(indicators))
    fits = [fit_logistic(data), *(fit_indicators(term, data) for term in terms)]
    report("Calibrating", 0, None)
    fits = list(compress(fits, _linked(fits, labels, rows)[2] >= _MIN_SHARE))
    link, held_out, shares = _linked(fits, labels, rows)
    scaling = pilot.preprocessor.scaling
    ensemble = ClassEnsemble(
        classes,
        _class_counts(rows, training.population.n_distinct, len(classes)),
        scaling,
        tuple(fit.term for fit in fits),
        link,
        ApplicabilityDomain.of(data.inputs, scaling, pilot.effects),
        held_out.newest(),
        training.population.unit,
    )
    if not survey.sample.complete:
        ensemble = _learn(ensemble, source, last_learnt=survey.sample.hashes[-1])
    families = [f.description | {"weight": s} for f, s in zip(fits, shares.tolist(), strict=True)]
    return ClassifierResult(ensemble, families, held_out, training.splitter.method)


def _class_scores(training: TrainingRows, indicators: Array, settings: Settings) -> Array:
    """A number for each class: its place along the direction that parts the classes' means most."""
    rows = training.rows
    scaling = learn_scaling(rows.X, training.ranges, settings.text, settings.dates, warp=True)
    inputs = scaling.apply(rows.X).inputs[scaling.view(ranked=True)]
    roots = np.sqrt(rows.weight @ indicators + 1)
    sums = ((inputs - rows.mean(inputs)[:, None]) * rows.weight) @ indicators / roots
    scores = np.linalg.svd(sums, full_matrices=False)[2][0] / roots
    # The classes' order breaks ties, as when all their means are equal.
    order = np.linspace(0, 1e-3, len(roots))
    return np.asarray(scores * np.sign(scores[-1] - scores[0]) / np.abs(scores).max() + order)


def _linked(
    fits: list[ClassTermFit], labels: Array, rows: SampledRows
) -> tuple[Link, HeldOutScores, Array]:
    """The link, the scores that it was fitted to, and each term's share of the logits' spread."""
    held_out = HeldOutScores(np.concatenate([fit.held_out for fit in fits]), labels, rows.weight)
    sizes = np.array([len(fit.held_out) for fit in fits])
    even = np.repeat(1 / (len(fits) * sizes), sizes)
    link = Link.of(held_out, rows.effective_n, even, np.zeros(held_out.scores.shape[1]))
    parts = np.add.reduceat(link.gains[:, None, None] * held_out.scores, np.cumsum(sizes) - sizes)
    spreads = rows.mean(parts.std(axis=1)) + 1e-12
    return link, held_out, spreads / spreads.sum()


def _class_counts(rows: SampledRows, n_distinct: float, n_classes: int) -> tuple[float, ...]:
    weight = rows.weight * n_distinct / len(rows)
    return tuple(np.bincount(rows.y.astype(int), weight, n_classes).tolist())


def update_classifier(
    ensemble: ClassEnsemble,
    source: Source,
    rows: SampledRows,
    population: Population,
    may_narrow: bool,
) -> tuple[ClassEnsemble, HeldOutScores]:
    """The model after the source's rows, and its scores at their sample before it learnt them.

    Without ``may_narrow`` the rows may be easier than those that the link was fitted for, which
    then stays as it is.
    """
    new, link = scores_at(ensemble, rows), ensemble.link
    weighed = replace(rows, weight=rows.weight * population.unit / ensemble.weight_unit)
    counts = np.add(ensemble.counts, _class_counts(weighed, population.n_distinct, len(link.bias)))
    ensemble = replace(ensemble, counts=tuple(counts.tolist()))
    if may_narrow:
        held_out = new.before(ensemble.held_out).newest()
        effective_n = min(link.effective_n + rows.effective_n, len(held_out.labels))
        link = Link.of(held_out, effective_n, link.gains, link.bias)
        ensemble = replace(ensemble, link=link, held_out=held_out)
    return _learn(ensemble, source), new


def recalibrate_classifier(
    ensemble: ClassEnsemble, rows: SampledRows
) -> tuple[ClassEnsemble, HeldOutScores]:
    """The model with a new link from these rows alone, and their scores."""
    new, link = scores_at(ensemble, rows), ensemble.link
    link = Link.of(new, rows.effective_n, link.gains, link.bias)
    return replace(ensemble, link=link, held_out=new.newest()), new


def scores_at(ensemble: ClassEnsemble, rows: SampledRows) -> HeldOutScores:
    step = block_rows(ensemble.floats_per_row)
    scores = [ensemble.scores(rows.X[at : at + step])[1] for at in range(0, len(rows), step)]
    return HeldOutScores(np.concatenate(scores, axis=-1), rows.y.astype(np.int64), rows.weight)


def _learn(ensemble: ClassEnsemble, source: Source, last_learnt: Any = None) -> ClassEnsemble:
    """One pass. Rows whose hash is at most ``last_learnt`` were in the sample, and are skipped."""
    height = block_rows(2 * ensemble.floats_per_row)
    sums = source.reduce("Fitting", _summarise, (ensemble, last_learnt), height)
    terms = (
        replace(term, members=tuple(map(updated_member, term.members, own)))
        for term, own in zip(ensemble.terms, sums, strict=True)
    )
    return replace(ensemble, terms=tuple(terms))


def _summarise(state: tuple[ClassEnsemble, Any], chunk: Chunk) -> list[list[list[Innovation]]]:
    (ensemble, last_learnt), host = state, to_host(chunk)
    weight = (np.ones(len(host)) if host.weight is None else host.weight) / ensemble.weight_unit
    if last_learnt is not None:
        columns = [host.X, host.y] + ([] if host.groups is None else [host.groups])
        weight *= row_hashes(np.column_stack(columns)) > last_learnt
    targets = np.eye(len(ensemble.classes))[:, host.y[:, 0].astype(int)]
    parts = (beside(p, chunk.X) for p in (ensemble.scaling.apply(host.X).inputs, targets, weight))
    inputs, targets, weight = parts
    return [term.innovations(inputs, targets, weight) for term in ensemble.terms]
