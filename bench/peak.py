"""The processor's limit, for the share of it that a workload reaches. It needs a C compiler."""

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastmlp._core import builds

# Twelve independent chains of multiply-adds, which stay in registers.
_SOURCE = """
typedef float vec __attribute__((vector_size(BYTES)));
double spin(long rounds, float factor) {
    vec sums[12], total = {0};
    for (int i = 0; i < 12; i++) sums[i] = total + (float)i;
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < 12; i++) total += sums[i];
    return total[0] + total[BYTES / 4 - 1] ? 2.0 * rounds * 12 * BYTES / 4 : 0;
}
"""
_FLAGS = {
    "baseline": ["-DBYTES=16"],
    "avx2": ["-DBYTES=32", "-march=x86-64-v3"],
    "avx512": ["-DBYTES=64", "-march=x86-64-v4", "-mprefer-vector-width=512"],
}


@functools.cache
def _compiled() -> Callable[[int, float], float]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = ["-O3", "-ffp-contract=fast", "-shared", "-fPIC", *_FLAGS[builds.instruction_set]]
        subprocess.run(
            ["cc", *flags, "-xc", "-", "-o", library], input=_SOURCE.encode(), check=True
        )
        spin = ctypes.CDLL(str(library)).spin
    spin.argtypes, spin.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_double
    return spin


def measure_peak(threads: int) -> float:
    """The best float32 GFLOP/s that so many threads reach."""
    spin = _compiled()

    def rate(_: int) -> float:
        start = time.perf_counter()
        return spin(2_000_000, 0.5) / (time.perf_counter() - start) / 1e9

    with ThreadPoolExecutor(threads) as pool:
        return max(sum(pool.map(rate, range(threads))) for _ in range(60))
