"""The cores and the memory that this process may use."""

import functools
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from fastmlp._core.platform.blas_threads import thread_limit

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_threads() -> int:
    """The usable cores, or fewer if threadpoolctl or OMP_NUM_THREADS holds the BLAS to fewer."""
    cores = usable_cores(int(time.monotonic()))
    return min(cores, thread_limit() or cores)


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
def cgroup_quotas(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> list[int]:
    """The CPU quotas, in cores, of this process's cgroups."""
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    found = _cgroup_limits("cpu", files, membership, root)
    return [math.ceil(quota / period) for quota, period in found]


@functools.cache
def usable_memory(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> int:
    """In bytes: the machine's, or a container's limit."""
    if sys.platform == "win32":  # which does not overcommit, so the allocation itself refuses
        return sys.maxsize
    found = _cgroup_limits("memory", ("memory.max", "memory.limit_in_bytes"), membership, root)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for (limit,) in found)])


def _cgroup_limits(
    controller: str, files: tuple[str, ...], membership: Path, root: Path
) -> Iterator[list[int]]:
    """The numbers in some files of each cgroup and its parents, version 1 or 2, if they are set."""
    for line in _text(membership).splitlines():
        _, listed, name = line.split(":", 2)
        controllers = listed.split(",")
        if listed and controller not in controllers:
            continue
        # Version 1 mounts "cpuacct,cpu" under that name, as "cpu,cpuacct" or as "cpu".
        mounts = {listed, ",".join(sorted(controllers)), listed and controller}
        group = Path(name.lstrip("/"))
        for folder in (root / mount / part for mount in mounts for part in (group, *group.parents)):
            words = " ".join(_text(folder / file) for file in files).split()
            if words and all(map(str.isdecimal, words)):
                yield list(map(int, words))


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


if sys.platform != "win32":
    os.register_at_fork(after_in_child=usable_cores.cache_clear)
