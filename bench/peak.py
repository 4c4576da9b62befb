"""The processor's limit, for the share of it that a workload reaches."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastmlp import _engine


def measure_peak(dtype: str, threads: int) -> float:
    """The best GFLOP/s that so many threads reach on multiply-adds between registers."""
    spin = _engine.build_for(np.dtype(dtype)).spin_multipliers

    def rate(_: int) -> float:
        start = time.perf_counter()
        return float(spin(2_000_000)) / (time.perf_counter() - start) / 1e9

    with ThreadPoolExecutor(threads) as pool:
        return max(sum(pool.map(rate, range(threads))) for _ in range(60))
