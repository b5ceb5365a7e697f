"""What ``summary_`` says of a fitted field or forecast, in the user's units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.spacetime.field import Field
from elmvar.spacetime.forecast import Forecast
from elmvar.terms.term import ResidualTerm

_EARTH_RADIUS = 6371.0  # km


def structure_summary(terms: Sequence[ResidualTerm], units: Preprocessor) -> dict[str, Any]:
    """Variances are on the fitted scale. ``columns`` are the positions that the term reads."""
    summary: dict[str, Any] = {}
    for term in terms:
        if isinstance(term, Field):
            summary = {"columns": term.columns, "field": _field(term, units.scale**2)}
        elif isinstance(term, Forecast):
            summary = {"columns": term.columns, "forecast": _forecast(term)}
            if term.field:
                summary["field"] = _field(term.field, units.scale**2)
    return summary


def _field(field: Field, unit: float) -> dict[str, Any]:
    places, covariance = field.places, field.sites.covariance
    distance = float(places.spread[0]) * (_EARTH_RADIUS if places.lonlat else 1)
    stretches, axes = np.linalg.eigh(covariance.metric[:2, :2])

    def finite(value: float) -> float | None:
        return value if math.isfinite(value) else None

    return {
        "sites": len(field.values),
        "neighbours": min(field.sites.count, len(field.values)),
        "nugget": unit * field.nugget,
        "smoothness": covariance.components[0].smoothness,
        "anisotropy": float(stretches[1] / stretches[0]),
        "azimuth": math.degrees(math.atan2(*axes[:, 0])) % 180,
        "components": [
            {
                "variance": unit * part.variance,
                "range": finite(distance * part.length),
                "duration": finite(float(places.spread[-1]) * part.duration),
            }
            for part in covariance.components[:-1]  # the last is the variance of the mean
        ],
    }


def _forecast(forecast: Forecast) -> dict[str, Any]:
    kinds = {2: "weather", 3: "level", 4: "trend"}  # by the number of components
    shares = dict.fromkeys(kinds.values(), 0.0)
    for model in forecast.common.models:
        shares[kinds[len(model.covariance.components)]] += model.share
    return {
        "series": len(forecast.stations.keys) if forecast.stations else 1,
        "shares": shares,
    }
