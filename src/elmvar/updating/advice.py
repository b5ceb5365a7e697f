"""Warnings that the process has changed, or that a full refit would do better."""

from dataclasses import replace

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.transform import IDENTITY
from elmvar.models.fitted import TrainingRecord
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.terms.random_neurons import Search
from elmvar.terms.term import TuningData
from elmvar.uncertainty.held_out import HeldOut
from elmvar.validation.splitter import LeaveOneOut

# Tuning learns little from more rows than this. With fewer, so many times more would change it.
_WELL_TUNED_ROWS, _OUTGROWN = 1000, 10
JUDGED_ROWS = 50  # fewer say too little about the model
_LOW_COVERAGE = 0.75  # at the 90% level: over three standard errors short, in so many rows
_SEARCHED_ROWS = 2000
_CLEAR_GAIN = 0.25  # of the squared error, which a refit must promise


def outgrown(record: TrainingRecord, added: int) -> list[str]:
    """A caution, once, when the rows come to dwarf those that the model was tuned on."""
    before, tuned = record.n_rows, record.first_rows
    if tuned >= _WELL_TUNED_ROWS or not before < _OUTGROWN * tuned <= before + added:
        return []
    return [
        f"The model's neurons were chosen for its first {tuned:,} rows, and it has now learnt "
        f"{before + added:,}. A full refit would probably do better."
    ]


def drift_cautions(held: float, what: str, name: str) -> list[str]:
    """From the share of a batch that the 90% intervals or sets held, before it was learnt."""
    if held >= _LOW_COVERAGE:
        return []
    return [
        f"The 90% {what} held only {held:.0%} of the new values of {name!r}. If the process has "
        "changed, the old rows now mislead: recalibrate, or refit on recent rows."
    ]


def regressor_cautions(
    name: str, before: HeldOut, ensemble: BlendedEnsemble, by_row: bool
) -> list[str]:
    searched = before.take(slice(_SEARCHED_ROWS))
    if searched.rows.effective_n < JUDGED_ROWS:
        return []
    cautions, familiar = [], before.familiar()
    if len(familiar.rows) >= JUDGED_ROWS:
        cautions += drift_cautions(familiar.scores()["coverage90"], "intervals", name)
    if by_row and (gain := _left_to_learn(ensemble, searched)) > _CLEAR_GAIN:
        cautions.append(
            f"Even after the update, fresh neurons explain {gain:.0%} of the squared errors of "
            f"{name!r} in the new rows. A full refit would do better."
        )
    return cautions


def _left_to_learn(ensemble: BlendedEnsemble, before: HeldOut) -> float:
    """The share of the model's squared errors that a quick fit predicts, on held-out rows."""
    rows = before.rows
    centre = ensemble.preprocessor.fitted(ensemble.centres(rows.X))
    errors = replace(before, moments=replace(before.moments, centre=centre)).errors
    total = float(rows.mean(errors**2))
    if total < (1e-3 * ensemble.scale) ** 2:  # what is left is too small to matter
        return 0.0
    rows = replace(rows, y=errors, groups=None)
    units = Preprocessor.of(ensemble.scaling, IDENTITY, rows)
    quick = Search(TuningData.of(rows, units, LeaveOneOut(), 0, 1)).first()
    return 1 - quick.loss * units.scale**2 / total
