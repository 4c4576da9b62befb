"""Rows that depend on each other, and targets that are skewed or wild."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from fastmlp.estimators.tabular import _folds
from fastmlp.estimators.tabular._examples import Examples
from fastmlp.estimators.tabular._tasks import Classification
from test_tabular import classifier, regressor

BAND = [0.05, 0.95]


def noisy(rows, rng, columns=5):
    X = rng.normal(size=(rows, columns))
    return X, X[:, 0] + rng.normal(size=rows)


def coverage(model, X, y):
    low, high = model.predict_quantiles(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("copies", [(2, 2), (1, 10)], ids=["twice", "oversampled"])
def test_copies_of_rows_cost_no_accuracy(copies, rng):
    X = rng.normal(size=(5000, 12))
    y = (rng.random(5000) < expit(X[:, 0] - 2.5)).astype(int)

    def auc(rows):
        model = classifier(effort=0.5).fit(X[rows], y[rows])
        return roc_auc_score(y[2000:], model.predict_proba(X[2000:])[:, 1])

    rows = np.arange(2000)
    assert auc(rows.repeat(np.take(copies, y[rows]))) > auc(rows) - 0.04


@pytest.mark.parametrize("columns", [1, 5])
def test_copies_of_rows_leave_intervals_honest(columns, rng):
    X, y = noisy(300, rng, columns)
    model = regressor(effort=1, quantiles=BAND).fit(X.repeat(6, axis=0), y.repeat(6))
    assert 0.84 <= coverage(model, *noisy(3000, rng, columns)) <= 0.96


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(5)])
def test_groups_leave_intervals_honest(cv, rng):
    X, y = (part.repeat(6, axis=0) for part in noisy(300, rng))
    groups = pd.Series(np.arange(1800) // 6).map("customer {}".format)
    model = regressor(effort=1, quantiles=BAND, cv=cv)
    model.fit(X + rng.normal(0, 1e-3, X.shape), y + rng.normal(0, 1e-3, 1800), groups=groups)
    assert 0.84 <= coverage(model, *noisy(3000, rng)) <= 0.96


def test_rows_that_are_equal_by_chance_are_separate_evidence(rng):
    X = rng.integers(4, size=(6000, 3))
    truth = expit(X @ [1, -1, 0.5] - 1)
    model = classifier().fit(X, rng.random(6000) < truth)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.03


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3)), min_size=1))
def test_folds_keep_groups_whole_and_every_row_trained_on(rows):
    groups, y = np.array(rows).T
    examples, task = Examples(None, y, None, None, groups), Classification(np.unique(y))
    folds = list(islice(_folds.deal(examples, task, 8, np.random.default_rng(0)), 8))
    for training, held_out in folds:
        assert not set(groups[training]) & set(groups[held_out])
        assert sorted([*training, *held_out]) == list(range(len(y)))
    assert all(len(fold.training) for fold in folds)


def test_a_time_series_is_validated_forwards_and_trained_to_its_end(rng):
    day = np.arange(2000)
    y = 5.0 * (day >= 1900) + rng.normal(0, 0.3, 2000)
    model = regressor(effort=0.5, cv=TimeSeriesSplit()).fit({"day": day}, y + np.sin(day / 200))
    assert model.predict({"day": [1990]})[0] > 3.5
    walk = np.cumsum(rng.normal(size=2000))
    plain, honest = (
        np.ptp(
            regressor(quantiles=BAND, cv=cv)
            .fit({"day": day}, walk)
            .predict_quantiles({"day": [2100]})
        )
        for cv in (None, TimeSeriesSplit())
    )
    assert honest > 2 * plain


def test_splits_refer_to_the_rows_as_given(rng):
    X, y = noisy(400, rng)
    splits = list(KFold(4).split(X[100:]))
    shifted = [(np.r_[:100, training + 100], held_out + 100) for training, held_out in splits]
    padded = regressor(cv=shifted).fit(X, y, np.arange(400) >= 100)
    assert_array_equal(padded.predict(X), regressor(cv=splits).fit(X[100:], y[100:]).predict(X))


def test_quantiles_leave_predict_the_mean(rng):
    X = rng.normal(size=(4000, 2))
    y = rng.lognormal(X[:, 0] / 2, 1.3)
    predicted = regressor(quantiles=BAND).fit(X, y).predict(X)
    assert_allclose(predicted.sum(), y.sum(), rtol=0.1)
    assert_allclose(predicted.mean(), regressor().fit(X, y).predict(X).mean(), rtol=0.05)


def test_one_wild_target_harms_no_quantile_and_is_pointed_out(rng):
    X, y = noisy(2000, rng)
    y[17] = 999_999_999
    with pytest.warns(UserWarning, match="999999999 in row 17"):
        model = regressor(quantiles=BAND).fit(X, y)
    assert 0.86 < coverage(model, *noisy(3000, rng)) < 0.94
    assert np.ptp(model.predict_quantiles(X), axis=1).mean() < 3.7
    assert np.abs(regressor(loss="absolute_error").fit(X, y).predict(X) - X[:, 0]).mean() < 0.2


def test_poisson_loss_gives_mean_counts(rng):
    X = rng.normal(size=(4000, 2))
    rate = np.exp(X[:, 0] / 2)
    predicted = regressor(loss="poisson").fit(X, rng.poisson(rate)).predict(X)
    assert np.abs(predicted / rate - 1).mean() < 0.12


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"groups": [1, 2]}, "groups has shape"),
        ({}, {"groups": ["a", None, "b"]}, "groups has no value at row 1"),
        ({"cv": 1}, {}, "cv must be at least 2"),
        ({"cv": 2}, {"validation": ([[1]], [1])}, "give only one"),
        ({"loss": "poisson"}, {}, "negative at row 2"),
        ({"loss": "huber"}, {}, "loss must be one of"),
    ],
)
def test_bad_settings_are_refused(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit([[1], [2], [3]], [1, 2, -3], **arguments)
