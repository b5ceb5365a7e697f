"""Screen a batch: read codes in its inputs as gaps, and leave out each target's bad rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elmvar.data.columns import DATE, NUMBER, TEXT
from elmvar.data.layout import Layout, name_positions
from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows, sample_rows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.sources import Chunk, EditedSource, Source
from elmvar.data.survey import Survey, survey, whole_rows
from elmvar.data.suspects import (
    KnownValues,
    codes_by_column,
    is_sure_code,
    listed,
    missing_codes,
    spells_dates,
    spelt,
)
from elmvar.data.transform import IDENTITY
from elmvar.linalg.ridge import Member
from elmvar.runtime.backend import Array
from elmvar.screening.gross_errors import GrossErrors, beyond_the_tail, borne_out, most_errors
from elmvar.screening.repeats import LearntRows, RepeatedValues
from elmvar.settings import Settings
from elmvar.spacetime.places import Outline
from elmvar.terms.random_neurons import Search
from elmvar.terms.term import TuningData
from elmvar.validation.splitter import LeaveOneOut

FENCE = 3  # widths of the targets' middle 80%, beyond which a value would ruin a pilot fit
_STRAY_SHARE = 0.01  # of the times, at each end of a record
_FEWEST_TIMES = 30
_OPT_OUT = "To learn every row as it is given, turn the robust setting off."
RowTest = Callable[[Chunk], Array]  # no closure, since it is sent to a cluster's workers


@dataclass(frozen=True)
class Screened:
    """Rows that can be read again, their survey, and what the screen has done to them."""

    source: Source
    seen: Survey
    notes: tuple[str, ...] = ()
    left_out: int = 0  # rows, for codes or errors

    def edited(self, edit: Callable[[Chunk], Chunk]) -> "Screened":
        source = EditedSource(self.source, edit)
        return replace(self, source=source, seen=self._survey(source))

    def of_target(self, target: int) -> "Screened":
        """One target, in the rows where it was measured."""
        if len(self.seen.target_means) == 1:
            return self
        one = self.edited(partial(_one_target, target))
        if self.seen.sample.complete or one.seen.n_rows < self.seen.n_rows:
            return one
        # The targets then share one sample, and so their held-out rows.
        sample = replace(self.seen.sample, table=whole_rows(self.seen.as_chunk().of_target(target)))
        return replace(one, seen=replace(one.seen, sample=sample))

    def without_values(self, values: Array, why: str) -> "Screened":
        return self.without(partial(_target_among, values), why) if len(values) else self

    def without(self, is_bad: RowTest, why: str) -> "Screened":
        """Less some rows of one target. ``why`` ends the note, and may show their {values}."""
        bad = self._survey(EditedSource(self.source, partial(_selected, is_bad, True)))
        if not bad.n_rows:
            return self
        order = np.argsort(bad.sample.positions)
        values = bad.as_chunk().y[order, 0]
        shown = listed([*dict.fromkeys(f"{value:.8g}" for value in values)], str)
        named = name_positions(bad.sample.positions[order])
        count = f"{bad.n_rows:,} row{'s' * (bad.n_rows > 1)}"
        note = f"Left out {count} in which {why.replace('{values}', shown)}: {named}. {_OPT_OUT}"
        rest = self.edited(partial(_selected, is_bad, False))
        return replace(rest, notes=(*self.notes, note), left_out=self.left_out + bad.n_rows)

    def _survey(self, source: Source) -> Survey:
        return survey(source, len(self.seen.lowest), self.seen.sample.capacity, with_targets=True)


def _one_target(target: int, chunk: Chunk) -> Chunk:
    chunk = chunk.of_target(target)
    return _weightless(chunk, gaps) if (gaps := np.isnan(chunk.y[:, 0])).any() else chunk


def _selected(test: RowTest, wanted: bool, chunk: Chunk) -> Chunk:
    return _weightless(chunk, test(chunk) != wanted)


def _weightless(chunk: Chunk, rows: Array) -> Chunk:
    """Rows keep their places, so that others can be named. A target of 1 suits any transform."""
    return replace(chunk, y=np.where(rows[:, None], 1.0, chunk.y), weight=chunk.weights * ~rows)


def _gapped(known: KnownValues, chunk: Chunk) -> Chunk:
    return replace(chunk, X=known.gapped(chunk.X))


def _target_among(values: Array, chunk: Chunk) -> Array:
    return np.isin(chunk.y[:, 0], values)


def _outside(column: int, first: float, last: float, chunk: Chunk) -> Array:
    return np.asarray((chunk.X[:, column] < first) | (chunk.X[:, column] > last))


def _astray(outline: Outline, chunk: Chunk) -> Array:
    return outline.strays(chunk.X)


def _pilot_errors(
    units: Preprocessor, members: list[Member], offset: float | None, chunk: Chunk
) -> Array:
    """With an ``offset``, the pilot fitted log(y + offset), and its errors are relative."""
    inputs = units.scaling.apply(chunk.X).inputs
    centre = np.mean([member.predict(inputs) for member in members], axis=0)
    if offset is None:
        return np.asarray(chunk.y[:, 0] - units.fitted(centre))
    return np.asarray((chunk.y[:, 0] + offset) * np.exp(-units.fitted(centre)) - 1)


def with_extremes(seen: Survey) -> Array:
    """The sampled [X, y], and two rows with the extremes of all the rows, if there are more."""
    table = seen.sample.table[:, : len(seen.lowest)]
    ranges = np.where(np.isfinite(seen.ranges), seen.ranges, np.nan)
    return table if seen.sample.complete else np.vstack([table, ranges])


def screen_inputs(
    batch: Screened, known: KnownValues, layout: Layout
) -> tuple[Screened, KnownValues]:
    """The batch with a gap for each code in its inputs, and what is then known of codes."""
    X = with_extremes(batch.seen)[:, : batch.seen.n_inputs]
    now = known.with_codes(X, layout.kinds)
    if now.are_codes(X).any():
        notes = gap_notes(X, now.are_codes(X) & ~known.were_met(X), layout)
        batch = replace(batch.edited(partial(_gapped, now)), notes=(*batch.notes, *notes))
    return batch, now


def learnt_rows(batch: Screened) -> LearntRows:
    """A row with a blank target may come again once that is measured, with the others as before."""
    y = batch.seen.as_chunk().y
    each = (batch.edited(partial(_one_target, t)) for t in range(y.shape[1]) if np.isnan(y).any())
    by_target = tuple(LearntRows.of(one.seen.sample) for one in each)
    return replace(LearntRows.of(batch.seen.sample), by_target=by_target)


def without_repeats(
    batch: Screened, learnt: LearntRows | None
) -> tuple[Screened, LearntRows | None]:
    """The batch less the rows and values that were already ``learnt``, and all the rows with it."""
    if learnt is None:
        return batch, None

    def without(edit: Callable[[Chunk], Chunk], count: int, what: str) -> Screened:
        note = f"Passed over {count:,} of {what}, which the model has already learnt. {_OPT_OUT}"
        return replace(batch.edited(edit), notes=(*batch.notes, note))

    repeated, by_target = learnt.repeated_in(batch.seen.sample), []
    learnt = learnt.after(batch.seen.sample, repeated)
    if repeated:
        batch = without(repeated, len(repeated.hashes), "these rows")
    for target, old in enumerate(learnt.by_target):
        sample = batch.edited(partial(_one_target, target)).seen.sample
        by_target.append(old.after(sample, repeated := old.repeated_in(sample)))
        if repeated:
            what = f"the values of target {target + 1}"
            batch = without(RepeatedValues(target, repeated), len(repeated.hashes), what)
    return batch, replace(learnt, by_target=tuple(by_target))


def gap_notes(X: Array, coded: Array, layout: Layout) -> list[str]:
    """What to tell the user of the cells of X (n, d) that are ``coded``."""
    columns: dict[str, list[str]] = {}
    for index in np.flatnonzero(coded.any(axis=0)):
        for value in np.unique(X[coded[:, index], index]):
            is_date = layout.kinds[index] == DATE
            code = str(np.datetime64(int(value), "D")) if is_date else spelt(value)
            columns.setdefault(code, []).append(layout.labels[index])
    return [
        f"The value {code} in {listed(names)} lies apart from the others, like a code for a "
        "missing value, and is read as a gap."
        for code, names in columns.items()
    ]


def without_codes(batch: Screened, known: KnownValues, layout: Layout, target: int) -> Screened:
    """One target's rows, less those in which it is a code.

    A value such as 999 may be a price. It stays if the rows that have it lie together.
    """
    y, column = with_extremes(batch.seen)[:, -1], len(layout.kinds) + target
    codes = {*y[known.are_codes(y[:, None], column)[:, 0]]}
    low, high = known.ranges[:, column]
    codes |= {c for c in missing_codes(np.append(y, known.ends(column))) if not low <= c <= high}
    sure = [code for code in codes if is_sure_code(code) or code in known.codes[:, 1]]
    if doubtful := sorted(codes - {*sure}):
        rows = sample_rows(batch.seen, 0, layout.columns_of(TEXT), 0)[0]
        points = standardised_inputs(rows, batch.seen, layout)
        for code in doubtful:
            far = np.flatnonzero(rows.y == code)
            if not len(far) or borne_out(points, far, np.ones(len(far))).mean() <= 0.5:
                sure.append(code)
    why = f"{layout.target_names[target]!r} is {{values}}, like a code for a missing value"
    return batch.without_values(np.array(sure), why)


def without_stray_times(
    batch: Screened, column: int, layout: Layout, record: tuple[float, ...] = ()
) -> Screened:
    """Less a few rows that lie farther from the rest, and any ``record``, than half their span."""
    times = with_extremes(batch.seen)[:, column]
    times = np.unique(np.append(times[~np.isnan(times)], record))
    if len(times) < (len(record) + 3 if record else _FEWEST_TIMES):
        return batch
    few = max(int(_STRAY_SHARE * len(times)), 1)
    low, high = min([times[few], *record]), max([times[-1 - few], *record])
    breaks = np.flatnonzero(np.diff(times) > (high - low) / 2)
    first = times[max([-1, *breaks[times[breaks] < low]]) + 1]
    last = times[min([len(times) - 1, *breaks[times[breaks] >= high]])]
    if (first, last) == (times[0], times[-1]):
        return batch
    strays, name = times[(times < first) | (times > last)], layout.labels[column]
    shown = strays.astype(np.int64).astype("M8[D]") if layout.kinds[column] == DATE else strays
    why = f"{name!r} is {listed([*map(str, shown)], str)}, far from all the other times"
    return batch.without(partial(_outside, column, first, last), why)


def stray_cells(X: Array, usual: Array, known: KnownValues | None, layout: Layout) -> Array:
    """Which cells of X (n, d) lie beyond a gap from all the others, and from the ``usual`` rows."""
    stray = np.zeros(X.shape, dtype=bool)
    for column in layout.columns_of(NUMBER) + layout.columns_of(DATE):
        learnt = np.append(usual[:, column], known.ends(column) if known else [])
        if not len(learnt := learnt[~np.isnan(learnt)]):
            continue
        new, old = (np.abs(x - np.median(learnt)) for x in (X[:, column], learnt))
        if (beyond := new[new > old.max()]).size:
            sizes = -np.sort(-np.append(new[~np.isnan(new)], old))
            if count := beyond_the_tail(sizes, min(most_errors(len(X)), len(beyond)))[0]:
                stray[:, column] = new > sizes[count]
    return stray


def without_stray_places(
    batch: Screened, columns: tuple[int, ...], lonlat: bool, earlier: Array | None = None
) -> Screened:
    """Less a few rows, such as at (0, 0), that lie far from the rest and any ``earlier`` sites."""
    if not columns:
        return batch
    X = with_extremes(batch.seen)
    flat = X[:, list(columns[:2])]
    outline = Outline.of(flat if earlier is None else np.vstack([flat, earlier]), columns, lonlat)
    if outline is None or not outline.strays(X).any():
        return batch
    return batch.without(partial(_astray, outline), "the place is far from all the others")


def standardised_inputs(
    rows: SampledRows, seen: Survey, layout: Layout, columns: tuple[int, ...] = ()
) -> Array:
    """(features, n), of the ``columns`` that place a row if there are any, and else of them all."""
    hidden = [c for c in range(seen.n_inputs) if columns and c not in columns]
    text = [c for c in layout.columns_of(TEXT) if c not in hidden]
    scaling = learn_scaling(rows.X, seen.ranges[:, : seen.n_inputs], text, (), False, hidden)
    return np.asarray(scaling.apply(rows.X).inputs[scaling.view(ranked=False)])


def without_gross_errors(batch: Screened, test: GrossErrors, name: str) -> Screened:
    why = f"{name!r} is {{values}}, far from what all the other rows lead one to expect"
    sample = batch.seen.as_chunk()
    if test.limit == np.inf:
        return batch
    unseen = not batch.seen.sample.complete and np.ptp(batch.seen.ranges[:, -1]) > test.limit
    return batch.without(test, why) if unseen or test(sample).any() else batch


def screen_for_fit(
    batch: Screened, known: KnownValues, layout: Layout, settings: Settings, target: int
) -> Screened:
    """One target's rows, as a first fit learns them. Exact runs and series lose only codes here."""
    batch = without_codes(batch, known, layout, target)
    if settings.time is not None:
        batch = without_stray_times(batch, settings.time, layout)
    elif settings.noise != "none":
        batch = without_stray_places(batch, settings.coordinates, settings.lonlat)
    if settings.noise == "none" or settings.by_series:
        return batch
    for relative in (False, True):
        if test := _gross_errors(batch.seen, layout, settings, relative):
            batch = without_gross_errors(batch, test, layout.target_names[target])
    return batch


def _gross_errors(
    seen: Survey, layout: Layout, settings: Settings, relative: bool
) -> GrossErrors | None:
    """By a pilot fit's errors. A skewed target's grow with it, so only ``relative`` ones tell."""
    if len(seen.sample.table) < 2 or (relative and seen.lowest[-1] < 0):
        return None
    rows = sample_rows(seen, 0, settings.text, 0)[0]
    if rows.y_std is not None:  # a row that is known to be rough is no accident
        rows = rows.take(rows.y_std <= 2 * np.median(rows.y_std))
    y, offset = rows.fenced(FENCE), None
    if relative:
        middle, high = np.quantile(y, [0.5, 0.9])
        if not 0 <= 2 * middle < high <= y.max() < rows.y.max():  # skewed, and with extremes
            return None
        offset = 0.0 if y.all() else float(np.median(y[y > 0]))
        y = np.log(y + offset)
    ranges, searched = seen.ranges[:, : seen.n_inputs], slice(settings.budgets.search_rows)
    scaling = learn_scaling(rows.X, ranges, settings.text, settings.dates, True)
    fenced = replace(rows, y=y, groups=None).take(searched)
    units = Preprocessor.of(scaling, IDENTITY, fenced)
    pilot = Search(TuningData.of(fenced, units, LeaveOneOut(), 0, 1)).first()
    points = standardised_inputs(rows, seen, layout, settings.placing_columns)
    errors = partial(_pilot_errors, units, [*pilot.fit.members()], offset)
    return GrossErrors.among(rows, points, errors, np.zeros(0), seen.sample.share)


def advice_on_inputs(seen: Survey, layout: Layout, with_codes: bool) -> list[str]:
    """Warnings of numbers that spell dates, and of any codes that were learnt as they are."""
    table, cautions = seen.sample.table, []
    numbers = {layout.labels[index]: table[:, index] for index in layout.columns_of(NUMBER)}
    if dated := [name for name, values in numbers.items() if spells_dates(values)]:
        cautions.append(
            f"The numbers in {listed(dated)} look like dates such as 20240131. As numbers they "
            "have no seasons and uneven steps: convert them to dates."
        )
    named = zip(layout.labels + layout.target_names, layout.column_kinds, table.T, strict=False)
    for code, columns in codes_by_column(named) if with_codes else ():
        cautions.append(
            f"The value {code} in {columns} lies apart from the others, like a code for a missing "
            "value, and has been learnt. If it is one, leave those rows out."
        )
    return cautions
