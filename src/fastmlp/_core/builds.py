"""Pick the build of the engine that suits the processor, and say what was picked."""

import functools
import importlib
import os
import sys
from typing import Any

import numpy as np

from fastmlp._core.platform import blas_library, machine
from fastmlp._core.platform.cpu import instruction_sets

_VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}
# By the names that OpenBLAS and BLIS give their x86 kernels. Any other is taken to be like ours.
_KERNEL_VECTOR_BYTES = {
    **dict.fromkeys(["prescott", "katmai", "core2", "nehalem", "sandybridge", "generic"], 16),
    **dict.fromkeys(["haswell", "zen", "zen2", "zen3"], 32),
    **dict.fromkeys(["skylakex", "cooperlake", "sapphirerapids", "skx", "zen4", "zen5"], 64),
}


def _choose_instruction_set() -> str:
    usable = instruction_sets()
    wanted = os.environ.get("FASTMLP_ISA") or usable[-1]
    if wanted not in usable:
        raise ImportError(f"FASTMLP_ISA is {wanted!r}, but this processor runs only {usable}")
    return wanted


instruction_set = _choose_instruction_set()


@functools.cache
def build_for(dtype: np.dtype[Any]) -> Any:
    """The compiled module for float32 or float64; `engine.pyi` describes it."""
    return importlib.import_module(f"fastmlp._core.engine_{instruction_set}_{dtype.name}")


@functools.cache
def blas_speed(dtype: np.dtype[Any]) -> str:
    """Whether the BLAS is "slower" than our loops on a large product, "level" or "faster"."""
    library = blas_library.controller()
    if library is None:  # Apple's Accelerate, or else the unoptimised reference BLAS
        return "faster" if sys.platform == "darwin" else "slower"
    ours = _VECTOR_BYTES[instruction_set]
    theirs = _KERNEL_VECTOR_BYTES.get(blas_library.kernels().lower(), ours)
    if theirs != ours:
        return "faster" if theirs > ours else "slower"
    # OpenBLAS's float64 kernel for AVX-512 takes a fifth longer at every size.
    lags = ours == 64 and dtype == np.float64 and library.internal_api == "openblas"
    return "slower" if lags else "level"


def config() -> dict[str, Any]:
    machine.usable_cores.cache_clear()
    library = blas_library.controller()
    on_blas = [name for name in ("float32", "float64") if blas_speed(np.dtype(name)) != "slower"]
    return {
        "isa": instruction_set,
        "blas": f"{library.internal_api} {library.version}" if library else "unknown",
        "blas_kernel": blas_library.kernels(),
        "products": f"BLAS in {' and '.join(on_blas)}" if on_blas else "loops, as BLAS is slower",
        "threads": machine.default_threads(),
    }


def show_config() -> None:
    """Print the instruction set, the BLAS and its kernel, and the default number of threads.

    Examples:
        >>> fm.show_config()
        instruction set: ...
        BLAS:            ...
        large products:  ...
        threads:         ...
    """
    settings = config()
    print(f"instruction set: {settings['isa']} (available: {', '.join(instruction_sets())})")
    print(f"BLAS:            {settings['blas']}, kernel {settings['blas_kernel']}")
    print(f"large products:  {settings['products']}")
    print(f"threads:         {settings['threads']}")
