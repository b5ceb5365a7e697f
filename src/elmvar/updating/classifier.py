"""`ELMClassifier`'s updates: classify the new rows, correct the link, and then learn them."""

from dataclasses import replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features
from elmvar.models.classifier.fit import class_counts, learn_rows
from elmvar.models.classifier.link import HeldOutScores, Link
from elmvar.models.classifier.model import ClassEnsemble
from elmvar.runtime.resources import block_rows
from elmvar.terms.range_extension import (
    RangeExtension,
    has_new_level,
    with_landmarks,
    with_later_values,
)
from elmvar.updating.batch import NewRows

_INDICATOR_NOISE = 0.25  # the most variance that a yes or no can have
_FEWEST_ROWS = 5  # outside the commonest class, to tune a model on


def update_classifier(
    ensemble: ClassEnsemble, batch: NewRows, may_narrow: bool
) -> tuple[ClassEnsemble, HeldOutScores, HeldOutScores]:
    """The model after the source's rows, and its scores before it learnt them.

    The scores are at their sample, and at that part of it which has no new values.
    Without ``may_narrow`` the rows may be easier than those that the link was fitted for, which
    then stays as it is. So it does if the rows seem to be sorted by class.
    """
    rows, link = batch.rows, ensemble.link
    new = scores_at(ensemble, rows)
    *rarer, most = np.sort(ensemble.counts)
    expected = most * rows.mean(new.labels != np.argmax(ensemble.counts))  # had they been shuffled
    if sum(rarer) < _FEWEST_ROWS and expected > _FEWEST_ROWS**2:
        raise ValueError(
            "The model started from rows that were nearly all of one class, so it cannot learn to "
            "tell the classes apart. If the rows are sorted by class, shuffle them and fit again."
        )
    added = class_counts(rows, batch.population.n_distinct, len(link.bias))
    ensemble = replace(ensemble, counts=tuple(np.add(ensemble.counts, added).tolist()))
    features = ensemble.scaling.apply(rows.X)
    fair = ~features.unfamiliar & ~has_new_level(ensemble.scaling, rows.X)
    tested = new.take(fair)
    held_out = tested.before(ensemble.held_out).newest()
    unsorted = new.resembles(ensemble.shares) and held_out.resembles(ensemble.shares)
    # A model that keeps no rows has only the new ones to fit its link to.
    enough = len(ensemble.held_out.labels) or len(held_out.labels) >= link.effective_n
    if may_narrow and fair.any() and unsorted and enough:
        effective_n = min(link.effective_n + rows.take(fair).effective_n, len(held_out.labels))
        link = Link.of(held_out, effective_n, link.gains, link.bias)
        ensemble = ensemble.with_neighbours(rows.X[fair], new.labels[fair])
        ensemble = replace(ensemble, link=link, held_out=held_out)
    domain = with_landmarks(ensemble.domain, features.inputs)
    ensemble = replace(learn_rows(ensemble, batch.source), domain=domain)
    if ensemble.extension or not fair.all():
        ensemble = _with_extension(ensemble, rows, features)
    return ensemble, new, tested


def _with_extension(
    ensemble: ClassEnsemble, rows: SampledRows, features: Features
) -> ClassEnsemble:
    """New categories and wider ranges take what the terms, which have learnt the rows, leave."""
    old = ensemble.extension or RangeExtension.empty(len(ensemble.classes))
    scores = scores_at(ensemble, rows)
    shares = ensemble.link.probabilities(scores.scores).T
    errors = np.eye(len(shares))[:, scores.labels] - shares - old.shift(rows.X, features, shares)
    noise = np.full(len(rows), _INDICATOR_NOISE)
    extension = old.advanced(ensemble.scaling, rows.X, errors, rows.weight, noise)
    scaling = with_later_values(ensemble.scaling, extension, rows.X)
    return replace(
        ensemble, scaling=scaling, extension=extension if extension.member.rank else None
    )


def recalibrate_classifier(
    ensemble: ClassEnsemble, rows: SampledRows
) -> tuple[ClassEnsemble, HeldOutScores]:
    """The model with a new link from these rows alone, and their scores."""
    new, link = scores_at(ensemble, rows), ensemble.link
    link = Link.of(new, rows.effective_n, link.gains, link.bias)
    # Later updates build on these rows' shares of the classes.
    counts = class_counts(rows, sum(ensemble.counts) / rows.weight.mean(), len(link.bias))
    return replace(ensemble, counts=counts, link=link, held_out=new.newest()), new


def scores_at(ensemble: ClassEnsemble, rows: SampledRows) -> HeldOutScores:
    step = block_rows(ensemble.floats_per_row)
    scores = [ensemble.scores(rows.X[at : at + step])[1] for at in range(0, len(rows), step)]
    return HeldOutScores(np.concatenate(scores, axis=-1), rows.y.astype(np.int64), rows.weight)
