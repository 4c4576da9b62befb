"""Saving, loading and pickling the tabular estimators."""

import json
import pickle
import re
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TimeSeriesSplit

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.io import archive

DATA = Path(__file__).parent / "data"
X = pd.DataFrame(
    {
        "size": [1.0, 2.5, np.nan, 4.0] * 5,
        "colour": ["red", "green", "blue", None] * 5,
        "side": ["left", "left", "right", "right"] * 5,
        "day": [date(2024, 1, day) for day in (1, 9, 17, 25)] * 5,
    }
)
HALVES = np.array([0, 0, 1, 1] * 5)


def saved_and_loaded(model, folder):
    model.save(folder / "model.safetensors")
    return fastmlp.load(folder / "model.safetensors")


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "sí"]),
        np.array(["no", "yes"], object),
        np.array([False, True]),
        np.array([-3, 7], np.int8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["2024-01-01", "2025-01-01"], "datetime64[D]"),
        pd.Categorical(["no", "yes"]),
        pd.array(["no", "yes"], "string"),
        pd.array([4, 5], "Int64"),
        pd.array([False, True], "boolean"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_survive(labels, tmp_path):
    model = TabularClassifier(effort=0.02, random_state=0).fit(X, labels[HALVES])
    loaded = saved_and_loaded(model, tmp_path)
    assert_array_equal(loaded.classes_, model.classes_, strict=True)
    assert_array_equal(loaded.predict(X), np.asarray(labels[HALVES]))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_parameters_survive(tmp_path):
    settings = {"effort": 0.02, "class_weight": {0: 1, 1: 2.5}, "categorical_features": ["size"]}
    model = TabularClassifier(**settings, random_state=np.int64(3)).fit(X, HALVES)
    assert saved_and_loaded(model, tmp_path).get_params() == model.get_params()


def test_a_regressor_survives_files_and_pickle(tmp_path):
    model = TabularRegressor(
        effort=0.1, quantiles=np.array([0.9, 0.1]), random_state=np.random.RandomState(0)
    ).fit(X, np.column_stack([HALVES, np.arange(20)]))
    for copy in (saved_and_loaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        assert type(copy) is TabularRegressor
        assert_array_equal(copy.predict_quantiles(X), model.predict_quantiles(X))
        assert copy.held_out_losses_ == model.held_out_losses_


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        TabularRegressor().save(tmp_path / "model.safetensors")


def test_version_1_files_still_open():
    classifier = fastmlp.load(DATA / "tabular-classifier-v1.safetensors")
    assert_array_equal(classifier.classes_, ["no", "yes"])
    expected = [0.19917, 0.00361, 0.81254, 0.58632]
    assert_allclose(classifier.predict_proba(X[:4])[:, 1], expected, atol=1e-4)
    regressor = fastmlp.load(DATA / "tabular-regressor-v1.safetensors")
    assert_allclose(regressor.predict(X[:4]), [10.10413, 19.99243, 29.98432, 39.81058], atol=1e-4)


def test_a_version_1_file_keeps_its_median_and_its_levels(tmp_path):
    table = {"town": ["Ayr", "AYR", "Bath", None, "Ely"], "dose": ["1", "2", 2.0, "1", "3"]}
    old = fastmlp.load(DATA / "tabular-quantiles-v1.safetensors")
    for model in (old, saved_and_loaded(old, tmp_path)):
        assert_allclose(
            model.predict(table), [1.90019, 12.7128, 22.68346, 32.02723, 32.40301], atol=1e-4
        )
        assert_allclose(
            model.predict_quantiles(table)[:, 0],
            [4.55965, 15.73051, 25.8682, 34.28159, 34.9529],
            atol=1e-4,
        )
        assert model.loss == "absolute_error"


@pytest.mark.filterwarnings("ignore:.*next to nothing")
@pytest.mark.parametrize(("people", "rows_each"), [(1000, 2), (30, 1), (30, 40)])
def test_a_file_holds_no_personal_value(people, rows_each, rng, tmp_path):
    table = pd.DataFrame(
        {
            "email": [f"person{at}@example.org" for at in range(people)],
            "number": rng.integers(10**8, 10**9, people),
            "salary": rng.integers(10**8, 10**9, people),
        }
    )
    rows = pd.concat([table] * rows_each)
    model = TabularRegressor(effort=0.02).fit(rows[["email", "number"]], rows.salary)
    model.save(tmp_path / "model")
    text = json.dumps(archive.read(tmp_path / "model").settings)
    assert "example.org" not in text
    numbers = {round(float(number)) for number in re.findall(r"[ \[](\d{9}\.\d+)", text)}
    assert len(numbers) >= 30
    assert not numbers & {*table.number, *table.salary}


DAYS = np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]")


@pytest.mark.parametrize(
    ("labels", "weights"),
    [
        (np.array(["a", "b"]), pd.Series({"a": 1.0, "b": 3.0})),
        (DAYS, {DAYS[1]: 3}),
        (DAYS, pd.Series([1, 3], DAYS)),
        (DAYS - DAYS[0], {(DAYS - DAYS[0])[1]: 3}),
    ],
)
def test_a_loaded_model_refits_alike(labels, weights, tmp_path):
    settings = {
        "effort": 0.02,
        "class_weight": weights,
        "cv": TimeSeriesSplit(2),
        "random_state": 0,
    }
    model = TabularClassifier(**settings).fit(X, labels[HALVES])
    refitted = saved_and_loaded(model, tmp_path).fit(X, labels[HALVES])
    assert_array_equal(refitted.predict_proba(X), model.predict_proba(X))


def test_huge_strings_survive(tmp_path):
    table = {"text": [chr(0x410 + at) * 750_000 for at in range(30)] * 2}
    model = TabularRegressor(effort=0.02).fit(table, np.arange(60) % 30)
    assert_array_equal(saved_and_loaded(model, tmp_path).predict(table), model.predict(table))


def test_a_file_is_never_replaced_by_one_that_cannot_load(tmp_path):
    model = TabularRegressor(effort=0.02).fit(X, HALVES)
    expected = saved_and_loaded(model, tmp_path).predict(X)
    model._model.ensemble.networks[0].engine.parameters[:] = np.nan
    with pytest.raises(ValueError, match="would not load"):
        model.save(tmp_path / "model.safetensors")
    assert_array_equal(fastmlp.load(tmp_path / "model.safetensors").predict(X), expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings: settings.pop("encoding"),
        lambda settings: settings["members"].clear(),
        lambda settings: settings["encoding"]["flagged"].append(0),
        lambda settings: settings["encoding"].update(signed=[99]),
        lambda settings: settings["encoding"].update(spreads=[0] * 4),
        lambda settings: settings["classes"].update(dtype="U999999999"),
        lambda settings: settings["classes"]["values"].append("maybe"),
        lambda settings: settings["parameters"].update(unknown=1),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(damage, tmp_path):
    fastmlp.load(DATA / "tabular-classifier-v1.safetensors").save(tmp_path / "whole")
    kind, settings, arrays, _ = archive.read(tmp_path / "whole")
    damage(settings)
    archive.write(tmp_path / "damaged", kind, settings, arrays)
    with pytest.raises(ValueError, match="cannot load"):
        fastmlp.load(tmp_path / "damaged")
