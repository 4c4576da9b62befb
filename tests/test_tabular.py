"""What the tabular estimators learn, and what they make of awkward tables."""

import _thread
import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.estimators.tabular._bagging import Squad

RENT_BY_TOWN = {"Ayr": 0.0, "Bath": 3.0, "Cork": -2.0, "Derby": 1.0}


def classifier(**settings):
    return TabularClassifier(**{"effort": 0.1, "random_state": 0} | settings)


def regressor(**settings):
    return TabularRegressor(**{"effort": 0.1, "random_state": 0} | settings)


def flats(rows, seed=0):
    """A table in which every type of column matters, and its noiseless target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(20, 120, rows),
            "town": rng.choice(list(RENT_BY_TOWN), rows),
            "lift": rng.random(rows) < 0.5,
            "floor": pd.array(np.where(rng.random(rows) < 0.3, None, 2), "Int64"),
            "listed": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(366, size=rows), "D"),
        }
    )
    y = (
        3.0 * (X.area > 70)
        + X.town.map(RENT_BY_TOWN)
        + 2.0 * X.lift
        + 2.0 * X.floor.isna()
        + 2.0 * (X.listed.dt.day_of_week >= 5)
    )
    return X, y.to_numpy(float)


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*flats(2000))


@parametrize_with_checks(
    [TabularClassifier(effort=0.02), TabularRegressor(effort=0.02)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": (
            "a repeated row falls into other folds and batches than a weighted one"
        )
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_every_type_of_column_is_used(fitted):
    assert fitted.score(*flats(1000, seed=1)) > 0.98
    assert fitted.column_kinds_ == {
        "area": "number",
        "town": "category",
        "lift": "number",
        "floor": "number",
        "listed": "date",
    }
    assert_array_equal(fitted.feature_names_in_, list(fitted.column_kinds_))


def test_other_forms_of_a_table_give_the_same_predictions(fitted):
    X, _ = flats(50, seed=1)
    expected = fitted.predict(X)
    records = X.astype(object).where(X.notna(), None).to_dict("records")
    for same in (
        X[X.columns[::-1]].assign(extra="ignored"),
        X.astype({"town": "category", "lift": "boolean", "floor": float, "listed": str}),
        pl.DataFrame(records),
        records,
    ):
        assert_array_equal(fitted.predict(same), expected)
    assert_allclose(fitted.predict(X[:1]), expected[:1], atol=1e-5)
    assert fitted.predict(X[:0]).shape == (0,)


def test_long_tables_are_predicted_like_short_ones(fitted):
    X, _ = flats(10_000, seed=1)
    assert_allclose(fitted.predict(X)[-100:], fitted.predict(X[-100:]), atol=1e-5)


def test_unseen_missing_and_extreme_values_stay_within_the_targets_range(fitted):
    X = flats(4)[0].assign(town=["Ely", None, "Ayr", "Ayr"], area=[np.nan, 50, 1e308, -1e308])
    y = flats(2000)[1]
    assert ((y.min() <= fitted.predict(X)) & (fitted.predict(X) <= y.max())).all()


@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e9, 0), (1, 1e9), (1e200, 0)])
def test_units_do_not_matter(factor, offset, rng):
    X = rng.normal(size=(1500, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    model = regressor().fit(X[:1000] * factor + offset, y[:1000] * factor + offset)
    assert r2_score(y[1000:], (model.predict(X[1000:] * factor + offset) - offset) / factor) > 0.97


def test_useless_columns_cost_little_memory_and_no_accuracy():
    X, y = flats(20_000)
    X = X.assign(id=[f"flat-{row}" for row in range(len(X))], constant=7, blank=None, word="same")
    tracemalloc.start()
    with pytest.warns(UserWarning, match="column 'id'.*next to nothing"):
        model = regressor(effort=0.02).fit(X[:19_000], y[:19_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert model.score(X[19_000:], y[19_000:]) > 0.98


def test_many_categories(rng):
    effects, shops = rng.normal(size=300), rng.integers(300, size=6000)
    model = regressor(categorical_features=["shop"]).fit({"shop": shops}, effects[shops])
    assert model.score({"shop": np.arange(300)}, effects) > 0.97


def test_probabilities_match_the_true_ones(rng):
    X = rng.normal(size=(6000, 3))
    truth = expit(2 * X[:, 0] - X[:, 1])
    y = np.where(rng.random(len(X)) < truth, "yes", "no")
    model = classifier().fit(X[:5000], y[:5000])
    assert_array_equal(model.classes_, ["no", "yes"])
    assert np.abs(model.predict_proba(X[5000:])[:, 1] - truth[5000:]).mean() < 0.04


def test_noise_is_not_predicted_with_confidence(rng):
    X, y = rng.normal(size=(1000, 20)), rng.integers(2, size=500)
    assert np.abs(classifier().fit(X[:500], y).predict_proba(X[500:]) - 0.5).mean() < 0.05


def test_thirty_classes(rng):
    y = rng.integers(30, size=1500)
    X = rng.normal(size=(30, 8))[y] + rng.normal(0, 0.2, (1500, 8))
    assert classifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.97


def test_several_targets_keep_their_own_scales(rng):
    X = rng.normal(size=(1000, 2))
    y = np.column_stack([1e6 * X[:, 0], 1e-6 * X[:, 1], np.full(1000, 0.1)])
    predicted = regressor().fit(X, y).predict(X)
    assert r2_score(y[:, :2], predicted[:, :2], multioutput="raw_values").min() > 0.98
    assert_array_equal(predicted[:, 2], 0.1)


def test_a_column_of_targets_is_the_same_fit(fitted):
    X, y = flats(2000)
    assert_array_equal(regressor().fit(X, y[:, None]).predict(X), fitted.predict(X)[:, None])


def test_quantiles_match_the_true_ones(rng):
    x, levels = rng.uniform(1, 3, (6000, 1)), [0.9, 0.1, 0.11]
    y = rng.normal(x, x / 2) * [1, 100]
    model = regressor(quantiles=levels).fit(x, y)
    predicted = model.predict_quantiles(x) / [[1], [100]]
    assert np.abs(predicted - norm.ppf(levels, x, x / 2)[:, None]).mean() < 0.12
    assert_allclose((y[:, :1] < predicted[:, 0]).mean(axis=0), levels, atol=0.02)
    assert (np.diff(predicted[:, :, [1, 2, 0]]) >= 0).all()
    assert np.abs(model.predict(x) / [1, 100] - x).mean() < 0.1


def test_sample_weights_give_weighted_means_and_quantiles():
    X, y = np.zeros((2000, 1)), np.linspace(0, 1, 2000)
    # Weights of y give the density 2y: its mean is 2/3 and its quantiles are square roots.
    assert_allclose(regressor().fit(X, y, y).predict(X[:1]), 2 / 3, atol=0.02)
    model = regressor(quantiles=[0.25, 0.81]).fit(X, y, y)
    assert_allclose(model.predict_quantiles(X[:1]), [[0.5, 0.9]], atol=0.03)


def test_rows_without_weight_are_as_good_as_absent(fitted):
    X, y = flats(2000)
    padded = pd.concat([X, X[:500].assign(area=1e6)]), np.r_[y, np.full(500, 1e9)]
    model = regressor().fit(*padded, sample_weight=np.arange(2500) < 2000)
    assert_array_equal(model.predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    ("class_weight", "share"), [(None, 0.2), ("balanced", 0.5), ({"rare": 12}, 0.75)]
)
def test_class_weights_shift_the_probabilities(class_weight, share):
    X, y = np.zeros((1000, 1)), ["common"] * 800 + ["rare"] * 200
    model = classifier(class_weight=class_weight).fit(X, y)
    assert_allclose(model.predict_proba(X[:1])[0, 1], share, atol=0.03)


def test_own_validation_set_chooses_the_round():
    (X, y), (X_held, y_held) = flats(1000), flats(300, seed=1)
    model = regressor().fit(X, y + 0.5 * np.sin(np.arange(1000)), validation=(X_held, y_held))
    assert model.score(X_held, y_held) > 0.95
    misled = regressor().fit(X, y, validation=(X_held, 2 * y.mean() - y_held, np.ones(300)))
    assert np.argmin(misled.held_out_losses_) == 0


def test_own_validation_set_calibrates_quantiles(rng):
    X, y = np.zeros((1000, 1)), rng.normal(size=1000)
    model = regressor(quantiles=[0.8]).fit(X, y, validation=(X, y / 2))
    assert_allclose(model.predict_quantiles(X[:1]), np.quantile(y / 2, 0.8), atol=0.01)


@pytest.mark.parametrize("rows", [1, 2, 3, 9])
def test_tiny_tables(rows):
    X = np.arange(rows)[:, None]
    assert_array_equal(classifier().fit(X, np.arange(rows)).predict(X), np.arange(rows))
    assert np.isfinite(regressor(effort=1).fit(X, X[:, 0]).predict(X)).all()


def test_a_class_of_one_member_is_learned():
    X, y = [["a"]] * 20 + [["b"]] * 20 + [["c"]], ["A"] * 20 + ["B"] * 20 + ["C"]
    probabilities = classifier().fit(X, y).predict_proba([["a"], ["b"], ["c"]])
    assert_array_equal(probabilities.argmax(axis=1), [0, 1, 2])


def test_one_class_only():
    model = classifier().fit([[1], [2], [3]], ["only"] * 3)
    assert_array_equal(model.predict_proba([[0], [9]]), [[1], [1]])
    assert_array_equal(model.predict([[0]]), ["only"])


X3, Y3 = [[1.0], [2.0], [3.0]], [0, 1, 1]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (regressor(), {"y": [1, np.nan, 2]}, "y contains NaN at row 1"),
        (regressor(), {"y": ["a", "b", "c"]}, "real numbers"),
        (regressor(), {"y": [1, 2]}, "3 rows, but y has 2"),
        (regressor(), {"X": [[1], [np.inf], [2]]}, "row 1, column 0"),
        (regressor(), {"sample_weight": [1, -1, 1]}, "sample_weight contains -1 at row 1"),
        (regressor(), {"sample_weight": [0, 0, 0]}, "weights are zero"),
        (regressor(), {"validation": 0.2}, "validation must be"),
        (regressor(), {"validation": (X3, np.ones((3, 2)))}, "validation data: y has 2 targets"),
        (regressor(effort=0), {}, "effort"),
        (regressor(time_limit=-1), {}, "time_limit"),
        (regressor(quantiles=[5, 95]), {}, "quantile"),
        (classifier(), {"y": ["a", np.nan, "b"]}, "no label at row 1"),
        (classifier(), {"y": ["a", 1, "b"]}, "mixes text"),
        (classifier(), {"y": [0.5, 1.5, 2]}, "TabularRegressor"),
        (classifier(), {"y": np.ma.array(Y3, mask=[0, 1, 0])}, "no label at row 1"),
        (classifier(), {"validation": (X3, [0, 1, 7])}, "validation data: y has the label 7"),
        (classifier(class_weight={0: -1}), {}, "class_weight"),
        (classifier(class_weight={"typo": 2}), {}, "class_weight"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X3, "y": Y3} | arguments)
    assert not hasattr(model, "n_features_in_")


def test_quantiles_must_be_asked_for_at_fit(fitted):
    with pytest.raises(ValueError, match="Fit with quantiles"):
        fitted.predict_quantiles(flats(1)[0])


def test_time_limit_shortens_a_fit_of_days():
    X, y = flats(2000)
    assert regressor(effort=1e6, time_limit=2).fit(X, y).score(X, y) > 0.98


def test_an_impossible_time_limit_still_gives_a_model():
    X, y = flats(200)
    with pytest.warns(UserWarning, match="learned nothing"):
        model = regressor(time_limit=1e-9).fit(X, y)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("settings", [{"n_jobs": 1}, {"n_jobs": 5}, {"time_limit": 1e5}])
def test_threads_and_an_ample_time_limit_change_no_bit(settings, fitted):
    X, y = flats(2000)
    assert_array_equal(regressor(**settings).fit(X, y).predict(X), fitted.predict(X))


def test_threads_that_fit_and_predict_at_once_agree(fitted):
    X, y = flats(2000)
    jobs = [lambda: fitted.predict(X), lambda: clone(fitted).fit(X, y).predict(X)] * 2
    with ThreadPoolExecutor(4) as pool:
        for predicted in pool.map(lambda job: job(), jobs):
            assert_array_equal(predicted, fitted.predict(X))


@pytest.mark.parametrize(("phase", "calls"), [("__init__", 1), ("_judge", 1), ("_judge", 150)])
def test_ctrl_c_ends_training_or_scoring_and_leaves_a_usable_model(phase, calls, monkeypatch):
    (X, y), model, usual = flats(5000), regressor(effort=100), getattr(Squad, phase)
    counter = itertools.count(1)

    def interrupted(*arguments):
        if next(counter) == calls:
            _thread.interrupt_main()
        return usual(*arguments)

    monkeypatch.setattr(Squad, phase, interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.score(X, y) > (0.9 if calls > 1 else -0.1)


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_bar(progress, capsys):
    regressor(progress=progress).fit(X3, Y3)
    assert ("round" in capsys.readouterr().err) == bool(progress)


def test_cross_validation_on_a_frame():
    X, y = flats(900)
    assert cross_val_score(classifier(), X, y > 4, cv=3, scoring="roc_auc").min() > 0.95


@pytest.mark.parametrize("labels", [["0", "1"], np.array(["2024-01-01", "2025-01-01"], "M8[ns]")])
def test_class_weights_find_any_kind_of_label(labels):
    X, y = np.zeros((200, 1)), np.tile(labels, 100)
    model = classifier(class_weight={labels[1]: 4}).fit(X, y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.8, abs=0.05)


def test_validation_targets_in_another_order_are_refused():
    X, y = np.eye(5), pd.DataFrame({"a": range(5), "b": range(5)})
    with pytest.raises(ValueError, match="should have"):
        regressor().fit(X, y, validation=(X, y[["b", "a"]]))
