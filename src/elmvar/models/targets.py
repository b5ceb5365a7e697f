"""`ELMRegressor`'s fit of each target: the model that suits it, and what the others can add."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from elmvar.data.columns import NUMBER, TEXT
from elmvar.data.layout import Layout
from elmvar.data.survey import Survey
from elmvar.data.suspects import wraps_round
from elmvar.models.exact.fit import (
    SAME_VALUE,
    RunsDisagreeError,
    fills_a_grid,
    fit_exact,
    tested_between_nodes,
)
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.fitted import TargetFit
from elmvar.models.forecaster import fit_forecaster
from elmvar.models.informed import Informant, Informants, InformedModel, keys_of
from elmvar.models.regressor.fit import fit_regressor
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.runtime.backend import Array
from elmvar.screening.screen import Screened
from elmvar.settings import Settings
from elmvar.uncertainty.held_out import FEW_ROWS, HeldOut
from elmvar.uncertainty.moments import ratio
from elmvar.validation.chance import paired_deviance, share_kept

_NEAR_PERFECT = 0.01  # of the target's std: so small a held-out error may be a grid's doing
_NO_NOISE = 10  # a fit through the runs that errs so many times less shows that they are exact
_LEAST_SPAN = 1e-100  # of a target: the variance of a narrower one would underflow
_MOST_INFORMANTS = 3
_A_FEW = 0.1  # of the rows: so many may repeat their inputs, and fewer new ones are not worth a fit


def fit_target(batch: Screened, settings: Settings, layout: Layout, name: str) -> TargetFit:
    """From one target's screened rows. A target that proves to be exact gets the exact fit."""
    seen, layout = batch.seen, replace(layout, target_names=(name,))
    require_rows(seen, name)
    _check_target(seen, settings, layout)
    if settings.noise == "none":  # whose logarithms are shifted to suit the runs
        return fit_exact(seen, settings, 0, layout)
    if settings.by_series:
        return fit_forecaster(batch, settings, layout)
    usable = tuple(t for t in settings.transforms if t.floor < seen.lowest[-1])
    noisy = fit_regressor(batch.source, seen, replace(settings, transforms=usable))
    return _exact_instead(noisy, seen, settings, layout) if settings.keep_rows else noisy


def _exact_instead(noisy: TargetFit, seen: Survey, settings: Settings, layout: Layout) -> TargetFit:
    """The exact fit, if the target shows no noise and that fit is as good. Otherwise ``noisy``.

    Runs on a grid give each other away, so the noisy fit's own test for noise can miss there, and
    it needs testing between the nodes.
    """
    assert isinstance(noisy.ensemble, BlendedEnsemble)
    seems_exact, error = noisy.ensemble.seems_exact, noisy.held_out.scores()["rmse"]
    rows, most = noisy.held_out.rows, settings.budgets.kernel_rows
    near_perfect, on_grid = error < _NEAR_PERFECT * rows.y.std(), fills_a_grid(rows.X)
    flattered = not settings.placed and (near_perfect or on_grid)
    if not (seems_exact or flattered):
        return noisy
    sized = settings.n_members or settings.n_neurons or settings.monotonic
    if sized or settings.robust or seen.extras or len(seen.sample.table) > most:
        return tested_between_nodes(noisy, most) if flattered else noisy
    with suppress(RunsDisagreeError):
        exact = fit_exact(seen, settings, 0, layout)
        assert isinstance(exact.ensemble, ExactEnsemble)
        # On a grid, errors below the exact fit's resolution say nothing of which fit is better.
        unresolved = on_grid * SAME_VALUE * rows.y.std()
        allowed = max(error / (1 if seems_exact else _NO_NOISE), unresolved)
        if exact.ensemble.error_at_runs() <= allowed:
            return exact
    return tested_between_nodes(noisy, most)


def informed_fits(
    fits: Sequence[TargetFit], batches: Sequence[Screened], each: Sequence[Settings], layout: Layout
) -> list[TargetFit]:
    """Each target's fit, with others as its inputs where that beats chance on held-out rows."""
    informed = list(fits)
    if len(fits) == 1 or each[0].time is not None or not each[0].keep_rows:
        return informed
    for index, (batch, name) in enumerate(zip(batches, layout.target_names, strict=True)):
        if (informants := _informants(index, fits, batches, layout)).each:
            fit = fit_target(batch.edited(informants), each[index], wider(layout, informants), name)
            alone, others = fits[index], [fits[one.target] for one in informants.each]
            informed[index] = _informed(fit, informants, others, alone.held_out) or alone
    return informed


def _informants(
    index: int, fits: Sequence[TargetFit], batches: Sequence[Screened], layout: Layout
) -> Informants:
    """Of the targets that have rows which this one lacks, those most like it or its errors."""
    seen, candidates = batches[index].seen, []
    own = seen.as_chunk()
    for other, (fit, batch) in enumerate(zip(fits, batches, strict=True)):
        if not _can_inform(batch.seen, seen):
            continue
        one = Informant(other, layout.target_names[other], fit.ensemble)
        one = one.measured_in(batch.seen.as_chunk())
        # Without enough rows that have both, nothing shows what a measurement is worth.
        if 2 * np.isfinite(one.measured(own.X)).sum() < min(len(own), FEW_ROWS):
            one = one.unmeasured()
        values = _correlation(one.at(own.X)[0], own.y[:, 0])
        errors = error_correlations([fits[index], fit])[0, 1]
        candidates.append((-max(abs(values), abs(errors)), other, one))
    return Informants(tuple(one for *_, one in sorted(candidates)[:_MOST_INFORMANTS]))


def _can_inform(other: Survey, seen: Survey) -> bool:
    """Whether the ``other`` target has more rows, or other ones, and its inputs identify a row."""
    theirs, own = (keys_of(survey.as_chunk().X) for survey in (other, seen))
    comparable = other.sample.complete and seen.sample.complete
    new = max(other.n_rows - seen.n_rows, comparable * np.isin(theirs, own, invert=True).sum())
    counts = np.unique(theirs, return_counts=True)[1]
    return bool(new > _A_FEW * seen.n_rows and counts[counts > 1].sum() <= _A_FEW * len(theirs))


def _informed(
    fit: TargetFit, informants: Informants, others: Sequence[TargetFit], alone: HeldOut
) -> TargetFit | None:
    """A ``fit`` with the ``informants`` as inputs, made to need only X, if it beats that ``alone``.

    Its held-out errors e are for rows in which those were measured. Elsewhere they would be
    e + Σ slopeₖ·eₖ, with the informants' own held-out errors eₖ. Both count in the choice.
    """
    X, correlations = fit.held_out.rows.X[:, : -len(others)], error_correlations(others)
    rows, moments = replace(fit.held_out.rows, X=X), fit.held_out.moments
    held_out = replace(fit.held_out, rows=rows)
    measured = np.isfinite([one.measured(X) for one in informants.each])
    unmeasured = Informants(tuple(one.unmeasured() for one in informants.each))
    _, slopes, variance, noise = InformedModel(fit.ensemble, unmeasured, correlations).propagated(X)
    theirs = np.nan_to_num([_at(held_out, one.held_out, one.held_out.errors) for one in others])
    shift = np.sum(measured * slopes * theirs, axis=0)

    # Rows with and without measurements were calibrated together, and each kind needs its own.
    full, factor = np.asarray(measured.all(axis=0)), 1.0
    if 0 < (count := full.sum()) < len(X):
        factor = 1 + count / (count + 2) * (held_out.take(full).excess(np.inf) - 1)
    lacking = rows.mean((held_out.errors + shift) ** 2 - factor * held_out.variance - variance)
    carried = float(np.clip(lacking / (rows.mean(noise) + 1e-300), measured.mean(), 1))
    bias, noise = factor * moments.bias + variance, factor * moments.noise + carried * noise
    moments = replace(moments, centre=moments.centre - shift, bias=bias, noise=noise)
    blind = replace(held_out, moments=moments)
    if not _beats(alone, [held_out, blind], len(others) + 2):
        return None

    outcome = fit.ensemble.outcome
    columns = tuple(column for column in outcome.group_columns if column < X.shape[1])
    scatter = outcome.field_variance and outcome.field_variance + 2 * float(rows.mean(variance))
    outcome = replace(outcome, group_columns=columns, field_variance=scatter)
    inner = fit.ensemble.inflated(factor).with_outcome(outcome)
    model = InformedModel(inner, informants.fixed_at(inner), correlations, carried)
    return replace(fit, ensemble=model, held_out=replace(blind, outcome=outcome))


def _beats(alone: HeldOut, informed: Sequence[HeldOut], parameters: int) -> bool:
    """Whether the errors with or without measurements beat chance, and the other kind loses less.

    A row's gain is relative, or one large error would decide. A dozen runs may show no more than
    chance in that way, so errors that are halved count too.
    """
    before, *after = (np.abs(h.rows.y - h.predictive.mean()) for h in (alone, *informed))
    before = _at(informed[0], alone, before)
    gains = paired_deviance(np.nan_to_num(ratio(before - after, before + after)), informed[0].rows)
    halved = 2 * np.mean(after) < np.nanmean(before)
    return bool(halved or (share_kept(gains.max(), parameters) and gains.sum() > 0))


def wider(layout: Layout, informants: Informants) -> Layout:
    """With a column for each informant."""
    names = tuple(informant.name for informant in informants.each)
    kinds, zones = layout.kinds + (NUMBER,) * len(names), layout.zones + (None,) * len(names)
    return replace(layout, names=layout.labels + names, kinds=kinds, zones=zones)


def error_correlations(fits: Sequence[TargetFit]) -> Array:
    """(t, t), of the normal scores of held-out errors, as far as each beats chance."""
    matrix, scores = np.eye(len(fits)), [fit.held_out.normal_scores() for fit in fits]
    for a, b in combinations(range(len(fits)), 2):
        theirs = _at(fits[a].held_out, fits[b].held_out, scores[b])
        both = ~np.isnan(theirs)
        r = _correlation(scores[a][both], theirs[both])
        deviance = max(both.sum() - 3, 0) * np.arctanh(0.999 * r) ** 2  # of Fisher's z
        matrix[a, b] = matrix[b, a] = r * share_kept(deviance, 1)
    values, vectors = np.linalg.eigh(matrix)  # pairs of different rows need not fit together
    matrix = vectors * values.clip(0) @ vectors.T
    return np.asarray(matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal())))


def _correlation(a: Array, b: Array) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if len(a) and np.ptp(a) and np.ptp(b) else 0.0


def _at(wanted: HeldOut, given: HeldOut, values: Array) -> Array:
    """The ``values`` of the ``given`` rows at the ``wanted`` ones, or NaN.

    Rows are paired by position, or by their inputs where each measurement has a row of its own.
    """
    keys = [(one.rows.positions, keys_of(one.rows.X)) for one in (wanted, given)]
    pairings = (np.intersect1d(*both, return_indices=True) for both in zip(*keys, strict=True))
    _, mine, theirs = max(pairings, key=lambda pairing: len(pairing[0]))
    aligned = np.full(len(wanted.rows), np.nan)
    aligned[mine] = values[theirs]
    return aligned


def require_rows(seen: Survey, name: str = "y") -> None:
    if not seen.n_rows:
        raise ValueError(
            f"There is nothing to fit: {name!r} has no value, or every weight is zero."
        )
    table = seen.sample.table
    if len(table) < 2:
        raise ValueError("There is only 1 sample (one distinct row). Errors need at least 2.")
    if "groups" in seen.extras and len(np.unique(table[:, -1])) < 2:
        raise ValueError("groups has only one group. Give at least 2, or leave it out.")


def check_range(seen: Survey, bounds: tuple[float | None, float | None], name: str) -> None:
    (least, most), (low, high) = seen.ranges[:, -1], bounds
    if (low is not None and least < low) or (high is not None and most > high):
        raise ValueError(
            f"Target {name!r} runs from {least:g} to {most:g}, outside bounds={bounds}. "
            "Correct those rows, or fit with wider bounds."
        )


def _check_target(seen: Survey, settings: Settings, layout: Layout) -> None:
    (least, most), (name,), rows = seen.ranges[:, -1], layout.target_names, seen.as_chunk()
    check_range(seen, settings.bounds, name)
    if 0 < most - least < _LEAST_SPAN:
        raise ValueError(f"Target {name!r} spans only {most - least:g}. Use a smaller unit.")
    if least <= settings.transforms[0].floor:
        raise ValueError(
            f"target_transform='log' needs a positive target, and {name!r} goes down to "
            f"{least:g}. For counts with zeros, use bounds=(0, None) instead."
        )
    ordered = np.delete(rows.X, layout.columns_of(TEXT), axis=1)
    if len(settings.transforms) > 1 and wraps_round(ordered, rows.y[:, 0], name):
        raise ValueError(
            f"The target {name!r} looks like an angle that wraps round, so values from its two "
            "ends would be averaged into the opposite direction. Fit its sine and cosine as two "
            "targets, and turn their predictions back with arctan2. If it is an ordinary number, "
            "set target_transform=None, or give the command --target-transform none."
        )
