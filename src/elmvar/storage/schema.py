"""The records of the current format, and the objects that they are read into.

A record's kind and keys are the format; docs/model-file.md says what each means. A class may be
renamed or moved freely. If an attribute is renamed, write its key as ``key=attribute``.
"""

import math
from typing import Any

import numpy as np

from elmvar import init
from elmvar.data.layout import Layout
from elmvar.data.preprocessor import Preprocessor
from elmvar.data.scaling import Category, Scaling, Signal, TrainingPeriod
from elmvar.data.suspects import KnownValues
from elmvar.data.transform import Log, ShiftedLog, SignedLog, TargetTransform
from elmvar.forecasting.effects import Effects
from elmvar.forecasting.forecast import Clock, Forecast, Stations
from elmvar.forecasting.local_level import LevelModel, LocalLevel
from elmvar.forecasting.naive import LastSeason
from elmvar.forecasting.panel import Panel, Steps
from elmvar.forecasting.recent import History, RecentPast, Scale
from elmvar.forecasting.windows import Structural, WindowELM
from elmvar.gp.covariance import Component, Covariance
from elmvar.gp.local import Sites
from elmvar.gp.matern import MaternKernel
from elmvar.linalg.factors import Triangle
from elmvar.linalg.quadratic import QuadraticForm, TriangularForm
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import Sketch
from elmvar.models.classic.model import ClassicEnsemble, ClassicHistory, SamplingVariance
from elmvar.models.classifier.link import HeldOutScores, Link
from elmvar.models.classifier.model import ClassEnsemble
from elmvar.models.classifier.terms import ClassTerm
from elmvar.models.exact.interpolant import Interpolant, Patch
from elmvar.models.exact.model import BetweenNodes, ExactEnsemble, Runs
from elmvar.models.fitted import TargetStatistics, TrainingRecord
from elmvar.models.forecaster import Forecaster
from elmvar.models.informed import Informant, Informants, InformedModel
from elmvar.models.regressor.model import BlendedEnsemble, FittedTerm
from elmvar.neurons.layer import Layer, Partition
from elmvar.neurons.network import Embedding, Network
from elmvar.runtime.backend import Array
from elmvar.screening.rare_labels import CommonLabels
from elmvar.screening.repeats import LearntRows
from elmvar.spacetime.columns import Placement
from elmvar.spacetime.drift import Drift, DriftBasis
from elmvar.spacetime.field import Field, Infill, Normals, Volatility
from elmvar.spacetime.places import Places
from elmvar.storage.retired import NeighbourSmoother
from elmvar.terms.categories import CategoryEffects, LevelSizes, LevelSums
from elmvar.terms.kernel import KernelBasis, UpdatedKernel
from elmvar.terms.local_kernel import LocalKernel
from elmvar.terms.range_extension import Ramps, RangeExtension
from elmvar.uncertainty.distribution import ErrorShape, Outcome
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.noise import NoiseModel
from elmvar.uncertainty.recalibration import Bias, TrackRecord
from elmvar.uncertainty.row_shape import RowShape

RECORDS: dict[str, tuple[type, str]] = {
    "columns": (
        Layout,
        "names kinds zones target_names flat numeric_only duration_unit untyped date_parts "
        "axes crs",
    ),
    "training": (
        TrainingRecord,
        "n_rows first_rows by_row placement targets known learnt held_back common last_seasons "
        "correlations known_errors",
    ),
    "informed": (InformedModel, "inner informants correlations carried"),
    "informants": (Informants, "each"),
    "informant": (Informant, "target name model keys values"),
    "known values": (KnownValues, "ranges codes"),
    "learnt rows": (LearntRows, "hashes weights complete by_target marks columns"),
    "common labels": (CommonLabels, "labels columns"),
    "placement": (Placement, "coordinates lonlat extent time periods panel steps sites"),
    "forecaster": (
        Forecaster,
        "panel effects history passed recent outcome shift inflation by_lead by_series places",
    ),
    "effects": (Effects, "known past basis coefficients variances"),
    "history": (History, "keys y effects past"),
    "recent past": (RecentPast, "horizon season scales weights sizes"),
    "scale": (Scale, "log step structural elms"),
    "structural": (Structural, "width seasons models"),
    "window elm": (WindowELM, "neurons output_weights"),
    "panel": (Panel, "column series past_only horizon steps seasons regular rows labels"),
    "last season": (LastSeason, "keys readings"),
    "steps": (Steps, "size origin day cycle ticks"),
    "target statistics": (TargetStatistics, "mean std quantiles"),
    "preprocessor": (Preprocessor, "scaling transform offset scale"),
    "identity": (TargetTransform, ""),
    "log": (Log, ""),
    "scaling": (Scaling, "signals categories constants monotonic margin"),
    "signal": (
        Signal,
        "column cycle pivot width centre spread knots ranks gaps holes gap_novelty gap_noise "
        "later period=record",
    ),
    "period": (TrainingPeriod, "first last cycle"),
    "category": (Category, "column levels rare stand_in open_ended later shrunken"),
    "blend": (
        BlendedEnsemble,
        "preprocessor terms tuned_leverage design_effect noise domain outcome inflation "
        "residual_terms noise_share row_shape weight_unit track nested_parts",
    ),
    "term": (FittedTerm, "weight members sketches leverage_weight"),
    "member": (Member, "basis=layer output_weights whitening shrinkage"),
    "layer": (Layer, "weights activations partition signs"),
    "network": (Network, "embedding layers signs"),
    "embedding": (Embedding, "view waves frequencies"),
    "kernel": (KernelBasis, "view lengths centres smoothness nugget weight"),
    "updated kernel": (
        UpdatedKernel,
        "view lengths centres smoothness nugget weight whitening shrinkage",
    ),
    "category effects": (CategoryEffects, "column levels penalty sizes"),
    "level sizes": (LevelSizes, "levels prior outstanding"),
    "level sums": (LevelSums, "codes sums"),
    "local kernel": (
        LocalKernel,
        "view metric points values centres weight most_rows additive nugget share reach doubt "
        "typical untuned calibrated",
    ),
    "neighbours": (NeighbourSmoother, "view gains points residuals softening penalty untuned"),
    "partition": (Partition, "features thresholds"),
    "sketch": (Sketch, "own probes steps"),
    "noise": (NoiseModel, "layers output_weights level limits feature_knots spread_share"),
    "domain": (ApplicabilityDomain, "landmarks radius effects"),
    "outcome": (
        Outcome,
        "prediction_shape confidence_shape effective_n transform smearing lower upper "
        "tail_shares lower_mass upper_mass usual_variance whole step extent field_variance "
        "offset correlation group_columns noise_error information conformal steady_mean",
    ),
    "row shape": (RowShape, "embedding networks offsets gains"),
    "shape": (ErrorShape, "scores errors"),
    "exact": (
        ExactEnsemble,
        "preprocessor runs patches members member_weights lengths inflation domain outcome coded "
        "gap_variances",
    ),
    "between nodes": (BetweenNodes, "nodes rates"),
    "runs": (Runs, "inputs y gaps reaches surprises=standardised_errors"),
    "patch": (Patch, "rows ramps"),
    "interpolant": (Interpolant, "kernel warp nugget"),
    "covariance": (MaternKernel, "rotation lengths smoothness owners shares"),
    "warp": (SignedLog, "origin sign log top"),
    "classic": (ClassicEnsemble, "members variance lowest highest outcome history bias alpha"),
    "classic history": (
        ClassicHistory,
        "factors n_rows form noise residual_squares held_out_squares unscaled",
    ),
    "triangle": (Triangle, "matrix n_neurons"),
    "bias": (Bias, "offset gain variance"),
    "track record": (TrackRecord, "outcome scores weight shape_gain"),
    "frontier": (RangeExtension, "member freed"),
    "ramps": (Ramps, "columns starts ends"),
    "field": (
        Field,
        "places sites values mean nugget reach drift warp volatility normals log_shift",
    ),
    "normals": (Normals, "keys means spreads noise"),
    "infill": (Infill, "kriging noise"),
    "shifted log": (ShiftedLog, "least width most"),
    "volatility": (Volatility, "points sizes weights count prior power"),
    "places": (Places, "columns lonlat date axes origin spread"),
    "sites": (Sites, "covariance points noise count speed"),
    "field covariance": (Covariance, "metric components"),
    "component": (Component, "variance length duration smoothness time_smoothness"),
    "drift": (Drift, "basis coefficients blend_share"),
    "drift basis": (DriftBasis, "linear neurons time frequencies month_days"),
    "forecast": (Forecast, "clock drift common noise field stations own=station_levels"),
    "clock": (Clock, "column first span"),
    "stations": (Stations, "columns keys"),
    "levels": (LocalLevel, "times values weights models"),
    "level model": (LevelModel, "covariance nugget share"),
    "sampling variance": (SamplingVariance, "form pairs diagonal own noise tolerance"),
    "eigenpairs": (QuadraticForm, "values vectors"),
    "bands": (TriangularForm, "bands scale"),
    "classifier": (
        ClassEnsemble,
        "classes counts scaling terms link domain held_out weight_unit neighbours "
        "frontier=extension",
    ),
    "class term": (ClassTerm, "members logistic"),
    "link": (Link, "gains bias floor thresholds effective_n"),
    "held-out scores": (HeldOutScores, "scores labels weight"),
    "uniform weights": (init.Uniform, "weights biases"),
    "normal weights": (init.Normal, "scale"),
    "activation-aware weights": (init.ActivationAware, "max_slope q"),
    "evenly spaced weights": (init.EvenlySpaced, "slope"),
    "fixed weights": (init.Fixed, "weights biases"),
}
_WITH_ROWS = {"informant", "kernel", "updated kernel", "local kernel", "neighbours"}
_WITH_ROWS |= {"sites", "levels", "runs", "history"}
_KINDS = {record: kind for kind, (record, _) in RECORDS.items()}


def attributes(kind: str) -> dict[str, str]:
    """A record's keys, each with the attribute that holds its value."""
    return {key.split("=")[0]: key.split("=")[-1] for key in RECORDS[kind][1].split()}


def pack(value: Any, arrays: dict[str, Array]) -> Any:
    """``value`` as JSON, with its arrays added to ``arrays``."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "bif":
        name = str(len(arrays))
        narrow = value.dtype in (np.float32, np.int8, np.bool_)
        arrays[name] = value if narrow else value.astype(f"{value.dtype.kind}8", copy=False)
        return {"array": name}
    if isinstance(value, tuple):
        return {"tuple": [pack(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"pairs": [pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, list | range | np.ndarray) or hasattr(value, "to_list"):
        return [pack(item, arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if kind := _KINDS.get(type(value)):
        keys = attributes(kind).items()
        return {"record": kind} | {key: pack(getattr(value, name), arrays) for key, name in keys}
    return value


def unpack(value: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `pack`."""
    match value:
        case list():
            return [unpack(item, arrays) for item in value]
        case {"record": kind, **stored}:
            names = attributes(kind)
            record = RECORDS[kind][0](
                **{names[str(k)]: unpack(v, arrays) for k, v in stored.items()}
            )
            _check_counts(record)
            return record
        case {"tuple": items}:
            return tuple(unpack(item, arrays) for item in items)
        case {"pairs": pairs}:
            return dict(unpack(pairs, arrays))
        case {"array": name}:
            return arrays.pop(name)  # each is used once, so a small file cannot claim a huge model
        case {"float": text}:
            return float(text)
        case dict():
            raise ValueError(f"unknown entry {sorted(value)}")
    return value


def _check_counts(record: Any) -> None:
    """Numbers that size an array or a loop must agree with the arrays that the file holds."""
    match record:
        case Layer():
            counts = [count for _, count in record.activations]
            sound = min(counts) >= 0 and sum(counts) == record.n_neurons
        case Category():
            sound = 0 <= record.stand_in <= len(record.levels)
        case MaternKernel():
            sound = 0 <= record.owners.min() <= record.owners.max() < len(record.lengths)
        case _:
            sound = True
    if not sound:
        raise ValueError(f"a {_KINDS[type(record)]} claims a size that it does not have")


def holds_rows(value: Any) -> bool:
    """Whether a fitted model has a part that predicts from training rows."""
    if isinstance(value, tuple):
        return any(map(holds_rows, value))
    kind = _KINDS.get(type(value))
    parts = (getattr(value, name) for name in attributes(kind).values()) if kind else ()
    return kind in _WITH_ROWS or any(map(holds_rows, parts))
