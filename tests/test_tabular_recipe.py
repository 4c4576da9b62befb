"""Text, exact values, skewed targets and smooth tables, all at the defaults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import fastmlp as fm
from fastmlp.estimators.tabular._shares import best_shares
from fastmlp.estimators.tabular._tasks import Regression

FILLER = [f"word{number}" for number in range(300)]


def reviews(rows, rng):
    liked = rng.random(rows) < 0.5
    verdicts = {True: ["superb", "Lovely!", "GREAT"], False: ["awful", "broken,", "dull"]}
    texts = [
        " ".join(rng.permutation([*rng.choice(FILLER, 12), rng.choice(verdicts[bool(one)])]))
        for one in liked ^ (rng.random(rows) < 0.1)
    ]
    return pd.DataFrame({"review": texts}), liked


def test_free_text_is_learned_and_not_stored(rng, tmp_path):
    model = fm.TabularClassifier(random_state=0).fit(*reviews(1500, rng))
    X, y = reviews(1000, rng)
    X.loc[0, "review"] = None
    chances = model.predict_proba(X)
    assert model.column_kinds_ == {"review": "text"}
    assert roc_auc_score(y, chances[:, 1]) > 0.86
    assert_allclose(model.predict_proba(X[:3].to_dict("records")), chances[:3], atol=1e-5)

    model.save(tmp_path / "model")
    assert_array_equal(fm.load(tmp_path / "model").predict_proba(X), chances)
    stored = (tmp_path / "model").read_bytes()
    assert b"superb" not in stored and len(stored) < 2e6


def test_misspelt_categories_are_recognised(rng):
    names = np.array(["police officer", "bus operator", "firefighter", "librarian", "engineer"])

    def draw(rows):
        jobs = rng.integers(len(names), size=rows)
        cuts, letters = rng.integers(8, size=rows), rng.choice(list("abcdefghijklmnop"), (rows, 2))
        typed = [
            name[:cut] + "".join(own) + name[cut + 1 :]
            for name, cut, own in zip(names[jobs], cuts, letters, strict=True)
        ]
        return {"job": typed}, jobs * 10.0

    assert fm.TabularRegressor(random_state=0).fit(*draw(1500)).score(*draw(500)) > 0.97


def test_text_that_predicts_nothing_is_not_memorised(rng):
    X, y = reviews(1000, rng)
    model = fm.TabularClassifier(random_state=0).fit(X, rng.permutation(y))
    assert np.abs(model.predict_proba(reviews(200, rng)[0]) - 0.5).max() < 0.1


def test_integer_codes_need_no_declaring(rng):
    numbers, effects = rng.choice(90_000, 300, replace=False), rng.normal(size=300)
    shops = rng.integers(300, size=8000)
    X, y = numbers[shops, None], effects[shops] + rng.normal(0, 0.1, 8000)
    model = fm.TabularRegressor(random_state=0).fit(X[:6000], y[:6000])
    assert model.score(X[6000:], y[6000:]) > 0.97


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_a_log_normal_target_is_predicted_on_its_own_scale(loss, rng):
    X = rng.normal(size=(6000, 3))
    median = np.exp(X @ [1.5, 1, 0] + 5)
    y = median * rng.lognormal(0, 0.2, 6000)
    model = fm.TabularRegressor(loss=loss, quantiles=[0.05, 0.95], random_state=0)
    model.fit(X[:4000], y[:4000])
    X, y, median = X[4000:], y[4000:], median[4000:]
    assert np.median(np.abs(model.predict(X) / y - 1)) < 0.17
    low, high = model.predict_quantiles(X).T
    for part in np.array_split(median.argsort(), 3):
        assert 0.84 < np.mean(((low < y) & (y < high))[part]) < 0.96


def test_a_smooth_table_gets_longer_runs_and_a_noisy_one_does_not(rng):
    X = rng.uniform(-2, 2, (5000, 4))
    smooth = np.sin(X[:, 0] * X[:, 1]) + np.cos(X[:, 2] + X[:, 3])
    close, loose = (
        fm.TabularRegressor(random_state=0).fit(X[:4000], y[:4000])
        for y in (smooth, X[:, 0] + rng.normal(0, 2, 5000))
    )
    assert close.score(X[4000:], smooth[4000:]) > 0.9997
    assert len(loose.held_out_losses_) < len(close.held_out_losses_)


def test_shares_follow_the_evidence(rng):
    y = rng.normal(size=(20_000, 1))
    outcomes = [y + spread * rng.normal(size=y.shape) for spread in (1, 2**0.5, 30)]
    shares = best_shares(Regression.learn(y, "squared_error", []), outcomes, y, None)
    assert_allclose(shares, [2 / 3, 1 / 3, 0], atol=0.02)  # as the inverse variances
