"""One target's part of an update: screen its new rows, check them, and learn them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from elmvar.data.layout import Layout
from elmvar.data.sources import Chunk, LocalSource
from elmvar.data.survey import SAMPLE_ROWS, Survey, survey
from elmvar.data.suspects import KnownValues
from elmvar.data.transform import bounded_exp
from elmvar.forecasting.recent import lone_jumps
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.fitted import NumericModel, TrainingRecord
from elmvar.models.forecaster import Forecaster, timed_rows, without_past
from elmvar.models.informed import Informants, InformedModel, own_model
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.targets import check_range, fit_target, wider
from elmvar.runtime.backend import Array
from elmvar.screening.gross_errors import GrossErrors, most_errors
from elmvar.screening.screen import (
    Screened,
    standardised_inputs,
    without_codes,
    without_gross_errors,
    without_stray_places,
    without_stray_times,
)
from elmvar.settings import Settings
from elmvar.uncertainty.held_out import FEW_ROWS
from elmvar.updating.advice import regressor_cautions
from elmvar.updating.batch import NewRows, sampled
from elmvar.updating.recalibration import tested
from elmvar.updating.regressor import chosen_by_target, update_regressor, weight_unit

_USUAL_ERRORS = (np.arange(200) + 0.5) / 200  # quantiles of the calibrated errors
_SAME_SHIFT = 3  # the ratio within which an error confirms the one that was held back
Updated = tuple[NumericModel, dict[str, Any], list[str]]  # with summary entries, and cautions


def _standardised_errors(model: NumericModel, chunk: Chunk) -> Array:
    transform, moments = model.outcome.transform, model.interval_moments(chunk.X)
    y = chunk.y[:, 0].clip(transform.floor + 1e-100)
    variance = moments.sampling + moments.weight + moments.bias + moments.noise
    if chunk.y_std is not None:
        variance = variance + transform.error_variance(y, chunk.y_std[:, 0])
    return np.asarray((transform.forward(y) - moments.centre) / np.sqrt(variance + 1e-300))


def _relative_errors(model: NumericModel, noise: float, chunk: Chunk) -> Array:
    """Of a log target, where a slipped decimal point is only a few standard deviations."""
    return bounded_exp(noise * _standardised_errors(model, chunk)) - 1


def screen_for_update(
    batch: Screened,
    model: NumericModel,
    record: TrainingRecord,
    layout: Layout,
    target: int,
    chose_log: bool,
) -> tuple[Screened, float]:
    """One target's new rows less codes and errors, and its new entry of ``record.held_back``.

    A lone row far from its prediction may be the first at a new level. It is held back, and the
    next one is learnt if it agrees. Exact runs lose only codes, and a `Forecaster` judges its own.
    """
    name, placement = layout.target_names[target], record.placement
    known = record.known or KnownValues.nothing(layout.column_kinds)
    batch = without_codes(batch, known, layout, target)
    if placement.time is not None:
        batch = without_stray_times(batch, placement.time, layout, placement.periods[0][1:])
    elif placement.sites is not None and not isinstance(own_model(model), ExactEnsemble):
        places = placement.coordinates, placement.lonlat, placement.sites
        batch = without_stray_places(batch, *places)
    y = batch.seen.as_chunk().y[:, 0]
    if not len(y) or isinstance(own_model(model), ExactEnsemble | Forecaster):
        return batch, 0.0
    if chose_log and len(low := y[y <= model.outcome.transform.floor]) <= most_errors(len(y)):
        batch = batch.without_values(low, f"{name!r} is {{values}}, though it was always positive")
    if not batch.seen.n_rows:
        return batch, 0.0
    rows, errors = sampled(batch.seen, layout)[0], partial(_standardised_errors, model)
    points = standardised_inputs(rows, batch.seen, layout, placement.columns)
    usual = model.outcome.prediction_shape.error_at(ndtri(_USUAL_ERRORS))
    if placement.panel and len(rows) >= FEW_ROWS / 2:  # neighbours in time err alike, so say more
        sizes = errors(rows.as_chunk())
        spikes = lone_jumps(placement.panel.keys(rows.X), sizes)
        if (spikes := spikes & (np.abs(sizes) > _SAME_SHIFT * np.abs(usual).max())).any():
            why = f"{name!r} is {{values}}, far from the readings beside it"
            batch = batch.without_values(rows.y[spikes], why)
            rows, points = rows.take(~spikes), points[:, ~spikes]
    test = GrossErrors.among(rows, points, errors, usual, batch.seen.sample.share)
    if model.outcome.log_normal and test.limit == np.inf:
        noise = float(np.median(model.interval_moments(rows.X).noise)) ** 0.5
        relative = partial(_relative_errors, model, noise)
        test = GrossErrors.among(rows, points, relative, bounded_exp(noise * usual) - 1)
    screened = without_gross_errors(batch, test, name)
    if screened.seen.n_rows:
        return screened, 0.0
    error, last = float(np.median(errors(rows.as_chunk()))), (*record.held_back[target:], 0.0)[0]
    return (batch, 0.0) if 1 / _SAME_SHIFT < last / error < _SAME_SHIFT else (screened, error)


def check_new_targets(
    seen: Survey, model: NumericModel, bounds: tuple[float | None, float | None], name: str
) -> None:
    if (least := seen.lowest[-1]) <= model.outcome.transform.floor:
        raise ValueError(
            f"The model fits the log of {name!r}, which now goes down to {least:g}. "
            "Correct those rows, or fit again on all the rows."
        )
    check_range(seen, bounds, name)


def check_learnable(batches: Sequence[Screened], record: TrainingRecord, layout: Layout) -> None:
    """Refuse rows that would spoil a model with noise."""
    for batch, trained_on, name in zip(batches, record.targets, layout.target_names, strict=False):
        seen, level, rounding = batch.seen, trained_on.mean, 1e-12 * abs(trained_on.mean)
        if seen.n_rows and record.known_errors and "y_std" not in seen.extras:
            raise ValueError(
                "The model was fitted with known errors, and would take rough rows for precise "
                "ones. Give y_std for these rows too, with 0 where none is known."
            )
        if seen.n_rows and trained_on.std <= rounding < np.abs(seen.ranges[:, -1] - level).max():
            raise ValueError(
                f"The model was fitted while {name!r} was always {level:g}, so it has no scale for "
                "its errors. Fit it again, on rows in which the target varies."
            )


def update_targets(
    models: Sequence[NumericModel],
    batches: Sequence[Screened],
    record: TrainingRecord,
    layout: Layout,
    each: Sequence[Settings],
    background: Array,
) -> list[Updated]:
    """A target that others inform is updated after its own copies of their models."""

    def update(model: NumericModel, index: int) -> Updated:
        batch, settings = batches[index], each[index]
        if not isinstance(model, InformedModel):
            return _update_target(model, batch, record, layout, index, settings, background)
        exact, informants = isinstance(model.inner, ExactEnsemble), []
        for old in model.informants.each:
            rows = batches[old.target].seen.as_chunk()
            informants.append(old.updated(update(old.model, old.target)[0], rows, exact))
        now = Informants(tuple(informants))
        inner, entries, cautions = _update_target(
            model.inner,
            batch.edited(now),
            record,
            wider(layout, now),
            index,
            settings,
            now.beside(background),
        )
        model = replace(model, inner=inner, informants=now.fixed_at(inner))
        if "chosen" in entries:
            entries["chosen"] |= model.describe(layout.labels)
        return model, entries, cautions

    return [update(model, index) for index, model in enumerate(models)]


def _update_target(
    model: NumericModel,
    batch: Screened,
    record: TrainingRecord,
    layout: Layout,
    target: int,
    settings: Settings,
    background: Array,
) -> Updated:
    name, seen = layout.target_names[target], batch.seen
    if not seen.n_rows:
        return model, {}, []
    if isinstance(model, ExactEnsemble):  # which keeps its runs, and is fitted again
        latest = tested(model, sampled(seen, layout)[0]).scores()
        fit = fit_target(_with_runs(batch, model), settings, layout, name)
        return fit.ensemble, fit.describe(layout.labels) | {"latest": latest}, []
    if isinstance(model, Forecaster):
        before = tested(model, sampled(seen, layout)[0])
        if model.places:
            there = without_past(batch, model.panel)
            places = _update_target(
                model.places, there, record, layout, target, settings, background
            )[0]
            model = replace(model, places=places)
        model = model.after(timed_rows(batch, model.panel, layout)[0], settings.screens)
        model = model.admitting(model.readings.y)
        return model, {"latest": before.scores()}, list(model.notes(batch, name))
    assert isinstance(model, BlendedEnsemble)
    unit = weight_unit(model, seen, record.n_rows)
    spread = record.targets[target].std if record.targets else 0.0
    rows = NewRows.of(batch, layout, unit, settings.robust)
    new, before = update_regressor(model, rows, record.by_row, background, spread, settings)
    is_test = not chosen_by_target(before.familiar(), spread)
    cautions = regressor_cautions(name, before, new, record.by_row) if is_test else []
    return replace(new, weight_unit=unit), {"latest": before.scores()}, cautions


def _with_runs(batch: Screened, model: ExactEnsemble) -> Screened:
    """The model's runs before the new rows. Each run is exact, and a group of its own."""
    new, (X, y) = batch.seen.as_chunk(), np.split(model.coded, [-1], axis=1)
    old = Chunk(
        X, y, np.full(len(y), np.median(new.weights)), -1.0 - np.arange(len(y)), 0 * y, 0 * y
    )
    absent: dict[str, Any] = {name: None for name, part in vars(new).items() if part is None}
    old = replace(old, **absent)
    source = LocalSource(lambda: iter([old, new]), batch.source.workers)
    return Screened(source, survey(source, model.coded.shape[1], SAMPLE_ROWS, with_targets=True))
