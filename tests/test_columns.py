import json
import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmlp.estimators.tabular._columns import Schema
from fastmlp.estimators.tabular._files import export_columns, restore_columns
from fastmlp.estimators.tabular._levels import MAX_LEVELS

# Several containers have no names, and are read in order on purpose. What is told about gaps and
# unseen values is tested in test_tabular_messages.py.
pytestmark = [
    pytest.mark.filterwarnings("ignore:X has no column names"),
    pytest.mark.filterwarnings("ignore:.*predictions get nothing from it"),
]

NAN = np.nan
LEAP_DAY = datetime(2024, 2, 29, 18, 30)
LEAP_DAY_PARTS = [1_709_231_400, 59, 3, 18.5]
MIXED = {
    "size": [1.5, None, -3.0],
    "count": [1, 2, None],
    "flag": [True, None, False],
    "town": ["Oslo", None, "Bergen"],
    "when": [LEAP_DAY, None, LEAP_DAY],
    "nothing": [None, None, None],
}
MIXED_NUMBERS = [
    [1.5, 1, 1, *LEAP_DAY_PARTS],
    [NAN, 2, NAN, NAN, NAN, NAN, NAN],
    [-3, NAN, 0, *LEAP_DAY_PARTS],
]


def as_rows(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "arrow": lambda columns: pl.DataFrame(columns).to_arrow(),
    "dict": dict,
    "records": lambda columns: [dict(zip(columns, row, strict=True)) for row in as_rows(columns)],
    "rows": as_rows,
    "object array": lambda columns: np.array(as_rows(columns), dtype=object),
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


@pytest.fixture(params=[1, 20], ids=["by cell", "by column"])
def read(request, container):
    """Reads columns through every container, and through both the short and the long path."""

    def read(schema, **columns):
        repeated = {name: values * request.param for name, values in columns.items()}
        features = schema.read(container(repeated))
        n_rows = len(features.numbers) // request.param
        return features._make(matrix[:n_rows] for matrix in features)

    return read


def learn(**columns):
    return Schema.learn(columns)


def codes_of(column, *values):
    return [column.code(value) for value in values]


def coded_names(schema):
    return [column.name for column in schema.coded]


def test_every_container_is_read_alike(read):
    numbers, codes = read(learn(**MIXED), **MIXED)
    assert_array_equal(numbers, np.array(MIXED_NUMBERS), strict=True)
    assert_array_equal(codes, np.array([[2], [3], [1]], np.int32), strict=True)


def test_every_container_teaches_the_same_schema(container):
    columns = Schema.learn(container(MIXED)).columns
    assert [column.kind for column in columns] == ["number"] * 3 + ["category", "date", "empty"]
    assert codes_of(columns[3], "Bergen", "Oslo", None, "Ely") == [1, 2, 3, 0]


def test_outputs_are_named():
    schema = learn(**MIXED)
    assert schema.names == list(MIXED)
    assert [column.name for column in schema.numeric.values()] == ["size", "count", "flag", "when"]
    assert (coded_names(schema), schema.category_sizes) == (["town"], [4])
    assert Schema.learn([[1, 2]]).names is None


def test_schema_survives_json_and_pickle():
    schema = learn(**MIXED)
    schema.read(MIXED)
    assert restore_columns(json.loads(json.dumps(export_columns(schema)[0])), {}) == schema
    assert pickle.loads(pickle.dumps(schema)) == schema


@pytest.mark.parametrize("data", [None, [], [1], [{"name": "a", "kind": "new", "levels": []}]])
def test_damaged_json_is_refused(data):
    with pytest.raises(ValueError, match="damaged"):
        restore_columns(data, {})


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("n_rows", [1, 50])
def test_columns_are_matched_by_name(make, n_rows):
    table = make({"extra": [np.inf] * n_rows, "b": [2] * n_rows, "a": [1] * n_rows})
    assert_array_equal(learn(a=[0], b=[0]).read(table).numbers, [[1, 2]] * n_rows)
    with pytest.raises(ValueError, match=r"lacks.*'c'"):
        learn(a=[0], c=[0]).read(table)


def test_repeated_names_and_wrong_widths_are_refused():
    twice = pd.DataFrame([[1, 2]], columns=["a", "a"])
    for call in (Schema.learn, learn(a=[1]).read):
        with pytest.raises(ValueError, match=r"same name.*'a'"):
            call(twice)
    with pytest.raises(ValueError, match="X has 2 features"):
        learn(a=[1]).read([[1, 2]])


@pytest.mark.parametrize("dtype", ["f2", ">f8", "i1", "u8", "?", "O"])
def test_arrays_of_any_type_and_layout(dtype):
    array = np.eye(40, 3).astype(dtype)[::-1]
    array.flags.writeable = False
    numbers = Schema.learn(array).read(array).numbers
    assert_array_equal(numbers, np.eye(40, 3)[::-1])
    assert not np.shares_memory(numbers, array)


def test_structured_and_text_arrays():
    structured = np.array([(1.5, b"x"), (2.5, b"y")], dtype=[("a", "f4"), ("b", "S1")])
    for array in (structured, np.array([[1.5, "x"], [2.5, "y"]])):
        numbers, codes = Schema.learn(array).read(array)
        assert (numbers.tolist(), codes.tolist()) == ([[1.5], [2.5]], [[1], [2]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1, 2], "Reshape"),
        ([[1, 2], [3]], "equal length"),
        ({"a": 1}, "One row is"),
        (np.empty((0, 2)), "0 sample"),
        (np.empty((2, 0)), "0 feature"),
        (sparse.eye_array(2), "sparse"),
        (np.ma.masked_equal([[1, 2]], 1), "masked"),
        (pl.LazyFrame({"a": [1]}), "lazy"),
    ],
)
def test_non_tables_are_refused(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Schema.learn(X)


def test_zero_rows_give_zero_rows():
    numbers, codes = learn(**MIXED).read(pd.DataFrame(MIXED).iloc[:0])
    assert (numbers.shape, codes.shape) == ((0, 7), (0, 1))


@pytest.mark.parametrize("value", [[1], {"k": 1}, 1j, object()])
def test_unusable_columns_are_refused_by_name(value):
    with pytest.raises((TypeError, ValueError), match="row 0, column 'bad'"):
        Schema.learn(pd.DataFrame({"fine": [1], "bad": [value]}))


def test_infinity_is_located(read):
    with pytest.raises(ValueError, match=r"row 2, column 'b'.*infinity"):
        read(learn(a=[1], b=[1]), a=[1, 2, 3], b=[0.5, 1.5, -np.inf])


def test_numbers_keep_their_precision(read):
    values = [1e9 + 1e-3, 1e-12, 1e300]
    assert_array_equal(read(learn(a=values), a=values).numbers[:, 0], values)


def test_decimals_are_numbers(read):
    values = [Decimal("1.25"), None]
    assert_array_equal(read(learn(a=values), a=values).numbers[:, 0], [1.25, NAN])


def test_a_column_empty_at_fit_is_ignored_later(read):
    assert read(learn(a=[NAN], b=[1]), a=["now text"], b=[2]).numbers.tolist() == [[2]]


@pytest.mark.parametrize("at_fit", [[1, 2], [1.0, 2.0], ["1", "2"], ["1.0", "2.0"], ["01", "02"]])
@pytest.mark.parametrize("later", [[2, 1, 3], [2.0, 1.0, None], ["2", "1", "x"], ["2.0", " 1", ""]])
def test_categories_match_however_they_are_typed(at_fit, later, read):
    schema = Schema.learn(pd.DataFrame({"a": pd.Categorical(at_fit)}))
    assert read(schema, a=later).codes[:, 0].tolist() == [2, 1, 0]


def test_booleans_match_their_spellings(read):
    assert read(learn(a=["FALSE", "TRUE"]), a=[True, False]).numbers.tolist() == [[1], [0]]
    assert read(learn(a=["no", "yes"]), a=[True, False]).codes.tolist() == [[2], [1]]
    assert read(learn(a=[True]), a=["Y", "no"]).numbers.tolist() == [[1], [0]]
    assert read(learn(a=[True]), a=["True", "false"]).numbers.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.Categorical(["y", None, "x"] * 9, categories=["z", "y", "x"])}),
        pl.DataFrame({"a": ["y", None, "x"] * 9}, schema={"a": pl.Categorical}),
        pl.DataFrame({"a": ["y", None, "x"] * 9}, schema={"a": pl.Enum(["z", "y", "x"])}),
    ],
)
def test_declared_categories_go_by_label_not_by_code(table):
    schema = Schema.learn(table)
    assert codes_of(schema.columns[0], "x", "y", "z") == [1, 2, 0]
    assert schema.read(table).codes[:3, 0].tolist() == [2, 3, 1]


def test_binned_columns_are_categories():
    table = pd.DataFrame({"a": pd.cut(np.arange(40), 2)})
    schema = Schema.learn(table)
    assert_array_equal(schema.read(table).codes[-2:], schema.read(table[-2:]).codes)
    assert schema.read(table).codes.all()


def test_categories_can_be_asked_for():
    assert coded_names(Schema.learn({"a": [5], "b": [5], "c": [5]}, ["a", 2])) == ["a", "c"]
    with pytest.raises(ValueError, match="'typo'"):
        Schema.learn({"a": [5]}, ["typo"])


def test_a_number_that_fits_two_categories_is_refused(read):
    schema = learn(a=["01", "1"])
    assert read(schema, a=["1", "01"]).codes.tolist() == [[2], [1]]
    with pytest.raises(ValueError, match="could be any"):
        read(schema, a=[1])


def test_long_identifiers_keep_every_digit(read):
    schema = learn(a=[str(2**60), str(2**60 + 1)])
    assert read(schema, a=[2**60 + 1, 2**60]).codes.tolist() == [[2], [1]]
    with pytest.raises(ValueError, match="lost its last digits"):
        schema.read(np.array([[2.0**61]]))


def test_plain_numbers_in_text_are_numbers(read):
    texts = ["1.5", " -2e3", "N/A", ""]
    for schema in (learn(a=texts), learn(a=[0.0])):
        assert_array_equal(read(schema, a=texts).numbers[:, 0], [1.5, -2000, NAN, NAN])


@pytest.mark.parametrize("text", ["1,5", "1,234", "$3", "12%", "1_000", "many"])
def test_other_text_among_numbers_is_refused(text, read):
    with pytest.raises(ValueError, match="row 1, column"):
        read(learn(a=[1.0]), a=["1", text])


@pytest.mark.parametrize("text", ["$3", "12%", "1_000", "many", "5k"])
@pytest.mark.parametrize("count", [5, 50])
def test_a_stray_word_among_numbers_is_pointed_out(text, count):
    with pytest.warns(UserWarning, match=f"row {count}, column 'a'"):
        assert learn(a=[f"{n}.5" for n in range(count)] + [text]).columns[0].kind == "number"


@pytest.mark.parametrize("count", [3, 50])
def test_doubtful_readings_warn(count):
    with pytest.warns(UserWarning, match="'a' holds whole numbers as text"):
        assert learn(a=[str(number) for number in range(count)]).columns[0].kind == "number"
    with pytest.warns(UserWarning, match="'a'.*order of day and month"):
        learn(a=[f"01/02/{1950 + year}" for year in range(count)])
    with pytest.warns(UserWarning, match="'a'.*decimal mark"):
        learn(a=[f"1,{100 + number}" for number in range(count)])


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["12.5kg", "3 KG"], [12.5, 3]),
        (["R$ 12.50", "-R$ 1,200.00"], [12.5, -1200]),
        (["12,34,000", "999"], [1_234_000, 999]),
        (["−12.5", "3"], [-12.5, 3]),
        (["12.50-", "(3.25)", "4.00"], [-12.5, -3.25, 4]),
        (["0,50", "1.234,5", "-"], [0.5, 1234.5, NAN]),
        (["1\u202f234,5 €", "7 €"], [1234.5, 7]),
        (["1'234.50", "USD"], [1234.5, NAN]),
        (["USD 1.25", "USD 2.50"], [1.25, 2.5]),
        (["12.5%", "0%"], [12.5, 0]),
        (["8:30", "17:45:10"], [30_600, 63_910]),
        (["8:30 AM", "5:45 PM"], [30_600, 63_900]),
        (["0 days 00:00:05", "1 day, 0:00:00"], [5, 86_400]),
    ],
)
def test_amounts_and_times_in_local_spellings(texts, numbers, read):
    assert_array_equal(read(learn(a=texts * 2), a=texts).numbers[:, 0], numbers)


DATE_FORMATS = [
    *("%m/%d/%Y", "%d.%m.%Y", "%b %d, %Y", "%Y.%m.%d", "%d%b%Y", "%Y-%m", "%d-%b-%y", "%m/%d/%y"),
    *("%Y-%m-%d %H:%M:%S UTC", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%A, %d %B %Y", "%B %Y"),
    *("%Y/%m/%d %H:%M:%S.%f", "%a, %d %b %Y %H:%M:%S +0000", "%a %b %d %H:%M:%S %Y", "%m/%Y"),
]


@pytest.mark.parametrize("form", DATE_FORMATS)
@settings(max_examples=10)
@given(st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1)), max_size=20))
def test_dates_in_any_one_format(form, moments):
    texts = [moment.strftime(form) for moment in [*moments, datetime(1999, 3, 24, 17, 45, 56)]]
    expected = [datetime.strptime(text, form).replace(tzinfo=UTC).timestamp() for text in texts]
    assert_array_equal(learn(a=texts).read({"a": texts}).numbers[:, 0], expected)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_amounts_keep_their_values(cents, marks):
    texts = [f"{one / 100:,.2f} €".translate(str.maketrans(",.", marks)) for one in cents]
    assert_array_equal(learn(a=texts).read({"a": texts}).numbers[:, 0], np.array(cents) / 100)


def test_the_format_of_the_fit_is_kept(read):
    schema = learn(a=["24/03/2024", "01/02/2024"])
    assert read(schema, a=["01/02/1970", "1970-02-01"]).numbers[:, 0].tolist() == [31 * 86_400] * 2
    with pytest.raises(ValueError, match=r"row 0.*%d/%m/%Y"):
        read(schema, a=["03/24/2024"])
    with pytest.raises(ValueError, match="percentages"):
        read(learn(a=["5%", "7.5%"]), a=[0.05])


@pytest.mark.parametrize(
    "labels",
    [["shop 1", "shop 2"], ["10-12", "1-5"], ["1st", "2nd"], ["1.2.3", "1.10.0"], ["May", "June"]],
)
def test_labels_with_digits_stay_labels(labels):
    assert learn(a=labels).columns[0].kind == "category"


def test_spellings_of_a_level_are_one_level_unless_case_is_meaning():
    town = learn(a=["Ayr", "AYR", "New  York"]).columns[0]
    assert codes_of(town, "ayr", "AYR", "Ayr", "new\xa0york", "\uff21yr") == [1, 1, 1, 2, 1]
    assert codes_of(learn(a=["AA", "Aa", "aa"]).columns[0], "AA", "Aa", "aa", "aA") == [1, 2, 3, 0]
    assert codes_of(learn(a=["F", "M"]).columns[0], "f", "no", False) == [1, 0, 0]


def test_postcodes_and_namibia_are_categories():
    assert learn(a=[f"{number:05}" for number in range(50)] * 2).category_sizes == [51]
    assert codes_of(learn(a=["NA", "ZA", None]).columns[0], "ZA", None, "NA") == [1, 2, 3]


def test_identifiers_take_bounded_memory():
    identifiers = [f"user-{number}" for number in range(3 * MAX_LEVELS)]
    with pytest.warns(UserWarning, match="next to nothing"):
        assert learn(a=identifiers).columns[0].kind == "empty"
    with pytest.warns(UserWarning, match="next to nothing"):
        schema = learn(a=identifiers * 2 + ["zzz"] * 3)
    assert schema.category_sizes == [MAX_LEVELS + 1]
    assert schema.columns[0].code("zzz") == MAX_LEVELS


@pytest.mark.parametrize("value", [LEAP_DAY, "2024-02-29 18:30", "2024-02-29T18:30:00"])
def test_dates_match_however_they_are_typed(value, read):
    assert read(learn(a=[date(2020, 1, 1)]), a=[value]).numbers.tolist() == [LEAP_DAY_PARTS]
    assert learn(a=[value]).columns[0].kind == "date"


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_dates_of_any_unit(unit):
    array = np.array([["1969-12-31"], ["NaT"]], f"datetime64[{unit}]")
    assert_array_equal(Schema.learn(array).read(array).numbers, [[-86_400, 364, 2, 0], [NAN] * 4])


def test_time_zones_name_the_same_instant(read):
    instant = LEAP_DAY.replace(tzinfo=UTC)
    elsewhere = instant.astimezone(timezone(timedelta(hours=9)))
    assert read(learn(a=[instant]), a=[elsewhere]).numbers.tolist() == [LEAP_DAY_PARTS]
    for at_fit, later in [(instant, LEAP_DAY), (LEAP_DAY, instant)]:
        with pytest.raises(ValueError, match="time zone"):
            read(learn(a=[at_fit]), a=[later])


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [(LEAP_DAY, 20240229), (LEAP_DAY, "01/02/2024"), (1.0, LEAP_DAY), (timedelta(1), 5)],
)
def test_a_change_of_meaning_is_refused(at_fit, later, read):
    with pytest.raises(ValueError, match="row 0, column 'a'"):
        read(learn(a=[at_fit]), a=[later])


def test_mixed_meanings_are_refused():
    with pytest.raises(ValueError, match="'a' of X mixes date and number"):
        learn(a=[LEAP_DAY, 1.5])


@pytest.mark.parametrize("value", [timedelta(minutes=90), time(1, 30)])
def test_durations_and_times_are_seconds(value, read):
    assert_array_equal(read(learn(a=[value]), a=[value, None]).numbers, [[5400], [NAN]])


@pytest.mark.parametrize(
    ("taught", "asked"),
    [
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), ["2024-01-01", "2024-02-01"]),
        (["2024-01-01", "2024-02-01"], pd.to_datetime(["2024-01-01", "2024-02-01"])),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (["08:00", "09:30"], [time(8), time(9, 30)]),
        (["Bern", "Z\u00fcrich"], ["Bern", "Zu\u0308rich"]),
    ],
)
def test_categories_are_matched_by_value(taught, asked):
    schema = Schema.learn(pd.DataFrame({"a": taught}), ["a"])
    for copies in (1, 20):
        codes = schema.read(pd.concat([pd.DataFrame({"a": asked})] * copies)).codes
        assert codes[:2, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("taught", "asked"), [(["1,5", "2,5"], 1.5), (["01/02/2024", "13/03/2024"], date(2024, 2, 1))]
)
def test_a_typed_value_equals_its_local_spelling(taught, asked):
    schema = learn(a=taught)
    assert_array_equal(schema.read({"a": [asked]}).numbers, schema.read({"a": taught[:1]}).numbers)


def test_a_category_that_a_csv_reader_turned_into_null_is_pointed_out():
    schema = Schema.learn(pd.DataFrame({"a": ["None", "Mild"]}))
    schema.read(pd.DataFrame({"a": ["None", "Mild"] * 20}))
    with pytest.warns(UserWarning, match="keep_default_na"):
        schema.read(pd.DataFrame({"a": [None, "Mild"] * 20}))


def test_categorical_columns_by_mask_and_never_by_an_ambiguous_number():
    frame = pd.DataFrame({1: [1, 2], 2: [3, 4], 3: [5, 6]})
    assert coded_names(Schema.learn(frame, [False, False, True])) == ["3"]
    assert coded_names(Schema.learn(frame, ["1"])) == ["1"]
    with pytest.raises(ValueError, match="a position or a name"):
        Schema.learn(frame, [1])


def test_one_padded_cell_leaves_fractions_numbers():
    assert Schema.learn({"a": ["05", "64.06", "1.5"]}).columns[0].kind == "number"


def test_long_polars_codes_beside_a_null_stay_apart():
    frame = pl.DataFrame({"a": [2**60 + 1, 2**60 + 2, None] * 10})
    assert Schema.learn(frame, ["a"]).read(frame).codes[:3, 0].tolist() == [1, 2, 3]


def test_series_in_a_dict_keep_their_types():
    moments = pl.Series([datetime(2024, 1, 1), datetime(2024, 1, 2)]).cast(pl.Datetime("ns"))
    schema = Schema.learn({"a": pd.Series([1, 2], dtype="category"), "b": moments})
    assert [column.kind for column in schema.columns] == ["category", "date"]


def test_a_column_that_dropped_out_need_not_come_back():
    with pytest.warns(UserWarning, match="next to nothing"):
        schema = Schema.learn({"id": [f"k{i}" for i in range(40)], "x": range(40)})
    assert schema.read({"x": [7]}).numbers.tolist() == [[7]]


def test_losing_the_names_is_pointed_out():
    with pytest.warns(UserWarning, match="no column names"):
        Schema.learn({"a": [1, 2]}).read([[1]])
