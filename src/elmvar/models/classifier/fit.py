"""`ELMClassifier`'s fit, with its held-out scores and its warnings."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import call
from typing import Any

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey, whole_rows
from elmvar.data.transform import IDENTITY
from elmvar.linalg.recursive import Innovation, updated_member
from elmvar.models.classifier.link import HeldOutScores, Link
from elmvar.models.classifier.model import ClassEnsemble
from elmvar.models.classifier.terms import (
    ClassTermFit,
    column_effects,
    consensus,
    fit_kernel,
    fit_logistic,
    fit_random,
    fit_refined,
    shift_score,
)
from elmvar.runtime.backend import Array, beside, to_host
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.runtime.resources import block_rows, ordered_map
from elmvar.settings import Settings
from elmvar.spacetime.folds import choose_splitter
from elmvar.terms import local_kernel
from elmvar.terms.range_extension import has_new_level
from elmvar.terms.term import TuningData
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.held_out import FEW_ROWS
from elmvar.validation.splitter import Splitter

_NETWORK_ROWS = 200
_SCREENED_INPUTS = 8  # among fewer, idle inputs cost a linear fit little
_NEIGHBOUR_CLASSES = 20  # the local kernel keeps two numbers for each row and class
_MIN_SHARE = 0.03  # of the logits' spread; a term that supplies less is not worth its time
_RARE_CLASS = 5  # rows: with fewer, held-out rows cannot check a class's probabilities


@dataclass(frozen=True)
class ClassifierResult:
    ensemble: ClassEnsemble
    families: list[dict[str, Any]]  # what ``summary_`` says of each term
    held_out: HeldOutScores  # at all the sampled rows
    splitter: Splitter


def fit_classifier(
    source: Source, survey: Survey, settings: Settings, classes: tuple[Any, ...]
) -> ClassifierResult:
    """Fit the terms to the sample and calibrate them, then let them learn the other rows."""
    training = TrainingRows.of(source, survey, settings, 0, choose_splitter)
    rows, labels = training.rows, training.rows.y.astype(np.int64)
    scaling = learn_scaling(
        rows.X, training.ranges, settings.text, settings.dates, True, (), settings.most_kept
    )
    indicators = rows.with_target(np.eye(len(classes))[labels])
    units = Preprocessor(scaling, IDENTITY, 0.0, 1.0)
    data = TuningData(
        indicators, units, training.splitter.on(rows), settings.seed, settings.workers
    )
    fits, effects = _fit_terms(data, settings)
    report("Calibrating", 0, None)
    scores = [fit.held_out for fit in fits]
    fits = list(compress(fits, _linked(scores, labels, rows)[2] >= _MIN_SHARE))
    scores, descriptions = [fit.held_out for fit in fits], [fit.description for fit in fits]
    neighbours, usual = None, consensus(scores)
    crowded = len(rows) > settings.budgets.kernel_rows // 2 and len(classes) <= _NEIGHBOUR_CLASSES
    wanted = crowded and local_kernel.is_wanted(settings)
    if wanted and (found := local_kernel.fit(data, usual, effects, settings)):
        neighbours, correction = found
        scores.append(shift_score(usual, correction.shift))
        descriptions.append({"name": "local kernel", "rows": len(rows)})
    link, held_out, shares = _linked(scores, labels, rows)
    ensemble = ClassEnsemble(
        classes,
        class_counts(rows, training.population.n_distinct, len(classes)),
        scaling,
        tuple(fit.term for fit in fits),
        link,
        ApplicabilityDomain.of(data.inputs, scaling, effects),
        held_out.newest(),
        training.population.unit,
        neighbours,
    )
    if not survey.sample.complete:
        ensemble = learn_rows(ensemble, source, last_learnt=survey.sample.hashes[-1])
    families = [d | {"weight": s} for d, s in zip(descriptions, shares.tolist(), strict=True)]
    return ClassifierResult(ensemble, families, held_out, training.splitter)


def _fit_terms(data: TuningData, settings: Settings) -> tuple[list[ClassTermFit], Array]:
    """The terms, and the columns' effects in the first of them, which guide the others."""
    budget, rng = settings.budgets, np.random.default_rng([settings.seed, 100])
    report("Fitting", 0, None)
    wide = len(data.preprocessor.scaling.view(ranked=False)) >= _SCREENED_INPUTS
    jobs = [partial(fit_logistic, data, screened) for screened in (False, True)[: 1 + wide]]
    if refined := len(data.rows) >= _NETWORK_ROWS and data.suits_learning(settings):
        even = np.ones(data.preprocessor.scaling.owners().max() + 1)
        jobs.append(partial(fit_refined, data, even, budget, rng))
    fits = list(ordered_map(call, jobs, settings.workers))
    effects = column_effects([fit.term for fit in fits], data)
    # A linear fit alone is no guide: it misses a column that matters only with others.
    guide = effects if refined else np.ones(len(effects))
    jobs = [partial(fit_kernel, data, guide, budget, steps) for steps in (False, True)]
    jobs = [*jobs[: budget.kernels], partial(fit_random, data, guide, budget, rng)]
    fits += ordered_map(call, jobs, settings.workers)
    return fits, np.maximum(effects, guide / len(guide))


def _linked(
    scores: list[Array], labels: Array, rows: SampledRows
) -> tuple[Link, HeldOutScores, Array]:
    """The link for the terms' held-out scores, those scores, and each term's share of it."""
    held_out = HeldOutScores(np.concatenate(scores), labels, rows.weight)
    sizes = np.array([len(term) for term in scores])
    even = np.repeat(1 / (len(scores) * sizes), sizes)
    link = Link.of(held_out, rows.effective_n, even, np.zeros(held_out.scores.shape[1]))
    parts = np.add.reduceat(link.gains[:, None, None] * held_out.scores, np.cumsum(sizes) - sizes)
    spreads = rows.mean(parts.std(axis=1)) + 1e-12
    return link, held_out, spreads / spreads.sum()


def class_counts(rows: SampledRows, n_distinct: float, n_classes: int) -> tuple[float, ...]:
    weight = rows.weight * n_distinct / len(rows)
    return tuple(np.bincount(rows.y.astype(int), weight, n_classes).tolist())


def learn_rows(ensemble: ClassEnsemble, source: Source, last_learnt: Any = None) -> ClassEnsemble:
    """One pass. Rows whose hash is at most ``last_learnt`` were in the sample, and are skipped."""
    height = block_rows(2 * ensemble.floats_per_row)
    sums = source.reduce("Fitting", _summarise, (ensemble, last_learnt), height)
    terms = (
        replace(term, members=tuple(map(updated_member, term.members, additions)))
        for term, additions in zip(ensemble.terms, sums, strict=True)
    )
    return replace(ensemble, terms=tuple(terms))


def _summarise(state: tuple[ClassEnsemble, Any], chunk: Chunk) -> list[list[list[Innovation]]]:
    (ensemble, last_learnt), host = state, to_host(chunk)
    weight = host.weights / ensemble.weight_unit
    if last_learnt is None:
        weight *= ~has_new_level(ensemble.scaling, host.X)
    else:
        weight *= row_hashes(whole_rows(host)) > last_learnt
    targets = np.eye(len(ensemble.classes))[:, host.y[:, 0].astype(int)]
    parts = [beside(p, chunk.X) for p in (ensemble.scaling.apply(host.X).inputs, targets, weight)]
    return [term.innovations(*parts) for term in ensemble.terms]


def training_shares(ensemble: ClassEnsemble) -> dict[str, Any]:
    return {"classes": list(ensemble.classes), "shares": ensemble.shares.tolist()}


def class_scores(link: Link, held_out: HeldOutScores) -> dict[str, Any]:
    probabilities, labels = link.probabilities(held_out.scores), held_out.labels
    sets, true = link.sets(probabilities, 0.9), (np.arange(len(labels)), labels)
    by_row = {
        "log_loss": -np.log(probabilities[true]),
        "accuracy": probabilities.argmax(axis=1) == labels,
        "coverage90": sets[true],
        "set_size90": sets.sum(axis=1),
    }
    return {
        name: float(np.average(values, weights=held_out.weight)) for name, values in by_row.items()
    }


def class_cautions(ensemble: ClassEnsemble, seen: Survey, scores: dict[str, Any]) -> list[str]:
    cautions, effective_n, shares = [], ensemble.link.effective_n, ensemble.shares
    if effective_n < FEW_ROWS:
        what = "groups" if "groups" in seen.extras else "rows"
        cautions.append(
            f"Too few {what} ({effective_n:.0f} independent) to calibrate probabilities well. "
            f"Aim for {FEW_ROWS} or more."
        )
    counts = zip(ensemble.classes, ensemble.counts, strict=True)
    if rare := [repr(label) for label, count in counts if 0 < count < _RARE_CLASS - 1e-9]:
        cautions.append(
            f"Too few rows (under {_RARE_CLASS}) have the class {', '.join(rare[:5])}"
            f"{' and others' * (len(rare) > 5)}. It will seldom be predicted, or be in a set."
        )
    entropy = -float(shares[shares > 0] @ np.log(shares[shares > 0]))
    if scores["log_loss"] >= entropy - min(0.1 * entropy, 3 / effective_n):
        cautions.append(
            "On held-out rows, the model is no better than the classes' overall shares. The "
            "inputs may say little about them."
        )
    return cautions
