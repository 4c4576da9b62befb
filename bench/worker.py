"""A process that hosts one library, and is frozen whenever it is not that library's turn.

Freezing keeps one library's spinning idle threads out of another's timings. Nothing here may
import NumPy: a library counts its cores when it loads, and the worker has to choose them first.
"""

import contextlib
import importlib
import math
import os
import signal
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

SHORTEST_SAMPLE = 1e-3  # seconds; quicker calls are timed in loops of about this length
IDLE_WINDOW = 0.01  # seconds; a running thread's time is counted at least this often
THREAD_LIMITS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]


class Trial(NamedTuple):
    """A call to time, already warmed up, and an array that shows it does the right work."""

    call: Callable[[], object]
    answer: Any


class _Host:
    """The requests that a worker serves."""

    def __init__(self) -> None:
        self._timers: dict[str, timeit.Timer] = {}
        self._loops: dict[str, int] = {}

    def prepare(self, key: str, task: str, arguments: tuple[Any, ...]) -> Any:
        """Build a trial and return its answer."""
        module, function = f"bench.contenders.{task}".rsplit(".", 1)
        trial = getattr(importlib.import_module(module), function)(*arguments)
        self._timers[key], self._loops[key] = timeit.Timer(trial.call), 1
        return trial.answer

    def sample(self, key: str, duration: float) -> list[float]:
        """Time a trial for about ``duration`` seconds and return the seconds per call."""
        if len(self._timers) > 1:
            _wait_until_idle()
        samples: list[float] = []
        end = time.perf_counter() + duration
        while len(samples) < 2 or time.perf_counter() < end:  # the first finds the caches cold
            samples.append(self._timers[key].timeit(self._loops[key]) / self._loops[key])
            self._loops[key] = math.ceil(SHORTEST_SAMPLE / samples[-1])
        return samples

    def clear(self) -> None:
        self._timers.clear()
        self._loops.clear()


def _wait_until_idle() -> None:
    """Let another trial's threads stop spinning: ONNX Runtime has a pool for each model."""
    used = -math.inf
    while (now := time.process_time()) - used > IDLE_WINDOW / 4:
        used = now
        time.sleep(IDLE_WINDOW)


def _serve(connection: Connection, one_core: bool) -> None:
    if one_core:
        os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    host = _Host()
    with contextlib.suppress(EOFError, ConnectionError):  # the harness has hung up
        while True:
            request, arguments = connection.recv()
            connection.send(getattr(host, request)(*arguments))


class Worker:
    """The harness's handle on a worker process."""

    def __init__(self, one_core: bool) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # A group of its own lets signals reach the worker's children too, and makes the
            # system hang up on a frozen worker if the harness is killed.
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno()), str(int(one_core))],
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def start(self, request: str, *arguments: Any) -> None:
        """Wake the worker and set it going on a request."""
        os.killpg(self._process.pid, signal.SIGCONT)
        self._connection.send((request, arguments))

    def finish(self) -> Any:
        """Wait for the reply, then freeze the worker."""
        try:
            reply = self._connection.recv()
        except EOFError:
            raise SystemExit("A contender failed; its traceback is above.") from None
        os.killpg(self._process.pid, signal.SIGSTOP)
        return reply

    def ask(self, request: str, *arguments: Any) -> Any:
        self.start(request, *arguments)
        return self.finish()

    def close(self) -> None:
        """Hang up, which ends an idle worker, and kill one that stays busy."""
        self._connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGCONT)
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), one_core=sys.argv[2] == "1")
