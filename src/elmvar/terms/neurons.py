"""Random neurons: the kinds that did best in the search, drawn afresh and sized to all the rows."""

from dataclasses import replace

import numpy as np

from elmvar.linalg.memory import require_memory
from elmvar.settings import Settings
from elmvar.terms.search import Pilot, random_term
from elmvar.terms.sizing import model_bytes, plan_terms
from elmvar.terms.term import Term, TuningData

# The search saw the rows that are held out, so their squared errors fall short, as if it had fitted
# so many parameters. It is a fit to simulations with 2 to 15 inputs.
_PARAMETERS_PER_INPUT = 5


def tune(
    data: TuningData, pilot: Pilot, settings: Settings, n_distinct: float, rng: np.random.Generator
) -> list[Term]:
    planned = plan_terms(pilot, n_distinct, settings)
    copies = (3 + settings.workers) * (1 if data.splitter.by_row else 3)
    model = sum(count * model_bytes(spec) for spec, count in planned) / 8
    paths = 60 * max(count for _, count in planned) + 3 * max(spec.width for spec, _ in planned)
    require_ensemble_memory(copies * model + paths * len(data.rows))
    scaling = data.preprocessor.scaling
    n_inputs = float(np.sqrt(np.bincount(scaling.owners()[scaling.view(ranked=False)])).sum())
    optimism = 1 + _PARAMETERS_PER_INPUT * n_inputs / data.rows.effective_n
    terms = (random_term(spec, count, data.inputs, rng) for spec, count in planned)
    return [replace(term, optimism=optimism) for term in terms]


def require_ensemble_memory(floats: float) -> None:
    remedy = "Lower n_members or n_neurons, or leave them unset."
    require_memory(floats, "Fitting so large an ensemble", remedy)
