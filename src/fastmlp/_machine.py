"""What this process may use: its cores, its memory and its BLAS."""

import functools
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import threadpoolctl


@functools.cache
def blas() -> Any:
    """threadpoolctl's handle on the BLAS behind SciPy, or None if it has none (Accelerate)."""
    import scipy.linalg.cython_blas  # noqa: F401  # threadpoolctl sees loaded libraries only

    found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    # NumPy's wheels bring a BLAS of their own.
    return min(found, key=lambda lib: "numpy" in Path(lib.filepath).parent.name, default=None)


def blas_kernel() -> str:
    """The processor family whose kernels the BLAS runs, where it says."""
    return getattr(blas(), "architecture", None) or "unknown"


def default_threads() -> int:
    """The usable cores, or fewer if threadpoolctl or OMP_NUM_THREADS holds the BLAS to fewer."""
    library, cores = blas(), usable_cores(int(time.monotonic()))
    return min(cores, library.get_num_threads()) if library else cores


@functools.lru_cache(maxsize=1)
def usable_cores(second: int) -> int:
    """The cores allowed by the affinity mask, the cgroup's quota and OMP_NUM_THREADS.

    They can change but are slow to find, so the answer is kept for the clock's present `second`.
    """
    limits = [os.cpu_count() or 1]
    if sys.platform == "linux":
        limits += [len(os.sched_getaffinity(0)), *cgroup_quotas()]
    # The variable may list one count per level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


@functools.cache
def cgroup_quotas(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """The CPU quotas, in cores, of this process's cgroups and their parents, version 1 or 2."""
    quotas = []
    for line in _text(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (root / controllers / part for part in (group, *group.parents)):
            files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            match " ".join(_text(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal():
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def physical_memory() -> int:
    """In bytes. Windows does not overcommit, so there the allocation itself refuses."""
    if sys.platform == "win32":
        return sys.maxsize
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=usable_cores.cache_clear)
