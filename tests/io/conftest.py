from dataclasses import dataclass
from itertools import count

import polars as pl
import pytest

from elmvar.data.sources import Batch
from elmvar.io import ReadOptions
from elmvar.io.columns.matching import ModelColumns, open_for_model
from elmvar.io.columns.notes import TableNotes
from elmvar.io.columns.planning import ColumnPlan, Roles, plan_reading
from elmvar.io.columns.training import TrainingTable
from elmvar.io.table.opening import open_table


@dataclass
class Understood:
    frame: pl.DataFrame  # the inputs, then the target
    plan: ColumnPlan
    rows: TrainingTable
    remarks: str
    batch: Batch

    def columns(self):
        """What a model fitted on these rows would ask of later files."""
        notes = TableNotes.from_json(self.rows.notes().to_json())
        inputs = {name: notes.readings[name] for name in self.plan.inputs}
        targets = {name: notes.readings[name] for name in self.plan.roles.target}
        return ModelColumns(inputs, targets, True, False, notes.missing, notes.fingerprint)


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """A path that holds the given text or bytes."""
    folder, numbers = tmp_path_factory.mktemp("tables"), count()

    def save(content):
        if not isinstance(content, str | bytes):
            return content
        path = folder / f"table-{next(numbers)}.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def understand(save):
    """Read a table as `fit` does."""

    def understand(content, target="y", case_sensitive=False, classify=False, **flags):
        named = {k: (flags.pop(k),) for k in list(flags) if k in Roles.__dataclass_fields__}
        roles, options = Roles((target,), **named), ReadOptions(**flags)
        with open_table(save(content), options, roles.named()) as table:
            plan = plan_reading(table, roles, options, case_sensitive, classify)
            rows = TrainingTable(table, plan)
            batch = rows.all_at_once()
        remarks = " ".join([*table.remarks, *plan.remarks])
        return Understood(batch.X.with_columns(batch.y), plan, rows, remarks, batch)

    return understand


@pytest.fixture(scope="session")
def read_later(save):
    """Read a table as `predict` does, for a model fitted on an `Understood` one."""

    def read_later(trained, content, **flags):
        with open_for_model(save(content), trained.columns(), ReadOptions(**flags)) as data:
            return pl.concat(rows.inputs for rows in data)

    return read_later
