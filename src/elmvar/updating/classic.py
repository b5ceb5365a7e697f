"""`ClassicELM.partial_fit`: merge the new rows' factors, and carry the old rows' sums along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.factors import Triangle
from elmvar.linalg.quadratic import QuadraticForm, RowSum, TriangularForm
from elmvar.linalg.ridge import Member
from elmvar.models.classic.factors import triangles
from elmvar.models.classic.fit import (
    ClassicPlan,
    ClassicResult,
    for_target,
    solve_members,
    with_variance,
)
from elmvar.models.classic.model import ClassicEnsemble
from elmvar.models.classic.variance import FORMS, Form, VarianceSums, spans
from elmvar.models.fitted import TrainingRecord
from elmvar.runtime.backend import Array, namespace
from elmvar.runtime.resources import block_rows, ordered_map
from elmvar.uncertainty.moments import ratio


def check_updatable(plan: ClassicPlan, ensembles: Sequence[ClassicEnsemble]) -> None:
    """Raise unless the fitted ``ensembles``, if there are any, can learn more rows."""
    if FORMS[plan.form].member_noise:
        usable = ", ".join(repr(name) for name, form in FORMS.items() if not form.member_noise)
        raise ValueError(
            f"variance={plan.form!r} needs each member's residuals at all the earlier rows, so it "
            f"cannot be updated. Fit again on all the rows, or with one of {usable}."
        )
    for ensemble in ensembles:
        if ensemble.history is None:
            raise ValueError(
                "This model was saved in format 1, which lacks the factors that an update needs. "
                "Fit it again once; until then, it can still be recalibrated."
            )
        if ensemble.history.form != plan.form:
            raise ValueError(
                f"The model was fitted with variance={ensemble.history.form!r}, and an update "
                f"cannot change that to {plan.form!r}. Fit it again."
            )


def update_classic(
    fitted: Sequence[ClassicResult], source: Source, survey: Survey, plan: ClassicPlan
) -> list[ClassicResult]:
    """Every target's ensemble after the surveyed rows."""
    first = fitted[0].ensemble
    layers, inputs = [member.layer for member in first.members], slice(survey.n_inputs)
    added = triangles(source, layers)
    lowest = np.minimum(first.lowest, survey.lowest[inputs])
    ranges = np.array([lowest, np.maximum(first.highest, survey.highest[inputs])])
    results = []
    for target, result in enumerate(fitted):
        old = result.ensemble
        assert old.history is not None
        pairs = zip(old.history.factors, added, strict=True)
        factors = tuple(factor + for_target(new, target) for factor, new in pairs)
        spectra = list(ordered_map(Triangle.spectrum, factors, source.workers))
        members = solve_members(layers, spectra, result.alpha, plan, 0)
        n, earlier = old.history.n_rows + survey.n_rows, _EarlierRows(old, members).sums
        ensemble = with_variance(source, members, factors, plan, n, ranges, target, earlier)
        results.append(ClassicResult(ensemble, result.alpha))
    return results


def with_correlations(
    record: TrainingRecord, ensembles: Sequence[ClassicEnsemble], source: Source
) -> TrainingRecord:
    """With the correlations of the targets' residuals in ``source``, and in any rows before.

    For residuals E (n, t) they are those of EᵀE + n₀·R∘σσᵀ, where n₀ earlier rows showed R.
    """
    if len(ensembles) == 1:
        return record
    rows = block_rows(2 * max(ensemble.floats_per_row for ensemble in ensembles))
    products = source.reduce("Correlating", _residual_products, tuple(ensembles), rows)
    if record.correlations is not None:
        noise = np.sqrt([one.variance.noise if one.variance else 0.0 for one in ensembles])
        products = products + record.n_rows * record.correlations * np.outer(noise, noise)
    sizes = np.sqrt(products.diagonal())
    correlations = ratio(products, np.outer(sizes, sizes))
    np.fill_diagonal(correlations, 1)
    return replace(record, correlations=correlations)


def _residual_products(ensembles: Sequence[ClassicEnsemble], block: Chunk) -> Array:
    errors = block.y.T - namespace(block.X).stack([one.mean(block.X) for one in ensembles])
    products: Array = errors @ errors.T
    return products


@dataclass(frozen=True)
class _EarlierRows:
    """The old rows as the new members see them: their features are u′ = Bu, member by member."""

    old: ClassicEnsemble
    members: tuple[Member, ...]

    def sums(self, form: Form, noise: float) -> VarianceSums:
        """Rows that showed no noise when they were learnt take the present ``noise``."""
        history, variance = self.old.history, self.old.variance
        assert history is not None
        # The whitening's rows are orthogonal, so its pseudo-inverse is a rescaled transpose.
        whitenings = [member.whitening[0] for member in self.old.members]
        inverses = [rows.T / np.sum(rows**2, axis=1) for rows in whitenings]
        maps = [m.whitening[0] @ inverse for m, inverse in zip(self.members, inverses, strict=True)]
        pairs: QuadraticForm | TriangularForm
        if history.unscaled is not None:
            pairs = history.unscaled.scaled(1 if form.constant_noise else noise)
            own = [np.diag(noise * member.shrinkage[0]) for member in self.old.members]
            earlier_noise, held_out = noise, history.n_rows * noise
        else:
            assert variance is not None and history.held_out_squares is not None
            # A recalibration scaled the matrices and the noise alike.
            variance = variance.scaled(history.noise / variance.noise)
            pairs = variance.pairs.scaled(1 / variance.noise if form.constant_noise else 1)
            own = list(variance.own)
            earlier_noise, held_out = variance.noise, history.held_out_squares
        matrix = _as_row_sum(pairs)
        carried = () if form.semidefinite else zip(maps, own, strict=True)
        return VarianceSums(
            self._moved(matrix, maps),
            tuple(change @ block @ change.T for change, block in carried),
            np.zeros(0),
            self._residual_squares(matrix, inverses) if form.noise == "pooled constant" else 0.0,
            history.n_rows * earlier_noise,
            held_out,
        )

    def _moved(self, matrix: RowSum, maps: list[Array]) -> RowSum:
        """BCBᵀ, where B has the blocks ``maps`` on its diagonal."""

        def apply(columns: Array) -> Array:
            places = zip(maps, spans(self.old.members), strict=True)
            return np.vstack([change @ columns[span] for change, span in places])

        if matrix.dense:
            return RowSum(apply(apply(matrix.left).T), dense=True)
        return RowSum.of(apply(matrix.left))

    def _residual_squares(self, matrix: RowSum, inverses: list[Array]) -> float:
        """‖r̄ − Qδ/M‖², where δ is the change of the output weights, and C = QᵀQ.

        In whitened coordinates the old weights are c = Qᵀy, so Qᵀr̄ = c − Cc/M.
        """
        assert self.old.history is not None
        before, after = (
            np.concatenate([m.output_weights[0] @ own for m, own in zip(ms, inverses, strict=True)])
            for ms in (self.old.members, self.members)
        )
        count, root = len(self.members), matrix.left
        change = (after - before) / count
        moved, fitted = change @ root, before @ root / count
        cross = change @ before - moved @ fitted
        return max(float(self.old.history.residual_squares - 2 * cross + moved @ moved), 0.0)


def _as_row_sum(form: QuadraticForm | TriangularForm) -> RowSum:
    """A positive semidefinite C: as a root if it has eigenpairs, and otherwise whole."""
    if isinstance(form, QuadraticForm):
        return RowSum(form.vectors.T * form.values.clip(0) ** 0.5)
    size = form.bands[-1].shape[1]
    lower = np.vstack([np.pad(band, ((0, 0), (0, size - band.shape[1]))) for band in form.bands])
    return RowSum(form.scale * (lower + lower.T) / 2, dense=True)
