"""Large products on BLAS: their results, their bits, and the library's threads."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl

import fastmlp as fm
from fastmlp._core import builds
from fastmlp._core.platform import blas_library, machine
from support import assert_matches_reference, examples, network, run_python

has_threads = pytest.mark.skipif(not blas_library.thread_controls(), reason="the BLAS has none")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or forks")


@pytest.fixture
def speed(monkeypatch):
    def assume(name):
        monkeypatch.setattr(builds, "blas_speed", lambda _: name)

    assume("level")
    return assume


@pytest.fixture
def blas_threads():
    """Gives the count, which starts at 2."""
    with threadpoolctl.threadpool_limits(2):
        yield blas_library.controller().get_num_threads


@pytest.mark.parametrize(("sizes", "rows"), [([1030, 520, 300, 3], 2101), ([260, 257, 2], 17_000)])
def test_large_products_match_the_reference(sizes, rows, dtype, isa, speed):
    net = network(sizes, dtype=dtype)
    assert_matches_reference(net, *examples(net, rows))


@pytest.mark.parametrize(("name", "rows"), [("level", 2100), ("faster", 70), ("faster", 333)])
def test_same_bits_at_any_thread_count(name, rows, speed):
    speed(name)
    results = []
    for threads in (1, 2, 3, 7):
        net = network([1030, 520, 300, 3], ["tanh", "relu"], dtype="float32")
        X, y = examples(net, rows + 9)
        net.fit(X, y, epochs=1, batch_size=rows, dropout=0.1, threads=threads)
        results.append([net.get_parameters(), net(X, threads=threads)])
    np.testing.assert_equal(results[1:], results[:1] * 3)


@pytest.mark.parametrize(
    ("rows", "zeros", "on_blas"), [(2048, 0, True), (100, 0, False), (2048, 0.6, False)]
)
def test_blas_gets_the_products_that_are_large_and_dense(rows, zeros, on_blas, isa, speed, rng):
    """It shows in the rounding, as BLAS adds the terms in another order."""
    X, W = (rng.normal(size=shape).astype("f4") for shape in [(rows, 1000), (1000, 256)])
    X[rng.random(X.shape) < zeros] = 0
    chosen = fm.kernels.dense_forward(X, W, W[0])
    speed("slower")
    assert np.array_equal(chosen, fm.kernels.dense_forward(X, W, W[0])) != on_blas


@pytest.mark.parametrize(
    ("isa", "api", "kernels", "expected"),
    [
        ("avx2", "openblas", "Haswell", ["level", "level"]),
        ("avx2", "openblas", "SkylakeX", ["faster", "faster"]),
        ("avx512", "openblas", "Haswell", ["slower", "slower"]),
        ("avx512", "openblas", "SkylakeX", ["level", "slower"]),
        ("avx512", "mkl", None, ["level", "level"]),
        ("baseline", "openblas", "neoversev2", ["level", "level"]),
    ],
)
def test_each_library_is_rated_against_the_loops(isa, api, kernels, expected, monkeypatch):
    library = SimpleNamespace(internal_api=api, architecture=kernels)
    monkeypatch.setattr(blas_library, "controller", lambda: library)
    monkeypatch.setattr(builds, "instruction_set", isa)
    assert [builds.blas_speed.__wrapped__(np.dtype(name)) for name in "fd"] == expected


@has_threads
@linux_only
def test_the_librarys_threads_never_run_inside_ours():
    code = """
        import os, time, numpy as np, threadpoolctl, fastmlp as fm
        from fastmlp._core import builds
        builds.blas_speed = lambda _: "faster"
        net, X = fm.MLP([500, 500, 500, 1], "tanh"), np.ones((4096, 500), "f4")
        threadpoolctl.threadpool_limits(2)
        theirs = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        def ticks():
            stats = [open(f"/proc/self/task/{task}/stat").read() for task in theirs]
            return sum(int(stat.rpartition(")")[2].split()[11]) for stat in stats)
        before = None
        while before != (before := ticks()):  # they spin for a while after starting
            time.sleep(0.5)
        net.fit(X, X[:, 0], epochs=2, batch_size=1024, optimizer=fm.SOAP(refresh=2)), net(X)
        print(len(theirs) > 0, ticks() - before)
    """
    assert run_python(code).split() == ["True", "0"]


@has_threads
@pytest.mark.parametrize("optimizer", [fm.LBFGS(), fm.BFGS()], ids=repr)
def test_fits_that_overlap_restore_the_count(optimizer, blas_threads):
    default, seen = machine.default_threads(), []
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def fit(entered, awaited):
        def meet(*_):
            entered.set()
            awaited.wait()
            seen.append((blas_threads(), machine.default_threads()))

        net = network([3, 1])
        net.fit(*examples(net, 9), epochs=1, optimizer=optimizer, callbacks=meet)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, first_in, second_in)
        first_in.wait()
        pool.submit(fit, second_in, first_out)
        first.result()
        first_out.set()
    assert seen == [(1, default)] * 2
    assert blas_threads() == 2


@has_threads
@linux_only
def test_a_child_forked_during_a_fit_has_the_count_back():
    code = """
        import os, threading, threadpoolctl, fastmlp as fm
        from fastmlp._core.platform.blas_library import controller
        net, entered, done = fm.MLP([1, 1]), threading.Event(), threading.Event()
        threadpoolctl.threadpool_limits(2)
        options = {"optimizer": fm.LBFGS(), "callbacks": lambda *_: entered.set() or done.wait()}
        threading.Thread(target=net.fit, args=([[1]], [5]), kwargs=options).start()
        entered.wait()
        if not (child := os.fork()):
            os._exit(controller().get_num_threads())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
    """
    assert run_python(code).split() == ["2"]


@has_threads
@linux_only
@pytest.mark.parametrize("seed", "0123")
def test_another_packages_blas_is_not_taken_for_scipys(seed, tmp_path):
    ours = blas_library.controller()
    other = shutil.copy(ours.filepath, tmp_path / "libopenblas-other.so")
    code = """
        import ctypes, sys, scipy.linalg
        ctypes.CDLL(sys.argv[1])
        from fastmlp._core.platform.blas_library import controller
        print(controller().filepath)
    """
    found = run_python(code, other, env=os.environ | {"PYTHONHASHSEED": seed})
    assert found.strip() == ours.filepath


@pytest.mark.parametrize(("layer", "count"), [("disabled", 1), ("pthreads", -1)])
def test_a_serial_or_unset_blas_is_no_limit(layer, count):
    code = """
        import ctypes, sys, types
        from fastmlp._core.platform import blas_library, machine
        functions = types.SimpleNamespace(
            bli_thread_get_num_threads=ctypes.CFUNCTYPE(ctypes.c_int)(lambda: int(sys.argv[2])),
            bli_thread_set_num_threads=ctypes.CFUNCTYPE(None, ctypes.c_long)(print),
        )
        blas_library.controller = lambda: types.SimpleNamespace(
            internal_api="blis", threading_layer=sys.argv[1], dynlib=functions)
        machine.usable_cores = lambda _: 8
        print(machine.default_threads())
    """
    assert run_python(code, layer, count).split() == ["8"]
