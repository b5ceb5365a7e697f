"""Random neurons: the kinds that did best in the search, drawn afresh and sized to all the rows."""

import numpy as np

from elmvar.linalg.memory import require_memory
from elmvar.settings import Settings
from elmvar.terms.search import TUNING_ROWS, Pilot, random_term
from elmvar.terms.sizing import model_bytes, plan_families
from elmvar.terms.term import Term, TuningData


def tune(
    data: TuningData, pilot: Pilot, settings: Settings, n_distinct: float, rng: np.random.Generator
) -> list[Term]:
    growth = max(n_distinct / min(len(data.rows), TUNING_ROWS), 1)
    planned = plan_families(pilot, growth, settings.n_members, settings.n_neurons, settings.budget)
    copies = (3 + settings.workers) * (1 if data.splitter.by_row else 3)
    model = sum(count * model_bytes(spec) for spec, count in planned) / 8
    paths = 60 * max(count for _, count in planned) + 3 * max(spec.width for spec, _ in planned)
    require_ensemble_memory(copies * model + paths * len(data.rows))
    return [random_term(spec, count, data.inputs, rng) for spec, count in planned]


def require_ensemble_memory(floats: float) -> None:
    remedy = "Lower n_members or n_neurons, or leave them unset."
    require_memory(floats, "Fitting so large an ensemble", remedy)
