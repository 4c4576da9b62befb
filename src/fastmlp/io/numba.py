"""Call the engine's function of one row from code that Numba compiles."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from fastmlp._checks.extras import require
from fastmlp._core.records import Array

if TYPE_CHECKING:
    from fastmlp._core.engine import RowFunction

numba = require("numba", "numba")
ir = require("llvmlite.ir", "numba")
cgutils = require("numba.core.cgutils", "numba")
intrinsic = require("numba.extending", "numba").intrinsic

# Half of the smallest stack that threads commonly get.
_MOST_STACK_BYTES = 256 << 10
_CACHE_LINE = 64

# Numba links a function's code into its callers' and never unloads any, so a snapshot whose
# address has been compiled has to stay for good.
_compiled_in: set[object] = set()


class Snapshot(Protocol):
    dtype: np.dtype[Any]
    n_inputs: int
    n_outputs: int
    row: "RowFunction"


def to_numba(snapshot: Snapshot) -> Callable[[Array, Array], None]:
    """A function of `(x, out)`, which is compiled for each kind of vector that it meets."""
    p, q, dtype = snapshot.n_inputs, snapshot.n_outputs, snapshot.dtype
    if (needed := (p + snapshot.row.scratch_size) * dtype.itemsize) > _MOST_STACK_BYTES:
        raise ValueError(
            f"one row of this model needs {needed >> 10:,} KiB of stack, and to_numba allows "
            f"{_MOST_STACK_BYTES >> 10}; call predict for layers this wide"
        )
    wrong_size = f"x must have length {p}, and out length {q}"
    not_finite = f"x is NaN, infinite or too large for {dtype} in column"
    room_for_inputs, run = _room_for_inputs(snapshot), _run(snapshot)

    def predict(x: Array, out: Array) -> None:
        inputs = room_for_inputs(x, out)
        if len(x) != p or len(out) != q:
            _spoil(out)
            raise ValueError(wrong_size)
        for j in range(p):
            inputs[j] = x[j]
            if not abs(inputs[j]) < np.inf:
                _spoil(out)
                raise ValueError(not_finite, j)
        outputs = run(inputs)
        for j in range(q):
            out[j] = outputs[j]

    # Inlined, it spares its caller from counting references to each row. `fastmath` is said
    # outright, or it would take on its caller's and lose the check for NaN.
    compiled = numba.njit(predict, nogil=True, forceinline=True, fastmath=False)
    return cast("Callable[[Array, Array], None]", compiled)


@numba.njit(forceinline=True, fastmath=False)  # type: ignore[untyped-decorator]
def _spoil(out: Array) -> None:
    """Under `prange` Numba may drop an exception, and stale values must not pass for results."""
    for j in range(len(out)):
        out[j] = np.nan


def _room_for_inputs(snapshot: Snapshot) -> Any:
    """An intrinsic that checks the types of `(x, out)`, and gives a padded row on the stack."""

    def generate(context: Any, builder: Any, signature: Any, _: Any) -> Any:
        real = context.get_data_type(signature.return_type.dtype)
        size = _input_vectors(snapshot) * snapshot.row.lanes
        inputs = _on_stack(builder, real, size)
        for j in range(snapshot.n_inputs, size):
            builder.store(real(0), cgutils.gep(builder, inputs, j))
        return inputs

    def room_for_inputs(_: Any, x: Any, out: Any) -> Any:
        types = numba.types
        if not _is_vector(x, (types.Float, types.Integer, types.Boolean)):
            raise numba.TypingError(f"x must be one row, as a 1-D array of real numbers, not {x}")
        if not (_is_vector(out, (types.Float,)) and out.mutable):
            raise numba.TypingError(f"out must be a writable 1-D array of floats, not {out}")
        return types.CPointer(numba.from_dtype(snapshot.dtype))(x, out), generate

    return intrinsic(room_for_inputs)


def _run(snapshot: Snapshot) -> Any:
    """An intrinsic that calls the engine on such a row, and points to the outputs."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (inputs,), row = arguments, _keep(snapshot).row
        real = context.get_data_type(numba.from_dtype(snapshot.dtype))
        scratch = _on_stack(builder, real, row.scratch_size)
        # In whole vectors: to load one from narrower stores, the engine would have to wait for all
        # the work before them.
        vectors = ir.VectorType(real, row.lanes).as_pointer()
        source, target = builder.bitcast(inputs, vectors), builder.bitcast(scratch, vectors)
        with cgutils.for_range(builder, cgutils.intp_t(_input_vectors(snapshot))) as loop:
            vector = builder.load(builder.gep(source, [loop.index]))
            builder.store(vector, builder.gep(target, [loop.index]))

        # Marked as this process's own, so that `cache=True` never writes them to disk.
        function = context.add_dynamic_addr(builder, row.function, "fastmlp's function")
        job = context.add_dynamic_addr(builder, row.job, "fastmlp's snapshot")
        kind = ir.FunctionType(ir.VoidType(), [job.type, scratch.type])
        builder.call(builder.bitcast(function, kind.as_pointer()), [job, scratch])
        return cgutils.gep(builder, scratch, row.result)

    def run(_: Any, inputs: Any) -> Any:
        return inputs(inputs), generate

    return intrinsic(run)


def _is_vector(given: Any, elements: tuple[type, ...]) -> bool:
    is_array = isinstance(given, numba.types.Array)
    return is_array and given.ndim == 1 and isinstance(given.dtype, elements)


def _input_vectors(snapshot: Snapshot) -> int:
    return math.ceil(snapshot.n_inputs / snapshot.row.lanes)


def _on_stack(builder: Any, real: Any, size: int) -> Any:
    block = cgutils.alloca_once(builder, real, size)
    block.align = _CACHE_LINE
    return block


def _keep(snapshot: Snapshot) -> Snapshot:
    _compiled_in.add(snapshot)
    return snapshot
