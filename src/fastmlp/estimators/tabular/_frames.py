"""Takes columns out of frames, arrays and lists, without deciding what they mean."""

import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ._messages import tell

T = TypeVar("T")


class Coded(NamedTuple):
    """Values stored once each, as they first appear: row i holds ``values[codes[i]]``."""

    values: list[Any]
    codes: NDArray[np.intp]
    declared_categorical: bool = False

    def counts(self) -> list[int]:
        return list(np.bincount(self.codes, minlength=len(self.values)).tolist())

    def take(self, rows: NDArray[np.intp]) -> "Coded":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded([self.values[at] for at in used], codes)

    def map(self, reader: Callable[[Any], T], name: str | int) -> list[T]:
        """Read each value. An error gains the row and the column."""
        results: list[T] = []
        try:
            results.extend(map(reader, self.values))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self.locate([len(results)], name)}: {error}") from None
        return results

    def locate(self, positions: list[int], name: str | int) -> str:
        row = np.isin(self.codes, positions).argmax()
        return f"X has {reprlib.repr(self.values[self.codes[row]])} in row {row}, column {name!r}"


class Instants(NamedTuple):
    """A datetime64 array, in UTC if it had a time zone."""

    values: NDArray[Any]
    has_zone: bool


# A bare array holds booleans, real numbers or timedelta64.
RawColumn = NDArray[Any] | Coded | Instants


class Frame(NamedTuple):
    """Any table. ``rows`` is the quicker way in when there are few, as it has no column set-up."""

    names: list[str] | None
    n_rows: int
    n_columns: int
    column: Callable[[int], RawColumn]
    rows: Callable[[], Sequence[Sequence[Any]]] | None = None


def open_frame(X: Any) -> Frame:
    """Wrap a data frame, a 2-D or structured array, a dict of columns or a list of rows."""
    # pandas is used directly: narwhals costs a millisecond per call on a wide frame of objects.
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(X, pandas.DataFrame):
        return Frame(
            [str(name) for name in X.columns.tolist()],
            len(X),
            X.shape[1],
            lambda position: _from_pandas(X.iloc[:, position]),
            lambda: X.to_numpy(dtype=object).tolist(),
        )
    if hasattr(X, "toarray"):
        raise TypeError("X is sparse, but a dense table is needed; pass X.toarray().")
    if isinstance(X, Mapping):
        return _open_named_columns(X)
    if isinstance(X, list | tuple):
        if X and all(isinstance(row, Mapping) for row in X):
            return _open_records(X)
        # As objects, or one string would turn every number into text.
        return _open_array(np.array(X, dtype=object))
    if isinstance(X, np.ndarray):
        if X.dtype.names:
            return _open_named_columns({name: X[name] for name in X.dtype.names})
        return _open_array(X)
    if (pyarrow := sys.modules.get("pyarrow")) and isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.table(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect or compute it first.")
    if isinstance(frame, nw.DataFrame):
        return Frame(
            frame.columns,
            *frame.shape,
            lambda position: _from_narwhals(frame[:, position]),
            frame.rows,
        )
    return _open_array(np.asarray(X))


def as_coded(raw: RawColumn) -> Coded:
    if isinstance(raw, Coded):
        return raw
    array = raw.values if isinstance(raw, Instants) else raw
    _, firsts, codes = np.unique(array, return_index=True, return_inverse=True)
    distinct, codes = array[np.sort(firsts)], firsts.argsort().argsort()[codes]
    if isinstance(raw, Instants) and raw.has_zone:
        moments = distinct.astype("datetime64[us]").tolist()
        return Coded([moment and moment.replace(tzinfo=UTC) for moment in moments], codes)
    return Coded(list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist(), codes)


def _open_records(records: Sequence[Mapping[Any, Any]]) -> Frame:
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    for at, record in enumerate(records):
        if len(record) < len(keys):
            lacking = [key for key in keys if key not in record]
            tell(f"Row {at} of X lacks the keys {lacking}. Give None for a missing value.")
            break
    rows = [list(map(record.get, keys)) for record in records]
    names = list(map(str, keys))
    return Frame(names, len(rows), len(keys), lambda at: _encode([r[at] for r in rows]), rows.copy)


def _open_array(array: NDArray[Any]) -> Frame:
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table with rows of equal length, but its shape is {array.shape}. "
            "Reshape your data: one row is [row], and one column is X.reshape(-1, 1)."
        )
    table = _unmasked(array)
    # tolist() would turn fine datetime64 and timedelta64 values into bare integers.
    rows = table.tolist if table.dtype.kind in "biufOU" else None
    return Frame(
        None, table.shape[0], table.shape[1], lambda position: _from_numpy(table[:, position]), rows
    )


def _open_named_columns(columns: Mapping[Any, Any]) -> Frame:
    arrays = [_as_column(values) for values in columns.values()]
    for name, array in zip(columns, arrays, strict=True):
        if len(array.shape) != 1 or array.shape != arrays[0].shape:
            raise ValueError(
                f"Column {name!r} of X has shape {array.shape}, but columns must be flat and "
                "equally long. One row is [{name: value, ...}]."
            )
    return Frame(
        [str(name) for name in columns],
        len(arrays[0]) if arrays else 0,
        len(arrays),
        lambda position: _from_column(arrays[position]),
    )


def _as_column(values: Any) -> Any:
    """An array, or a series, which keeps its own type."""
    if isinstance(values, np.ndarray):
        return _unmasked(values)
    if hasattr(values, "iloc"):
        return values
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else np.array(values, dtype=object)


def _from_column(column: Any) -> RawColumn:
    if isinstance(column, nw.Series):
        return _from_narwhals(column)
    return _from_numpy(column) if isinstance(column, np.ndarray) else _from_pandas(column)


def _unmasked(array: NDArray[Any]) -> NDArray[Any]:
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ValueError("X has masked entries; mark missing values with NaN or None instead.")
    return np.asarray(array)


def _from_numpy(array: NDArray[Any]) -> RawColumn:
    if array.dtype.kind in "biufm":
        return array
    if array.dtype.kind == "M":
        return Instants(array, has_zone=False)
    return _encode(array.tolist())


def _from_pandas(series: Any) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(series.to_numpy())
    if dtype.kind == "f":
        return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))
    if getattr(dtype, "tz", None) is not None:
        return Instants(series.dt.tz_convert(None).to_numpy(), has_zone=True)
    try:
        codes, distinct = series.factorize(use_na_sentinel=False)
    except (TypeError, NotImplementedError):  # Nested values, to be refused by name later.
        return _encode(series.tolist())
    declared = dtype.name == "category" or dtype.name.startswith("dictionary")
    return Coded(np.asarray(distinct, object).tolist(), codes, declared)


def _from_narwhals(series: nw.Series[Any]) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Instants(in_utc.to_numpy(), has_zone=True)
    # NumPy has no such types, and beside a null it would round long integers to floats.
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128) or (
        dtype in (nw.Int64, nw.UInt64) and series.null_count() and (series.abs() > 2**53).any()
    ):
        return _encode(series.to_list())
    if dtype.is_numeric() or dtype in (nw.Boolean, nw.Date, nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy())
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _encode(series.to_list())
    declared = dtype != nw.String
    text = series.cast(nw.String).fill_null("")
    distinct = text.unique(maintain_order=True).to_list()
    codes = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
    return Coded(distinct, codes.to_numpy().astype(np.intp, copy=False), declared)


def _encode(values: list[Any]) -> Coded:
    try:
        code_of = {value: code for code, value in enumerate(dict.fromkeys(values))}
    except TypeError:  # Nested values, to be refused by name later.
        return Coded(values, np.arange(len(values)))
    return Coded(list(code_of), np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)))
