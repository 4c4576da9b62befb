"""The BLAS that `scipy.linalg.cython_blas` links to. A process may have loaded several others."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any, NamedTuple

import threadpoolctl

# The functions that get and set each library's thread count.
_THREAD_FUNCTIONS = {
    "openblas": ("openblas_get_num_threads", "openblas_set_num_threads"),
    "mkl": ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    "blis": ("bli_thread_get_num_threads", "bli_thread_set_num_threads"),
    "flexiblas": ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
}
_OPENMP_FUNCTIONS = ("omp_get_max_threads", "omp_set_num_threads")


class ThreadControls(NamedTuple):
    """The addresses of two C functions, and whether they concern the calling thread alone."""

    getter: int
    setter: int
    per_thread: bool


def _address(library: ctypes.CDLL, *names: str) -> int | None:
    functions = (getattr(library, name) for name in names if hasattr(library, name))
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in functions), None)


@functools.cache
def controller() -> Any:
    """threadpoolctl's description of the library; None for one it does not know, as Accelerate."""
    from scipy.linalg import cython_blas

    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    if sys.platform == "win32":  # where a look-up does not reach a module's dependencies
        return max(loaded, key=lambda lib: "scipy" in Path(lib.filepath).parent.name, default=None)
    module = ctypes.CDLL(cython_blas.__file__)
    for library in loaded:
        names = library.check_symbols
        if _address(module, *names) == _address(library.dynlib, *names):
            return library
    return None


def kernels() -> str:
    """The processor family whose kernels the library runs, where it says."""
    return getattr(controller(), "architecture", None) or "unknown"


def thread_controls() -> ThreadControls | None:
    """None for a library that is serial or unknown."""
    library = controller()
    layer = getattr(library, "threading_layer", None)
    if library is None or layer in ("disabled", "sequential"):
        return None
    per_thread = library.internal_api == "openblas" and layer == "openmp"
    names = _OPENMP_FUNCTIONS if per_thread else _THREAD_FUNCTIONS.get(library.internal_api, ())
    found = [
        _address(library.dynlib, name, f"scipy_{name}", f"{name}64_", f"scipy_{name}64_")
        for name in names
    ]
    match found:
        case [int(getter), int(setter)]:
            return ThreadControls(getter, setter, per_thread)
    return None
