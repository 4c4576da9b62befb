"""The processor's peak, and the latency between its cores. Both need a C compiler."""

import ctypes
import functools
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastmlp._core import builds

APART = 70e-9
"""A latency above this means that two cores share no cache."""

_SOURCE = """
#include <stdatomic.h>
typedef float vec __attribute__((vector_size(BYTES)));

/* Twelve independent chains of multiply-adds, which stay in registers. */
double spin(long rounds, float factor) {
    vec sums[12], total = {0};
    for (int i = 0; i < 12; i++) sums[i] = total + (float)i;
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < 12; i++) total += sums[i];
    return total[0] + total[BYTES / 4 - 1] ? 2.0 * rounds * 12 * BYTES / 4 : 0;
}

/* Two threads take turns to count. */
void rally(atomic_long *count, long first, long stop) {
    for (long mine = first; mine < stop; mine += 2) {
        while (atomic_load_explicit(count, memory_order_acquire) != mine) {}
        atomic_store_explicit(count, mine + 1, memory_order_release);
    }
}
"""
_FLAGS = {
    "baseline": ["-DBYTES=16"],
    "avx2": ["-DBYTES=32", "-march=x86-64-v3"],
    "avx512": ["-DBYTES=64", "-march=x86-64-v4", "-mprefer-vector-width=512"],
}
_PASSES = 4000


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.so")
        flags = ["-O3", "-ffp-contract=fast", "-shared", "-fPIC", *_FLAGS[builds.instruction_set]]
        subprocess.run(["cc", *flags, "-xc", "-", "-o", path], input=_SOURCE.encode(), check=True)
        library = ctypes.CDLL(str(path))
    library.spin.argtypes, library.spin.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_double
    library.rally.argtypes = [ctypes.POINTER(ctypes.c_long), ctypes.c_long, ctypes.c_long]
    return library


def measure_peak(threads: int) -> float:
    """The best float32 GFLOP/s that so many threads reach."""
    spin = _library().spin

    def rate(_: int) -> float:
        start = time.perf_counter()
        return float(spin(2_000_000, 0.5)) / (time.perf_counter() - start) / 1e9

    with ThreadPoolExecutor(threads) as pool:
        return max(sum(pool.map(rate, range(threads))) for _ in range(60))


def measure_latency() -> float:
    """Seconds for a cache line to pass between the first and the last core; 0 if unknown."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) < 2:
        return 0.0
    rally, count = _library().rally, ctypes.c_long(0)

    def play(side: int) -> float:
        os.sched_setaffinity(0, {cores[-side]})
        rally(count, side, 4)  # until both have arrived
        start = time.perf_counter()
        rally(count, 4 + side, 4 + _PASSES)
        return (time.perf_counter() - start) / _PASSES

    with ThreadPoolExecutor(2) as pool:
        return min(pool.map(play, range(2)))
