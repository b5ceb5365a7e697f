"""`ELMRegressor`'s fit of each target: check its screened rows, and fit the model that suits."""

from dataclasses import replace

import numpy as np

from elmvar.data.columns import TEXT
from elmvar.data.layout import Layout
from elmvar.data.survey import Survey
from elmvar.data.suspects import wraps_round
from elmvar.models.exact.fit import RunsDisagreeError, fit_exact
from elmvar.models.fitted import TargetFit
from elmvar.models.regressor.fit import fit_regressor
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.screening.screen import Screened
from elmvar.settings import Settings

_LEAST_SPAN = 1e-100  # of a target: the variance of a narrower one would underflow


def fit_target(batch: Screened, settings: Settings, layout: Layout, name: str) -> TargetFit:
    """From one target's screened rows. A target that proves to be exact gets the exact fit."""
    seen, layout = batch.seen, replace(layout, target_names=(name,))
    require_rows(seen, name)
    _check_target(seen, settings, layout)
    if settings.noise == "none":  # whose logarithms are shifted to suit the runs
        return fit_exact(seen, settings, 0, layout)
    usable = tuple(t for t in settings.transforms if t.floor < seen.lowest[-1])
    noisy = fit_regressor(batch.source, seen, replace(settings, transforms=usable))
    assert isinstance(noisy.ensemble, BlendedEnsemble)
    few = settings.keep_rows and len(seen.sample.table) <= settings.budgets.kernel_rows
    sized = settings.n_members or settings.n_neurons
    if not (noisy.ensemble.seems_exact and few) or sized or settings.robust or seen.extras:
        return noisy
    try:
        exact = fit_exact(seen, settings, 0, layout)
    except RunsDisagreeError:
        return noisy
    return min(exact, noisy, key=lambda fit: fit.held_out.scores()["rmse"])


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
