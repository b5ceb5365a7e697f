"""A batch of new rows, as every kind of update takes it."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.columns import TEXT
from elmvar.data.layout import Layout
from elmvar.data.sample import Population, SampledRows, sample_rows
from elmvar.data.sources import Chunk, LocalSource, Source
from elmvar.data.survey import Survey
from elmvar.runtime.backend import Array
from elmvar.screening.screen import Screened
from elmvar.uncertainty.held_out import FEW_ROWS


@dataclass(frozen=True)
class NewRows:
    """One target's new rows: all of them in ``source``, and a sample in ``rows``."""

    source: Source
    rows: SampledRows  # weighted as the model's own rows were
    population: Population
    robust: bool
    extent: Array  # the least and the greatest of all their targets

    @staticmethod
    def of(batch: Screened, layout: Layout, unit: float, robust: bool = False) -> "NewRows":
        """``unit`` is the raw weight of one of the model's independent rows."""
        rows, population = sampled(batch.seen, layout)
        factor = population.unit / unit
        rows = replace(rows, weight=factor * rows.weight, held=factor * rows.held)
        population = replace(population, unit=unit, complete=False)
        return NewRows(batch.source, rows, population, robust, batch.seen.ranges[:, -1])

    def as_chunk(self) -> Chunk:
        return replace(self.rows.as_chunk(), weight=self.rows.weight * self.population.unit)

    def only(self, part: slice) -> "NewRows":
        """As if there were no other rows than these, of the sample."""
        fewer = replace(self, rows=self.rows.take(part))
        workers, device = self.source.workers, self.source.device
        return replace(fewer, source=LocalSource(lambda: iter([fewer.as_chunk()]), workers, device))


def sampled(seen: Survey, layout: Layout) -> tuple[SampledRows, Population]:
    return sample_rows(seen, 0, layout.columns_of(TEXT), seed=0)


def rows_to_calibrate(seen: Survey, layout: Layout) -> SampledRows:
    rows = sampled(seen, layout)[0] if seen.n_rows else None
    count = replace(rows, groups=None).effective_n if rows else 0
    if not rows or count < FEW_ROWS - 0.5:
        raise ValueError(
            f"Recalibrating takes at least {FEW_ROWS} independent rows that the model has not "
            f"learnt, and these are {count:.0f}. Wait for more; a few hundred do it well."
        )
    return rows


def mixed_background(
    background: Array | None, seen: Survey, layout: Layout, n_rows: int
) -> Array | None:
    """The rows that explanations start from, with the new rows in their due share of ``n_rows``."""
    if background is None:
        return None
    swapped = np.random.default_rng(n_rows).random((len(background), 1)) < seen.n_rows / n_rows
    return np.where(swapped, seen.background(layout.columns_of(TEXT)), background)
