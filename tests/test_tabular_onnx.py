"""Tabular models in ONNX Runtime give what they give in Python."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmlp as fm
from support import assert_alike

pytestmark = pytest.mark.filterwarnings("ignore:.*drop identifiers")

QUICK = {"effort": 0.1, "random_state": 0}


def shops(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(4, 1, rows)),
            "shop": rng.integers(1000, 1060, rows),
            "town": rng.choice(np.array(["Ayr", "Łódź", "東京", None], object), rows),
            "open": rng.choice(["yes", "no"], rows),
            "lift": rng.random(rows) < 0.5,
            "sold": pd.to_datetime(rng.integers(-3e9, 5e9, rows), unit="s"),
            "wait": pd.to_timedelta(rng.integers(9999, size=rows), "s"),
            "same": 1.0,
            "key": [f"k{number:x}" for number in rng.integers(2**60, size=rows)],
        }
    )
    X.loc[::17, "sold"] = pd.NaT
    calendar = X.sold.dt.day_of_year / 99 + X.sold.dt.day_of_week + X.sold.dt.hour / 9
    y = np.sin(X.shop * 7.0) * 5 + np.log(X.area.fillna(9)) + calendar.fillna(0) + X.lift
    return X, (y + 3 * X.town.isna() + 2 * (X.town == "東京") + (X.open == "no")).to_numpy()


def feed(X):
    def convert(column):
        if column.dtype.kind == "M":
            column = column - pd.Timestamp(0)
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        return column.to_numpy(float if column.dtype.kind in "biuf" else object)

    return {name: convert(X[name]) for name in X}


def exported(model, inputs, tmp_path):
    model.to_onnx(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    return onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)


@pytest.fixture(scope="module")
def new_rows():
    X, _ = shops(400, 1)
    X.loc[0, ["town", "shop", "area"]] = "Oz", 7, 1e300
    X.loc[1:4, "sold"] = pd.to_datetime(["2000-12-31", "1900-12-31", "2024-02-29", "1970-01-01"])
    return X


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_classifier(classes, new_rows, tmp_path):
    X, y = shops(1500, 0)
    model = fm.TabularClassifier(**QUICK).fit(X, y.argsort().argsort() * classes // len(y))
    (found,) = exported(model, feed(new_rows), tmp_path)
    assert_alike(found, model.predict_proba(new_rows), atol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("target", ["plain", "skewed", "several"])
def test_regressor(loss, target, new_rows, tmp_path):
    X, y = shops(1500, 0)
    y = {"plain": y + 9, "skewed": np.exp(y / 4), "several": np.c_[y + 9, np.exp(y / 4)]}[target]
    model = fm.TabularRegressor(loss=loss, quantiles=[0.9, 0.1], **QUICK).fit(X, y)
    found, quantiles = exported(model, feed(new_rows), tmp_path)
    assert_alike(found, model.predict(new_rows), 1e-3, 1e-3)
    assert_alike(quantiles, model.predict_quantiles(new_rows), 1e-3, 1e-3)


def test_columns_without_names_and_no_rows(rng, tmp_path):
    X = rng.normal(size=(50, 2))
    model = fm.TabularRegressor(**QUICK).fit(X, X[:, 0])
    (found,) = exported(model, {"x0": X[:, 0].copy(), "x1": X[:, 1].copy()}, tmp_path)
    assert_allclose(found, model.predict(X), atol=1e-5)
    assert exported(model, {"x0": np.zeros(0), "x1": np.zeros(0)}, tmp_path)[0].shape == (0,)


def test_no_level_is_in_the_file(tmp_path):
    model = fm.TabularRegressor(**QUICK).fit({"who": ["ann@x.org", "bo@x.org"] * 9}, [0, 1] * 9)
    model.to_onnx(tmp_path / "m.onnx")
    assert b"x.org" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("review", [f"{'good' if i % 2 else 'poor'} item no{i}x" for i in range(300)], "free text"),
        ("dose", ["<0.4" if i % 2 else str(i / 7) for i in range(300)], "mixes numbers"),
        ("output", np.arange(300.0), "taken"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(name, values, message, tmp_path):
    model = fm.TabularRegressor(**QUICK).fit({name: values}, np.arange(300) % 2)
    with pytest.raises(ValueError, match=f"'{name}'.*{message}"):
        model.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
