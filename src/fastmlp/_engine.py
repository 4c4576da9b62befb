"""Pick the build of the engine that suits the processor, and say what was picked."""

import functools
import importlib
import os
from typing import Any

import numpy as np

from fastmlp import _machine
from fastmlp._core.cpu import instruction_sets

# OpenBLAS kernels that multiply small tiles in place. Its others repack both operands every call.
_UNPACKED_KERNELS = frozenset({"SkylakeX", "Cooperlake", "SapphireRapids"})


def _choose_instruction_set() -> str:
    usable = instruction_sets()
    wanted = os.environ.get("FASTMLP_ISA") or usable[-1]
    if wanted not in usable:
        raise ImportError(f"FASTMLP_ISA is {wanted!r}, but this processor runs only {usable}")
    return wanted


instruction_set = _choose_instruction_set()


@functools.cache
def build_for(dtype: np.dtype[Any]) -> Any:
    """The compiled module for float32 or float64; `_core/engine.pyi` describes it."""
    return importlib.import_module(f"fastmlp._core.engine_{instruction_set}_{dtype.name}")


@functools.cache
def blas_is_fast() -> bool:
    """Whether BLAS beats the register-tile loop on tiles; see `blas_band` in _core/gemm.pxd.

    The loop's only advantage is that it does not repack, which a BLAS with wider vectors than the
    baseline build's more than makes up for.
    """
    return instruction_set == "baseline" or _machine.blas_kernel() in _UNPACKED_KERNELS


def config() -> dict[str, Any]:
    _machine.usable_cores.cache_clear()
    blas = _machine.blas()
    return {
        "isa": instruction_set,
        "blas": f"{blas.internal_api} {blas.version}" if blas else "unknown",
        "blas_kernel": _machine.blas_kernel(),
        "products": "BLAS tiles" if blas_is_fast() else "register-tile loop",
        "threads": _machine.default_threads(),
    }


def show_config() -> None:
    """Print the instruction set, the BLAS and its kernel, and the default number of threads."""
    settings = config()
    print(f"instruction set: {settings['isa']} (available: {', '.join(instruction_sets())})")
    print(f"BLAS:            {settings['blas']}, kernel {settings['blas_kernel']}")
    print(f"large products:  {settings['products']}")
    print(f"threads:         {settings['threads']}")
