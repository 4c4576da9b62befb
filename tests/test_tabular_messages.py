"""Messy tables are learnt, or the user is told why not."""

import itertools
import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp.estimators.tabular import _frames
from fastmlp.estimators.tabular._tasks import Classification
from support import run_python
from test_tabular import classifier, flats, regressor


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*flats(2000))


def test_targets_in_another_order_are_pointed_out():
    X, y = flats(100)
    with pytest.warns(UserWarning, match="y has the index of X in another order"):
        regressor().fit(X, pd.Series(y)[::-1])


def test_words_among_numbers_are_learnt(rng):
    x = rng.uniform(0, 2.4, 1200)
    X, y = {"lead": [f"{one:.3f}" if one > 0.4 else "<0.4" for one in x]}, np.where(x > 0.4, x, -3)
    model = regressor().fit(X, y)
    assert_allclose(model.predict({"lead": ["<0.4", 1.5]}), [-3, 1.5], atol=0.15)
    with pytest.warns(UserWarning, match="'lead' has values unseen at fit.*'>9' in row 1"):
        model.predict({"lead": ["1", ">9", "2"]})


def test_one_padded_number_among_floats_is_a_number(rng):
    x = rng.uniform(0, 10, 999)
    X, y = {"x": [*x, "007"]}, [*x, 7]
    assert regressor().fit(X, y).score(X, y) > 0.98


def test_one_impossible_date_is_pointed_out_and_the_rest_are_learnt():
    X = {"day": [*pd.date_range("2020-01-01", periods=500).astype(str), "00000000"]}
    with pytest.warns(UserWarning, match="'00000000' in row 500, column 'day'"):
        model = regressor().fit(X, np.arange(501))
    assert_allclose(model.predict({"day": ["2020-09-07"]}), 250, atol=15)


def test_instants_with_and_without_a_zone_are_refused():
    X = {"at": [f"2024-03-04T10:{minute:02}:00" + "Z" * (minute % 2) for minute in range(60)]}
    with pytest.raises(ValueError, match=r"column 'at'.*time zone"):
        regressor().fit(X, np.arange(60))


@pytest.mark.parametrize("form", ["{0};Ayr;{0}.5", "{0} ft {0} in", "week {0}"])
def test_a_column_of_rare_values_is_pointed_out(form):
    with pytest.warns(
        UserWarning, match=f"'{form.format(0)}' in row 0, column 'a'.*next to nothing"
    ):
        regressor().fit({"a": list(map(form.format, range(100)))}, np.arange(100))


@pytest.mark.filterwarnings("ignore:.*whole numbers as text", "ignore:X has 'tbc'")
@pytest.mark.parametrize(
    ("spell", "extra"),
    [("{},00".format, []), (str, ["-"] * 9), (str, ["tbc"]), (str, [])],
    ids=["commas", "dashes", "tbc", "text"],
)
def test_few_numbers_are_numbers_too(spell, extra):
    values = [2, 4, 6, 8] * 100
    model = regressor().fit({"a": [*map(spell, values), *extra]}, values + [5] * len(extra))
    assert_allclose(model.predict({"a": [spell(3), spell(7)]}), [3, 7], atol=0.5)


def test_levels_and_headers_match_in_other_spellings(fitted):
    X, _ = flats(50, seed=1)
    other = X.assign(town=X.town.str.upper(), lift=X.lift.map({True: "Yes", False: "n"}))
    other = other.rename(columns={"town": " Town", "area": "\ufeffAREA"})
    assert_array_equal(fitted.predict(other), fitted.predict(X))
    with pytest.raises(ValueError, match=r"lacks.*'town'.*Instead it has \[' Town', 'TOWN'\]"):
        fitted.predict(other.assign(TOWN="Ayr"))
    with pytest.raises(ValueError, match=r"Instead it has \['towns'\]"):
        fitted.predict(X.rename(columns={"town": "towns"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"town": "Ely"}, "'town' has values unseen at fit.*'Ely'"),
        ({"town": None}, "'town' has missing values"),
        ({"area": np.nan}, "'area' has missing values"),
        ({"listed": pd.NaT}, "'listed' has missing values"),
    ],
)
@pytest.mark.parametrize("rows", [1, 50])
def test_a_column_that_says_nothing_is_pointed_out(change, message, rows, fitted):
    with pytest.warns(UserWarning, match=message):
        fitted.predict(flats(rows)[0].assign(**change))


def test_one_level_in_a_new_spelling_is_pointed_out(fitted):
    with pytest.warns(UserWarning, match="'town' has values unseen at fit.*'Baths'"):
        fitted.predict(flats(100)[0].replace({"Bath": "Baths"}))


def test_a_row_that_says_nothing_is_pointed_out(fitted):
    records = flats(5)[0].to_dict("records")
    with pytest.warns(UserWarning, match="Row 5 of X has little to predict from"):
        fitted.predict([*records, dict.fromkeys(records[0])])
    del records[3]["area"]
    with pytest.warns(UserWarning, match=r"Row 3 of X lacks the keys \['area'\]"):
        fitted.predict(records)


def test_what_the_fit_saw_too_is_no_surprise():
    X = {"a": ["x", "y", None] * 30 + ["once"], "b": [1.5, np.nan] * 45 + [2]}
    model = regressor().fit(X, np.arange(91) % 3)
    assert np.isfinite(model.predict([{"a": "new", "b": None}])).all()


def test_unseen_is_not_missing():
    X, y = {"a": ["a", "b", "c", "d", None] * 200}, [0, 10, 20, 30, 100] * 200
    predicted = regressor().fit(X, y).predict({"a": ["new", None, "a"]})
    assert_allclose(predicted, [15, 100, 0], atol=8)


def test_the_first_bad_cell_of_a_polars_table_is_named():
    with pytest.raises(ValueError, match="'N/A' at row 2"):
        regressor().fit([[1], [2], [3]], pl.Series(["1.5", "2", "N/A"]))
    table = pl.DataFrame({"a": ["1"] * 20 + [f"bad {at}" for at in range(50)]})
    with pytest.raises(ValueError, match="'bad 0' in row 20"):
        regressor().fit({"a": [1, 2]}, [1, 2]).predict(table)


def test_a_record_batch_is_matched_by_name(fitted):
    X, _ = flats(50)
    batch = pa.RecordBatch.from_pandas(X[X.columns[::-1]])
    assert_array_equal(fitted.predict(batch), fitted.predict(X))


def test_feature_names_can_be_set():
    model = regressor().fit({"a": [1, 2]}, [1, 2])
    model.feature_names_in_ = None
    assert model.feature_names_in_ is None
    assert not hasattr(model.fit([[1], [2]], [1, 2]), "feature_names_in_")


def test_training_gets_time_even_if_reading_took_it_all(monkeypatch):
    clock = itertools.chain([0], itertools.count(1000))
    monkeypatch.setattr(time, "monotonic", clock.__next__)
    X, y = flats(2000)
    assert regressor(effort=1, time_limit=900, n_jobs=1).fit(X, y).score(X, y) > 0.95


def test_a_limit_that_allowed_no_learning_is_pointed_out(rng):
    with pytest.warns(UserWarning, match="learned nothing"):
        regressor(time_limit=1e-9).fit(rng.normal(size=(2000, 5)), rng.normal(size=2000))


def test_prices_are_not_classes():
    with pytest.raises(ValueError, match=r"20,000 distinct labels.*TabularRegressor"):
        classifier().fit(np.zeros((40_000, 1)), np.arange(40_000) // 2)


def test_labels_of_many_classes_take_little_memory():
    model = classifier(effort=0.01).fit(np.arange(1000)[:, None], np.arange(1000) // 2)
    tracemalloc.start()
    labels = model.predict(np.zeros((50_000, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * len(labels) / 3


def test_text_labels_are_not_compared_with_every_class():
    class Label(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return super().__eq__(other)

    comparisons, classes = [], np.array([Label(f"{at:03}") for at in range(100)], object)
    assert_array_equal(Classification(classes).codes(np.tile(classes, 5)), [*range(100)] * 5)
    assert len(comparisons) <= 500


def test_unused_categories_are_not_read():
    table = pd.DataFrame({"a": pd.Categorical([7] * 17, categories=range(100_000))})
    assert _frames.open_frame(table).column(0).values == [7]


def test_a_fit_outlives_the_main_thread():
    code = """
import threading
from fastmlp import TabularRegressor
def fit():
    threading.main_thread().join()
    print(TabularRegressor(effort=0.02).fit([[1], [2]], [3, 3]).predict([[1]]))
threading.Thread(target=fit).start()
"""
    assert run_python(code).strip() == "[3.]"
