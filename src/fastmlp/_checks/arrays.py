"""Every check on the caller's arrays. What passes is ready for the engine, and is rarely a copy."""

import copy
import decimal
import itertools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastmlp._core.builds import build_for
from fastmlp._core.records import Array, SparseRows

DType = np.dtype[Any]

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SEARCH_CHUNK = 1 << 20


class Bounds(NamedTuple):
    """The values that a loss accepts as targets."""

    low: float
    high: float
    whole: bool
    meaning: str


def as_numbers(name: str, given: Any) -> Array:
    """A dense array of a real dtype that the engine reads."""
    array = given if type(given) is np.ndarray else _as_array(name, given)
    if array.dtype.kind in "fiub" and array.dtype.char != "g":
        return array
    if array.dtype.kind == "O":
        _refuse_other_objects(name, array)
    elif array.dtype.kind == "V" and np.can_cast(array.dtype, _FLOAT32):  # bfloat16 and its kin
        return array.astype(_FLOAT32)
    elif array.dtype.char != "g":
        holds = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}
        raise ValueError(
            f"{name} must hold real numbers, not {holds.get(array.dtype.kind, array.dtype)}"
        )
    try:
        with np.errstate(over="ignore"):  # the infinity is reported later, with its place
            return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds an integer too large for float64") from error


def _as_array(name: str, given: Any) -> Array:
    if hasattr(type(given), "__dask_graph__"):
        given = given.compute()  # `asarray` would drop its mask
    if isinstance(given, list | tuple) and any(
        hasattr(kind, "filled") for kind in set(map(type, given))
    ):
        given = np.ma.array(given)  # `asarray` would drop the rows' masks
    if isinstance(given, np.ndarray) and np.ma.is_masked(given):
        place = _place(np.argwhere(np.ma.getmaskarray(given))[0])
        raise ValueError(f"{name} has a masked entry{place}; fill it in or drop it")
    if hasattr(given, "tocsr"):
        return np.asarray(_sound_csr(name, given).toarray())
    if hasattr(type(given), "requires_grad"):  # a tensor, which may be of a type that NumPy lacks
        given = given.detach()
        given = given.float() if given.is_floating_point() and given.element_size() < 4 else given
    elif hasattr(given, "iloc") and given.ndim == 2:
        # pandas would box every cell of a frame that mixes booleans or nullable types with others.
        dtypes = set(given.dtypes)
        if len(dtypes) > 1 and all(dtype.kind in "fiub" for dtype in dtypes):
            return np.asarray(given.to_numpy(np.float64, na_value=np.nan))
    try:
        return np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error


def _refuse_other_objects(name: str, array: Array) -> None:
    real = (numbers.Real, decimal.Decimal, np.bool_)
    if all(issubclass(kind, real) for kind in set(map(type, array.flat))):
        return
    index, item = next(pair for pair in np.ndenumerate(array) if not isinstance(pair[1], real))
    raise ValueError(f"{name} must hold real numbers, but has {item!r:.60}{_place(index)}")


def _place(index: Any) -> str:
    return "".join(map("{} {}".format, (" at row", ", column"), index))


def inputs(given: Any, width: int, dtype: DType) -> Array | SparseRows:
    """X as one row or a matrix of the right width. Only if sparse is it known to be finite."""
    is_sparse = type(given) is not np.ndarray and hasattr(given, "tocsr") and given.ndim == 2
    X = _sparse_rows(given, dtype) if is_sparse else as_numbers("X", given)
    if 1 <= len(X.shape) <= 2 and X.shape[-1] == width:
        return X
    if X.shape == (0,):  # an empty list
        return np.empty((0, width), dtype)
    hint = "; for many rows of one feature, use X.reshape(-1, 1)" if width == 1 else ""
    raise ValueError(
        f"X has shape {X.shape}, but the network takes {width} features: (rows, {width}){hint}"
    )


def finite_rows(given: Any, width: int, dtype: DType, threads: int | None) -> Array | SparseRows:
    """X as a finite matrix of the right width."""
    X = inputs(given, width, dtype)
    if isinstance(X, SparseRows):
        return X
    return finite("X", X if X.ndim == 2 else X[None], dtype, threads)


def refuse_nonfinite(X: Any, dtype: DType) -> NoReturn:
    """Say where the engine met a value that is not finite."""
    _refuse_first_bad_value("X", np.atleast_2d(X), dtype, None, _place)


def natural_dtype(*arrays: Array) -> DType:
    """float32 for arrays of that or float16, and otherwise float64."""
    for array in arrays:
        if array.dtype.char not in "ef":
            return _FLOAT64
    return _FLOAT32


def finite(
    name: str, array: Array, dtype: DType, threads: int | None, bounds: Bounds | None = None
) -> Array:
    """Return a vector or matrix if all of it is finite as `dtype`, and within any bounds."""
    if bounds is None:
        if array.dtype.kind != "f" or build_for(dtype).all_within(array, threads):
            return array
    elif build_for(dtype).all_within(array, threads, bounds.low, bounds.high, bounds.whole):
        return array
    _refuse_first_bad_value(name, array, dtype, bounds, _place)


def _refuse_first_bad_value(
    name: str, array: Array, dtype: DType, bounds: Bounds | None, place: Callable[[Any], str]
) -> NoReturn:
    height = max(1, _SEARCH_CHUNK // array[0].size)
    for top in range(0, len(array), height):
        with np.errstate(all="ignore"):
            values = array[top : top + height].astype(dtype)
        bad = ~np.isfinite(values)
        if bounds:
            bad |= (values < bounds.low) | (values > bounds.high)
            bad |= bounds.whole & (values != np.floor(values))
        if bad.any():
            index = np.argwhere(bad)[0]
            fits_dtype = np.isfinite(values[tuple(index)])
            index[0] += top
            value = array[tuple(index)]
            if not np.isfinite(value):
                what = "NaN" if np.isnan(value) else "infinity"
                raise ValueError(f"{name} contains {what}{place(index)}")
            why = (
                f"expected {bounds.meaning}" if bounds and fits_dtype else f"too large for {dtype}"
            )
            raise ValueError(f"{name} contains {value}{place(index)}: {why}")
    raise RuntimeError(f"{name} changed while it was being read")


def _sound_csr(name: str, given: Any) -> Any:
    """A CSR view or copy, checked before SciPy's compiled code, which trusts indices, sees it."""
    from scipy import sparse

    try:
        if given.format == "coo":
            given = sparse.coo_array((given.data, given.coords), shape=given.shape)
        elif given.format == "lil":
            if list(map(len, given.rows)) != list(map(len, given.data)):
                raise ValueError("its rows and data differ in length")
        elif hasattr(given, "indptr"):
            given = copy.copy(given)  # the check tidies the object that it is called on
            given.check_format(full_check=True)
            if (np.diff(given.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
        rows = given.tocsr()
        # Made afresh, since SciPy remembers whether indices are sorted and that may be out of date.
        rows = sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=rows.shape)
        if given.format != "csr":
            rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a broken sparse matrix: {error}") from error
    return rows


def _sparse_rows(given: Any, dtype: DType) -> SparseRows:
    rows = _sound_csr("X", given)
    if not rows.has_canonical_format:  # repeated entries add up as their own dtype does
        rows = rows.copy()
        rows.sum_duplicates()
    values = as_numbers("X", rows.data)

    def place(entry: Any) -> str:
        return _place((np.searchsorted(rows.indptr, entry[0], "right") - 1, rows.indices[entry[0]]))

    if not build_for(dtype).all_within(values, 1):
        _refuse_first_bad_value("X", values, dtype, None, place)
    indices = np.require(rows.indices, requirements=["C", "A"])
    row_starts = np.require(rows.indptr, indices.dtype, ["C", "A"])
    return SparseRows(rows.shape, np.require(values, dtype, ["C", "A"]), indices, row_starts)


def still_sound(X: Array | SparseRows) -> None:
    """Check again the indices that the engine trusts, after other code has had them to itself."""
    if isinstance(X, SparseRows):
        from scipy import sparse

        rows = sparse.csr_array(X.shape)
        rows.data, rows.indices, rows.indptr = X[1:]
        if not _sound_csr("X", rows).has_sorted_indices:
            raise ValueError("X is a broken sparse matrix: its indices are no longer sorted")


def targets(name: str, given: Any, rows: int, widths: tuple[int, ...]) -> Array:
    """A matrix with one of some widths; its values are the loss's to check."""
    y = as_numbers(name, given)
    shape = y.shape
    if y.ndim < 2:
        y = y.reshape((1, -1) if rows == 1 else (-1, 1))
    if y.ndim > 2 or y.shape[1] not in widths:
        expected = " or ".join(
            f"({rows}, {width})" if width > 1 else f"({rows},)" for width in widths
        )
        raise ValueError(f"{name} has shape {shape}, but should have {expected}")
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(y)}")
    return y


def probabilities(y: Array) -> Array:
    sums = y.sum(axis=1, dtype=np.float64)
    wrong = np.abs(sums - 1) > 0.01  # leaves room for probabilities that were rounded
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(f"rows of y are probabilities, but row {row} sums to {sums[row]:g}, not 1")
    return y


_WEIGHTS = Bounds(0, np.inf, False, "a weight of 0 or more")


def row_weights(name: str, given: Any, rows: int, dtype: DType) -> Array:
    weights = finite(name, targets(name, given, rows, (1,)), dtype, 1, _WEIGHTS)
    return np.require(weights[:, 0], np.float64, ["C", "A"])


def shaped(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    array = as_numbers(name, given)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but should have {shape}")
    return array


def parameters(name: str, given: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    return finite(name, shaped(name, given, shape), dtype, 1)


def jacobians(given: Any, shape: tuple[int, int, int], dtype: DType) -> Array:
    """Derivatives of this shape, in which NaN marks those that are not known.

    The axis of a single output, or of a single row, may be left out.
    """
    array, (rows, outputs, width) = as_numbers("jacobians", given), shape
    forms = [shape, *[(rows, width)] * (outputs == 1), *[(outputs, width)] * (rows == 1)]
    if array.shape not in [*forms, *[(rows * width,)] * (outputs == 1 and 1 in (rows, width))]:
        raise ValueError(
            f"jacobians has shape {array.shape}, but should have {shape}: rows, outputs, inputs"
        )
    array = array.reshape(shape)
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        with np.errstate(over="ignore"):
            array = array.astype(dtype, order="C")
    if not build_for(dtype).all_within(array.ravel(), 1) and (infinite := np.isinf(array)).any():
        row, output, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"jacobians contains infinity, or a value too large for {dtype}, at row {row}, output "
            f"{output}, column {column}; mark a derivative that is not known with NaN"
        )
    return array


def check_out(out: Any, shape: tuple[int, ...], dtype: DType, X: Array | SparseRows) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype}, not {out.shape} and {out.dtype}"
        )
    if not out.flags.carray:
        raise ValueError("out must be writable, aligned and C-contiguous")
    if any(np.may_share_memory(out, part) for part in (X[1:] if isinstance(X, tuple) else [X])):
        raise ValueError("out overlaps X")


def sizes_of(weights: list[Array]) -> list[int]:
    """The layer sizes of a chain of weight matrices."""
    if not weights or any(matrix.ndim != 2 for matrix in weights):
        raise ValueError("weights must be a list of matrices, each of shape (inputs, outputs)")
    for index, (before, after) in enumerate(itertools.pairwise(weights)):
        if before.shape[1] != len(after):
            raise ValueError(
                f"weights[{index}] has {before.shape[1]} outputs, but weights[{index + 1}] has "
                f"{len(after)} inputs; each has shape (inputs, outputs)"
            )
    return [len(weights[0]), *(matrix.shape[1] for matrix in weights)]
