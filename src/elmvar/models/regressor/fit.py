"""`ELMRegressor`'s fit for one target, from top to bottom."""

from dataclasses import replace
from itertools import islice

from elmvar.data.sources import Source
from elmvar.data.survey import Survey
from elmvar.linalg.sketch import PROBES
from elmvar.models.fitted import TargetFit
from elmvar.models.regressor.calibration import calibrate
from elmvar.models.regressor.prepare import prepare
from elmvar.models.regressor.sampling_variance import Probes, sketch_from_sample, sketch_members
from elmvar.models.regressor.uncalibrated import fit_uncalibrated
from elmvar.settings import Settings
from elmvar.spacetime.fit import fit_infill, with_floor
from elmvar.spacetime.folds import choose_splitter
from elmvar.terms.local_kernel import LocalKernel
from elmvar.terms.training_rows import TrainingRows

_ONE_ROW = 1.5  # independent rows, below which there is nothing to measure an error against


def fit_regressor(source: Source, survey: Survey, settings: Settings) -> TargetFit:
    """Tune on the survey's sample, fit on all rows, calibrate, and sum the sampling variance."""
    training = TrainingRows.of(source, survey, settings, 0, choose_splitter)
    _refuse_one_sided_weights(survey, training)
    rows, training = prepare(training, settings)
    model = fit_uncalibrated(training, settings)
    extent = survey.ranges[:, -1]
    settings = with_floor(settings, rows.y, extent[0])
    ensemble, held_out, method = calibrate(model, rows, training, settings, extent)

    blend, population, source = model.blend, training.population, training.source or source
    kept = zip(blend.fits, ensemble.terms, strict=True)
    compact = (replace(term, members=tuple(map(fit.compact, term.members))) for fit, term in kept)
    ensemble = replace(ensemble, terms=tuple(compact))
    correlation = blend.shared.correlation if ensemble.design_effect > 1 else None
    if population.complete or correlation is not None:
        probes = Probes(PROBES, correlation, 0)
        sketches = iter(sketch_members(source, ensemble, rows, population, probes))
    else:
        sketches = iter(sketch_from_sample(source, ensemble, rows, population))
    terms, families = [], []
    for fit, term in zip(blend.fits, ensemble.terms, strict=True):
        count = len(term.members)
        terms.append(
            replace(term, sketches=tuple(own.compact() for own in islice(sketches, count)))
        )
        sizes = {"weight": term.weight, "members": count, "alpha": fit.alpha}
        families.append(fit.term.description | sizes)
    for local in ensemble.residual_terms:
        families = local.among(families) if isinstance(local, LocalKernel) else families
    ensemble = replace(ensemble, terms=tuple(terms), weight_unit=population.unit)
    infill = fit_infill(training, ensemble.preprocessor, settings)
    ensemble = replace(ensemble, residual_terms=(*ensemble.residual_terms, *infill))
    return TargetFit(ensemble, families, held_out, method, training.splitter.by_row)


def _refuse_one_sided_weights(survey: Survey, training: TrainingRows) -> None:
    total, squares = survey.sample.sums.sum(axis=0)
    if max(total**2 / squares, training.rows.effective_n) < _ONE_ROW:
        share = survey.sample.sums[:, 0].max() / total
        raise ValueError(
            f"In sample_weight, one row has {share:.1%} of all the weight, so the others could "
            "not check the fit. Weights are frequencies: correct that one, or cap it."
        )
