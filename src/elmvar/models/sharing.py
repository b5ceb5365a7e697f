"""What ``keep_rows=False`` takes out of a model, so that its file can be shared.

The fit leaves out the terms that predict from rows. What is left summarises the rows, and no
summary may have more than one entry for every `CENTRE_ROWS` of them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from elmvar.data.columns import TEXT
from elmvar.data.layout import Layout
from elmvar.data.sample import group_means
from elmvar.data.survey import CENTRE_ROWS, Survey
from elmvar.gp.matern import squared_distances
from elmvar.linalg.sketch import Sketch, with_random_probes
from elmvar.linalg.subsets import farthest_points
from elmvar.models.classifier.model import ClassEnsemble
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.settings import Settings
from elmvar.uncertainty.domain import ApplicabilityDomain


def for_sharing(settings: Settings, seen: Survey) -> Settings:
    """The settings of a fit that keeps no rows."""
    needs_rows = {
        "noise='none'": settings.noise == "none",
        "coordinates": settings.coordinates,
        "time": settings.time is not None,
    }
    if name := next((name for name, given in needs_rows.items() if given), None):
        raise ValueError(
            f"keep_rows=False does not go with {name}, which predicts from the training rows "
            "themselves. Leave out one of the two."
        )
    require_a_crowd(seen, 2 * CENTRE_ROWS)
    return replace(settings, most_kept=len(seen.sample.table) // CENTRE_ROWS)


def require_a_crowd(seen: Survey, fewest: int = CENTRE_ROWS) -> None:
    if 0 < (count := len(seen.sample.table)) < fewest:
        raise ValueError(
            f"With keep_rows=False, a batch needs at least {fewest} distinct rows to hide each "
            f"among the others, and this one has {count} sample{'s' * (count > 1)}."
        )


def blurred(seen: Survey, layout: Layout) -> Survey:
    """With each input number that under `CENTRE_ROWS` rows have as the mean of so many near it.

    A background takes its values from the sample, and would list those of a small table.
    """
    table = seen.sample.table.copy()
    for column in {*range(seen.n_inputs)} - {*layout.columns_of(TEXT)}:
        order = np.argsort(table[:, column])[: np.count_nonzero(~np.isnan(table[:, column]))]
        values, last = table[order, column], max(len(order) // CENTRE_ROWS - 1, 0)
        run = np.minimum(np.arange(len(order)) // CENTRE_ROWS, last)
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        means = group_means(run, values, np.ones(len(run)))
        table[order, column] = np.where(counts[level] < CENTRE_ROWS, means, values)
    return replace(seen, sample=replace(seen.sample, table=table))


def without_rows(model: Any, n_rows: int, holds_rows: Callable[[Any], bool]) -> Any:
    """A regressor's or a classifier's model, after a fit or an update."""
    most = max(n_rows // CENTRE_ROWS, 1)
    if isinstance(model, ClassEnsemble):
        count = min(len(model.link.thresholds), most)
        thresholds = np.quantile(model.link.thresholds, (np.arange(count) + 0.5) / count)
        link = replace(model.link, thresholds=thresholds)
        model = replace(model, link=link, held_out=model.held_out.take(np.arange(0)))
    if isinstance(model, BlendedEnsemble):
        sketches = iter(with_random_probes([s for term in model.terms for s in term.sketches]))
        terms = [
            replace(
                term, sketches=tuple(_with_few_probes(next(sketches), most) for _ in term.members)
            )
            for term in model.terms
        ]
        residual = tuple(term for term in model.residual_terms if not holds_rows(term))
        model = replace(model, terms=tuple(terms), residual_terms=residual, track=None)
    return replace(model, domain=_with_few_landmarks(model.domain, most))


def _with_few_probes(sketch: Sketch, most: int) -> Sketch:
    """As many probes as rows could be solved for the rows. Repeats keep their number."""
    repeated = np.arange(sketch.probes.shape[1]) % most
    return Sketch(sketch.own, sketch.probes[:, repeated]).compact()


def _with_few_landmarks(domain: ApplicabilityDomain, most: int) -> ApplicabilityDomain:
    """The radius grows to cover what the dropped landmarks did."""
    distances = squared_distances(domain.landmarks.T, domain.landmarks.T)
    picks = farthest_points(np.full(len(distances), np.inf), distances.__getitem__, most)
    radius = float(domain.radius**2 + distances[picks].min(axis=0).max()) ** 0.5
    return (
        domain
        if len(picks) == len(distances)
        else replace(domain, landmarks=domain.landmarks[picks], radius=radius)
    )
