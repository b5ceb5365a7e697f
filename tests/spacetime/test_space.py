"""``coordinates`` and ``lonlat``, on simulated fields."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.spatial.distance import cdist, pdist

import elmvar
from elmvar import ELMRegressor
from elmvar.cli.field import describe_field
from elmvar.data.sample import SampledRows
from elmvar.gp.covariance import Component, Covariance
from elmvar.metrics import coverage
from elmvar.spacetime.field import Volatility
from elmvar.spacetime.field_fit import _FoldedSites
from elmvar.spacetime.places import Outline, Places
from elmvar.validation.splitter import LeaveOneOut


def model(**settings):
    return ELMRegressor(2, 16, effort="quick", random_state=0, **{"coordinates": (0, 1)} | settings)


def field(X):
    return np.sin(9 * X[:, 0] + 3 * X[:, 1]) + np.cos(11 * X[:, 1]) * np.sin(5 * X[:, 0])


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def band(fitted, X):
    lower, upper = fitted.predict_distribution(X).interval(0.9, "confidence")
    return upper - lower


@pytest.fixture(scope="module")
def mapped():
    """With a hole in the samples, and an input that matters."""
    rng = np.random.default_rng(0)
    X = rng.random((900, 3))
    y = field(X) + 2 * X[:, 2] ** 2 + rng.normal(0, 0.1, 900)
    hole = np.hypot(X[:, 0] - 0.7, X[:, 1] - 0.7) < 0.22
    train = np.flatnonzero(~hole)[:220]
    return model().fit(X[train], y[train]), X[train], X[400:][~hole[400:]], y[400:][~hole[400:]]


def test_a_map_is_close_and_calibrated(mapped):
    fitted, _, X, y = mapped
    predicted = fitted.predict_distribution(X)
    assert rmse(predicted.mean, y) < 0.2
    assert 0.84 < coverage(y, *predicted.interval(0.9)) < 0.96
    chosen = fitted.summary_["targets"][0]["chosen"]
    assert not chosen["unused_inputs"] and chosen["field"]["sites"] == 220


def test_the_default_terms_learn_an_inputs_effect_under_a_field():
    rng = np.random.default_rng(9)
    X = rng.random((700, 4))
    truth = field(X) + 2 * np.sin(7 * X[:, 2]) * X[:, 3]
    y = rng.normal(truth, 0.1)
    fitted = ELMRegressor(coordinates=(0, 1), effort="quick", random_state=0).fit(X[:250], y[:250])
    predicted = fitted.predict_distribution(X[250:])
    assert rmse(predicted.mean, truth[250:]) < 0.25 * truth.std()
    assert 0.84 < coverage(y[250:], *predicted.interval(0.9)) < 0.96


def test_a_rough_half_of_the_map_gets_wider_intervals_and_an_even_map_stays_nearly_even():
    rng = np.random.default_rng(10)
    points, errors = rng.random((600, 2)), rng.normal(size=600)
    weight, folds = np.ones(600), np.arange(600) % 5
    assert np.std(Volatility.learn(points, errors, weight, folds)[1] ** 0.5) < 0.15
    volatility, _ = Volatility.learn(points, errors * (1 + 2 * (points[:, 0] > 0.5)), weight, folds)
    factors = volatility.factor(points)
    ratio = factors[points[:, 0] > 0.7].mean() / factors[points[:, 0] < 0.3].mean()
    assert ratio == pytest.approx(3**2, rel=0.5)


def test_bands_widen_away_from_the_samples(mapped):
    fitted, sampled, between, _ = mapped
    hole = np.array([[0.7, 0.7, 0.5], [1e9, 0, 0.5], [np.nan, 0.5, 0.5]])
    assert (
        band(fitted, sampled).mean() < band(fitted, between).mean() < band(fitted, hole).min() / 2
    )
    predicted = fitted.predict_distribution(hole)
    assert predicted.extrapolating.all() and np.abs(predicted.mean).max() < 4


def test_neighbouring_cells_err_together(mapped):
    cells = np.array([[0.7, 0.7, 0.5], [0.71, 0.7, 0.5], [5, 5, 0.5]])
    together = np.corrcoef(mapped[0].sample(cells, 400, random_state=0).T)[0]
    assert together[1] > 0.9 and abs(together[2]) < 0.6


def test_it_survives_saving(mapped, tmp_path):
    fitted, _, X, _ = mapped
    fitted.save(tmp_path / "map.elm")
    loaded = elmvar.load(tmp_path / "map.elm")
    assert_array_equal(loaded.predict_total(X).std, fitted.predict_total(X).std)


def tails(fitted, X):
    """How far a total's 99% confidence interval reaches each way, in standard deviations."""
    total = fitted.predict_total(X)
    return np.abs(np.ravel(total.interval(0.99, "confidence")) - total.mean) / total.model_std


def test_clusters_flatter_neither_the_held_out_error_nor_a_total():
    rng = np.random.default_rng(1)
    X, cells = (
        rng.random((20, 2)).repeat(8, 0) + rng.normal(0, 0.01, (160, 2)),
        rng.random((500, 2)),
    )
    fitted = model().fit(X, rng.normal(field(X), 0.1))
    held_out = fitted.summary_["targets"][0]["held_out"]["rmse"]
    assert 0.7 < held_out / rmse(fitted.predict(cells), rng.normal(field(cells), 0.1)) < 1.5
    assert (tails(fitted, cells) > 2.75).all()  # Student's t for 30 patches; 160 rows give 2.61
    fitted.partial_fit(cells[:60], rng.normal(field(cells[:60]), 0.1))
    assert (tails(fitted, cells) > 2.75).all()


@pytest.mark.parametrize(
    ("corner", "lonlat", "stray"),
    [((5e5, 5e6), False, (0, 0)), ((5e5, 5e6), False, (5e6, 5e5)), ((4, 5), True, (0, 0))],
)
def test_a_stray_place_is_left_out_and_named(corner, lonlat, stray):
    unit = np.random.default_rng(18).random((60, 2))
    X, y = unit + corner, field(unit / 3)
    X[[3, 50]] = stray
    with pytest.warns(UserWarning, match="1 row in which the place is far.*row 3"):
        fitted = model(lonlat=lonlat, noise="constant").fit(X[:40], y[:40])
    with pytest.warns(UserWarning, match="1 row in which the place is far.*row 10"):
        fitted.partial_fit(X[40:], y[40:])
    assert_allclose(fitted.summary_["extent"], [*corner, *np.add(corner, 1)], 0, 0.1)


def test_a_second_survey_and_a_grid_from_the_origin_are_no_strays():
    unit = np.random.default_rng(19).random((100, 2))
    unit[0], unit[1], unit[90:] = 0, 5, unit[90:] + 1000
    assert not Outline.of(unit, (0, 1), False).strays(unit).any()
    assert not Outline.of(unit[:90], (0, 1), False).strays(unit[:90]).any()


def test_a_skewed_field_with_zeros_and_repeated_sites(tmp_path):
    rng = np.random.default_rng(2)
    X, cells = rng.random((90, 2)).repeat(2, 0), rng.random((300, 2))
    y, new = (np.maximum(np.exp(rng.normal(field(at), 0.2)) - 0.5, 0) for at in (X, cells))
    fitted = model().fit(X, y)
    fitted.save(tmp_path / "rain.elm")
    predicted = elmvar.load(tmp_path / "rain.elm").predict_distribution(cells)
    assert rmse(predicted.mean, new) < 0.5 * new.std()
    assert coverage(new, *predicted.interval(0.9)) > 0.83


@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_a_field_that_is_mostly_zeros_keeps_its_total():
    rng = np.random.default_rng(7)
    X = rng.random((400, 2))
    y = (rng.random(400) < 0.25) * rng.gamma(2, np.exp(field(X)))
    fitted = model().fit(X, y)
    assert fitted.predict(X + 0.01).mean() == pytest.approx(y.mean(), rel=0.15)
    below, above = tails(fitted, X + 0.01)
    assert above > 1.1 * below


def test_a_field_with_no_other_inputs_is_calibrated_across_the_date_line():
    rng = np.random.default_rng(8)
    unit = rng.random((700, 2))
    X, y = (unit * 20 + [350, 170]) % 360 - 180, rng.normal(field(unit), 0.2)
    fitted = ELMRegressor(coordinates=(0, 1), lonlat=True, effort="quick", random_state=0)
    predicted = fitted.fit(X[:200], y[:200]).predict_distribution(X[200:])
    assert 0.84 < coverage(y[200:], *predicted.interval(0.9)) < 0.96
    assert_allclose(fitted.summary_["extent"], [170, -10, 190, 10], atol=0.5)


def test_the_sphere_has_no_seams():
    rng = np.random.default_rng(3)
    X = np.column_stack([rng.uniform(-180, 180, 150), rng.uniform(55, 90, 150)])
    y = np.cos(np.radians(X[:, 1])) * np.sin(np.radians(X[:, 0])) + rng.normal(0, 0.01, 150)
    fitted = model(lonlat=True).fit(X, y)
    predicted = fitted.predict([[180, 60], [-180, 60], [-90, 60], [270, 60], [0, 90], [123, 90]])
    assert_allclose(predicted[::2], predicted[1::2], atol=1e-9)
    assert_allclose(predicted[::2], [0, -0.5, 0], atol=0.03)
    with pytest.raises(ValueError, match="200, which is no latitude"):
        fitted.predict([[0, 200]])


def test_a_new_station_borrows_from_the_same_day_and_from_stations_as_high():
    rng = np.random.default_rng(4)
    station, day = np.indices((25, 12)).reshape(2, -1)
    places, weather = rng.random((25, 2))[station], rng.normal(0, 1, (2, 12))[:, day]
    y = weather[0] + 2 * weather[1] * places[:, 0] + rng.normal(0, 0.1, len(day))
    X = pl.DataFrame(
        {"x": places[:, 0], "y": places[:, 1], "date": np.datetime64("2024-01-01") + day}
    ).with_columns(height=rng.random(25)[station])
    y -= 2 * X["height"].to_numpy()
    known = station < 20
    fitted = model(coordinates=("x", "y")).fit(X.filter(known), y[known], groups=station[known])
    assert rmse(fitted.predict(X.filter(~known)), y[~known]) < 0.2 * y.std()


@pytest.fixture
def network(monkeypatch):
    """Eight stations for 100 days. The first is high and variable, and lacks 40 of them."""
    monkeypatch.setattr("elmvar.spacetime.field_fit._NEIGHBOURS", (24,))
    monkeypatch.setattr("elmvar.spacetime.field_fit.LIKELIHOOD_ROWS", {"quick": 150})
    rng = np.random.default_rng(12)
    station, day = np.indices((8, 100)).reshape(2, -1)
    places, first = rng.random((8, 2))[station], station == 0
    weather = lfilter([0.9], [1, -0.4], rng.normal(size=100))[day]
    y = 2 * first + (1 + 0.3 * first) * rng.normal(weather, 0.2)
    X = pl.DataFrame({"x": places[:, 0], "y": places[:, 1], "day": day})
    return X, y, first & (day >= 30) & (day < 70)


@pytest.mark.parametrize("time", [None, "day"])
def test_a_gap_is_filled_from_the_same_days_and_the_stations_own_record(network, time, tmp_path):
    X, y, gap = network
    X = X if time else X.with_columns(pl.col("day").cast(pl.Date))
    model(coordinates=("x", "y"), time=time).fit(X.filter(~gap), y[~gap]).save(tmp_path / "m.elm")
    fitted, X, y = elmvar.load(tmp_path / "m.elm"), X.filter(gap), y[gap]
    predicted, beside = (fitted.predict_distribution(at) for at in (X, X.with_columns(x=-0.01)))
    assert rmse(predicted.mean, y) < 0.4  # the noise is 0.26, and the station's offset 2
    assert coverage(y, *predicted.interval(0.9)) > 0.75
    assert predicted.std.mean() < 0.5 and predicted.std.mean() < beside.std.mean()
    total = fitted.predict_total(X)
    assert abs(total.mean - y.sum()) < 3 * total.std < 40 * 3 * predicted.std.mean() / 2


def test_an_update_lengthens_the_record_that_is_kriged(network):
    X, y, _ = network
    early, missing = X["day"].to_numpy() < 80, np.arange(len(y)) // 100 == 3
    fitted = model(coordinates=("x", "y"), time="day").fit(X.filter(early), y[early])
    asked, truth = X.filter(~early & missing), y[~early & missing]
    forecast = fitted.predict_distribution(asked)
    fitted.partial_fit(X.filter(~early & ~missing), y[~early & ~missing])
    kriged = fitted.predict_distribution(asked)
    assert rmse(kriged.mean, truth) < 0.35 < rmse(forecast.mean, truth)
    assert kriged.std.mean() < forecast.std.mean() / 2


def test_a_plume_stays_positive_and_does_not_streak_the_map():
    rng = np.random.default_rng(13)
    X, cells = rng.random((200, 2)), rng.random((2000, 2))
    X[:2] = [[0.3, 0.5], [0.36, 0.5]]
    plume = 1400 * np.exp(-(((X[:, 0] - 0.32) / 0.07) ** 2) - ((X[:, 1] - 0.5) / 0.015) ** 2)
    fitted = model().fit(X, rng.normal(70 + 40 * X[:, 1], 9) + plume)
    predicted, chosen = fitted.predict_distribution(cells), fitted.summary_["targets"][0]["chosen"]
    assert predicted.mean.min() > 40 and predicted.interval(0.99)[0].min() >= 0
    far = np.hypot(*(cells - X[0]).T) > 0.25
    assert rmse(predicted.mean[far], 70 + 40 * cells[far, 1]) < 9  # the samples' own noise
    assert chosen["field"]["sites"] == 200


def test_random_categories_do_not_spoil_a_map():
    rng = np.random.default_rng(14)
    X = pl.DataFrame(rng.random((480, 2)), schema=["x", "y"])
    y = np.exp(rng.normal(field(X.to_numpy()), 0.3))
    idle = X.with_columns(a=rng.choice(list("abcd"), 480), b=rng.choice(list("uvwxyz"), 480))
    estimator = ELMRegressor(coordinates=("x", "y"), effort="quick", random_state=0)
    alone, spoilt = (
        rmse(estimator.fit(table[:80], y[:80]).predict(table[80:]), y[80:]) for table in (X, idle)
    )
    assert spoilt < 1.05 * alone


def test_innovations_weigh_a_cluster_as_exact_generalised_least_squares_does():
    rng = np.random.default_rng(17)
    cluster = rng.permutation(np.append(np.zeros(60, dtype=int), np.arange(1, 141)))
    X, ones = rng.random((141, 2))[cluster] + rng.normal(0, 0.002, (200, 2)), np.ones(200)
    places, covariance = Places.of(X, (0, 1), False), Covariance(np.eye(2), (Component(1.0, 0.2),))
    rows, points = SampledRows(X, ones, ones, ones, np.arange(200), None), places.points(X)
    layout = points, ones > 0, LeaveOneOut(), 24, 1.0
    kriging = _FoldedSites(places, covariance, 0.1, rows, *layout).in_sequence()
    flag = 1.0 * (cluster == 0)  # a category that only the cluster of 60 samples has
    exact = flag @ np.linalg.solve(covariance.between(points, points) + 0.1 * np.eye(200), flag)
    information = np.sum(kriging.errors(flag) ** 2 / (kriging.variance + 0.1))
    assert information == pytest.approx(exact, rel=0.5)


def test_the_printed_field_names_the_scale_of_its_variances():
    rng = np.random.default_rng(15)
    X = pl.DataFrame(1000 * rng.random((150, 2)), schema=["x", "y"])
    y = pl.Series("lead", 500 + 30 * np.exp(rng.normal(field(X.to_numpy() / 1000), 0.2)))
    fitted = model(coordinates=("x", "y")).fit(X, y)
    target, ensemble = fitted.summary_["targets"][0], fitted._ensembles[0]
    found, values = target["chosen"]["field"], ensemble.residual_terms[0].detrended(1)[1]
    logs = np.log(y.to_numpy() + found["log_shift"])
    assert_allclose(np.sort(values - values.mean()), np.sort(logs - logs.mean()), atol=1e-6)
    assert_allclose(ensemble.residual_terms[0].semivariance(np.array([1e9]), 1), found["sill"])
    text = " ".join(line for _, line in describe_field(target, fitted.summary_))
    assert f"ln(lead − {-found['log_shift']:.1f})" in text and "the units of x and y" in text
    assert all(word in text for word in ("less its mean", "model", "sill", "nugget", "range"))


def test_the_printed_field_gives_the_scale_of_a_depth():
    rng = np.random.default_rng(16)
    points = 1000 * rng.random((150, 3))
    y = np.linalg.cholesky(np.exp(-cdist(points, points) / 400)) @ rng.normal(size=150)
    summary = model(coordinates=(0, 1, 2)).fit(points / [1, 1, 50], y).summary_
    target = summary["targets"][0]
    assert target["chosen"]["field"]["depth_scale"] == pytest.approx(50, rel=0.5)
    assert "one unit of x2 is a distance of" in describe_field(target, summary)[-1][1]


def test_rows_beyond_the_sample_are_sites_too(monkeypatch):
    monkeypatch.setattr("elmvar.estimators.regressor.SAMPLE_ROWS", 150)
    rng = np.random.default_rng(5)
    X, cells = rng.random((1500, 2)), rng.random((200, 2))
    fitted = model().fit(X, rng.normal(field(X), 0.1))
    assert fitted.summary_["targets"][0]["chosen"]["field"]["sites"] == 1500
    assert rmse(fitted.predict(cells), field(cells)) < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"coordinates": "x"}, "two or three columns"),
        ({"coordinates": ("x", "x")}, "one column twice"),
        ({"coordinates": ("x", "z")}, "'z', which is no column"),
        ({"coordinates": ("x", "soil")}, "'soil' is of kind 'text'"),
        ({"coordinates": ("flat", "level")}, "only 1 distinct place"),
        ({"coordinates": ("x", "y"), "lonlat": True}, "200, which is no latitude"),
        ({"coordinates": None, "lonlat": True}, "needs coordinates"),
        ({"coordinates": ("x", "y"), "time": "x"}, "both the time and a coordinate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    X = pl.DataFrame(
        {"x": [1, 2, 3, 4], "y": [1, 200, 3, 5], "soil": list("abab"), "flat": 0, "level": 1}
    )
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(X, [1, 2, 4, 3])


def test_columns_that_look_like_coordinates_are_pointed_out():
    X = np.random.default_rng(6).random((300, 2))
    plain = ELMRegressor(2, 4, random_state=0)
    with pytest.warns(UserWarning, match=r"coordinates=\('Lon', 'Lat'\) and lonlat=True"):
        plain.fit(pl.DataFrame({"Lat": X[:, 0], "Lon": X[:, 1]}), X.sum(axis=1))
    with pytest.warns(UserWarning, match=r"neighbours in them are alike.*coordinates=\(0, 1\)"):
        plain.fit(X, field(X))


def test_the_fitted_variogram_follows_the_detrended_values_in_their_units():
    rng = np.random.default_rng(11)
    X = 1000 * rng.random((300, 2))
    y = np.linalg.cholesky(9 * np.exp(-cdist(X, X) / 80) + np.eye(300)) @ rng.normal(size=300)
    ensemble = model().fit(X, y)._ensembles[0]
    kriged, variance = ensemble.residual_terms[0], ensemble.scale**2
    points, values = kriged.detrended(variance)
    distances, halves = pdist(points[:, :-1]), pdist(values[:, None], "sqeuclidean") / 2
    for lag in (30, 80, 300):
        pairs = np.abs(distances / lag - 1) < 0.3
        fitted = kriged.semivariance(np.array([lag]), variance)
        assert fitted == pytest.approx(halves[pairs].mean(), rel=0.25)
        assert fitted == pytest.approx(10 - 9 * np.exp(-lag / 80), rel=0.3)
