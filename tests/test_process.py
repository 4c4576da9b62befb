"""Living with threads, forks, signals and other libraries."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl

from fastmlp._core import builds
from fastmlp._core.platform import blas_library, machine
from support import examples, network, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or forks")

SIZES = [40, 200, 200, 3]
SCRIPT = f"""
import os, sys, time, numpy as np, fastmlp as fm
X = np.random.default_rng(0).normal(size=(600, 40))
def fit(threads=2):
    net = fm.MLP({SIZES}, seed=0)
    net.fit(X, X[:, :3], epochs=2, threads=threads)
    return net.get_parameters().tobytes()
def status(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1])
if True:"""


def fit(seed, threads=None):
    net = network(SIZES, dtype="float32", seed=seed)
    net.fit(*examples(net, 500), epochs=3, threads=threads)
    return net.get_parameters()


def test_many_threads_predict_from_one_network(build):
    net = network(SIZES, dtype="float32")
    inputs = [examples(net, rows)[0] for rows in (1, 5, 40, 900)] * 25
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_equal(list(pool.map(net, inputs)), [net(X, threads=1) for X in inputs])


def test_many_threads_fit_their_own_networks(build):
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(8))), [fit(seed, 1) for seed in range(8)])


def test_other_threads_run_during_a_prediction_and_cannot_train_meanwhile():
    net = network(SIZES, dtype="float32")
    X, parameters = np.ones((200_000, 40), np.uint8), net.get_parameters()
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="is using this network"):
        for _ in range(200):
            prediction = pool.submit(net.predict, X, threads=1)
            time.sleep(0.01)  # or it would begin while the parameters are set, and be refused
            while not prediction.done():
                net.set_parameters(parameters)


def test_a_network_in_training_refuses_other_threads(tmp_path):
    net = network([3, 1])
    X, y = examples(net, 5)
    uses = [
        net.get_parameters,
        lambda: net(X),
        lambda: net.step(X, y),
        lambda: net.save(tmp_path / "m"),
    ]

    def intrude(*_):
        for use in uses:
            with pytest.raises(RuntimeError, match="another thread is training"):
                pool.submit(use).result()

    with ThreadPoolExecutor(1) as pool:
        net.fit(X, y, epochs=1, callbacks=intrude)
        np.testing.assert_array_equal(pool.submit(net, X).result(), net(X))


def test_far_more_threads_than_cores():
    np.testing.assert_array_equal(fit(0, threads=1000), fit(0, threads=1))


@linux_only
def test_fit_fork_fit():
    code = """
        import threading
        expected = fit()
        busy = threading.Thread(target=lambda: [fit() for _ in range(30)])
        busy.start()  # so that some forks find the pool in use
        for _ in range(5):
            if not (child := os.fork()):
                os._exit(fit() != expected)
            print(os.waitpid(child, 0)[1])
    """
    assert run_python(SCRIPT + code).split() == ["0"] * 5


@linux_only
def test_a_child_can_train_a_network_that_its_parent_was_using():
    code = """
        import threading
        net, entered, done = fm.MLP([40, 1]), threading.Event(), threading.Event()
        hold = lambda *_: entered.set() or done.wait()
        threading.Thread(target=lambda: net.fit(X, X[:, 0], callbacks=hold)).start()
        entered.wait()
        if not (child := os.fork()):
            net.step(X, X[:, 0])
            os._exit(0)
        print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run_python(SCRIPT + code).split() == ["0"]


@linux_only
def test_ctrl_c_at_any_moment_leaves_no_claim_behind():
    code = """
        import signal
        from concurrent.futures import ThreadPoolExecutor
        net, other, steps = fm.MLP([40, 1]), ThreadPoolExecutor(1), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for trial in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + 1e-6 * trial)
                while True:
                    net.get_parameters(), net.step(X[0], 0)
            except KeyboardInterrupt:
                steps += np.isfinite(other.submit(net.step, X[0], 0).result())
        print(steps)
    """
    assert run_python(SCRIPT + code).split() == ["500"]


def test_joblib_workers():
    fitted = joblib.Parallel(2)(joblib.delayed(fit)(seed) for seed in range(3))
    np.testing.assert_equal(fitted, [fit(seed) for seed in range(3)])


@pytest.mark.parametrize("first", ["import torch", ""])
def test_beside_pytorch(first):
    pytest.importorskip("torch")
    code = """
        expected = fit()
        import torch
        torch.ones(500, 500) @ torch.ones(500, 500)
        torch.set_flush_denormal(True)
        print(fit() == expected, np.float32(1e-38) / np.float32(100) == 0)
    """
    assert run_python(first + SCRIPT + code).split() == ["True", "True"]


@linux_only
def test_idle_workers_sleep():
    code = """
        fit(threads=1)  # loads the BLAS, which has workers of its own
        before = set(os.listdir("/proc/self/task"))
        fit()
        time.sleep(0.5)
        for worker in set(os.listdir("/proc/self/task")) - before:
            print(open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0])
    """
    assert run_python(SCRIPT + code).split() == ["S"]


def test_floating_point_mode_and_blas_threads_are_left_alone(build):
    def blas_threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    before = blas_threads()
    fit(0)
    assert np.float32(1e-38) / np.float32(100) > 0
    assert blas_threads() == before


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "net.fit(X, X[:, :3], epochs=1, batch_size=8)",
        "net.fit(X, X[:, :3], batch_size=len(X))",
        "net.fit(X, X[:, :3], optimizer=fm.LBFGS())",
        "net.fit(X, X[:, :3], optimizer=fm.SOAP())",
        "net.fit(X, X[:, :3], jacobians=np.zeros((len(X), 3, 4), 'f4'), batch_size=len(X))",
        "net.predict(X)",
        "net.hessian(X[:100_000])",
        "(net := fm.MLP([4, 99, 99, 3])).fit(X, X[:, :3], optimizer=fm.BFGS(), epochs=9999)",
    ],
)
def test_ctrl_c_ends_a_call_of_many_minutes_and_leaves_a_usable_network(call):
    code = f"""
        import signal, threading
        net = fm.MLP([4, 2000, 2000, 2000, 3], seed=0)
        X = np.broadcast_to(np.float32(1), (5_000_000, 4))
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(np.isfinite(net.step(X[:50], X[:50, :3])), np.float32(1e-38) / np.float32(9) > 0)
    """
    assert run_python(SCRIPT + code).split() == ["True", "True"]


@linux_only
def test_a_million_calls_and_ten_thousand_networks_leak_nothing():
    code = """
        import gc
        def exercise(calls):
            net, x, y = fm.MLP([4, 8, 1]), X[0, :4], X[0, :1]
            for _ in range(calls):
                net(x), net.step(x, y)
            for _ in range(calls // 100):
                fm.MLP([40, 100, 1]).predict(X[:100], threads=2)
            gc.collect()
            return status("VmRSS"), status("Threads")
        (memory, threads), (later_memory, later_threads) = exercise(10_000), exercise(1_000_000)
        print(later_memory - memory, later_threads - threads)
    """
    kilobytes, threads = map(int, run_python(SCRIPT + code).split())
    assert kilobytes < 2000
    assert threads == 0


@linux_only
def test_training_from_a_memmap_larger_than_the_memory_allowed(tmp_path):
    code = """
        import resource
        fit()
        allowed = 1024 * status("VmData") + 100_000_000
        X = np.memmap(sys.argv[1], np.float32, "w+", shape=(allowed // 1000, 500))
        X = np.memmap(sys.argv[1], np.float32, "r", shape=X.shape)
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))
        net = fm.MLP([500, 8, 1], seed=0)
        net.fit(X, np.ones(len(X), bool), epochs=1, validation=0.1, threads=2)
        print(X.nbytes > 1.9 * allowed, abs(net(X, threads=2) - 1).max() < 0.05)
    """
    assert run_python(SCRIPT + code, tmp_path / "holes").split() == ["True", "True"]


def test_the_default_threads_follow_threadpoolctl_and_the_environment():
    if blas_library.thread_controls():
        with threadpoolctl.threadpool_limits(1):
            assert builds.config()["threads"] == 1
    code = "import fastmlp; fastmlp.show_config()"
    assert run_python(code, env=os.environ | {"OMP_NUM_THREADS": "1"}).split()[-1] == "1"


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        ("0::/elsewhere", {"cpu.max": "50000 100000"}, [1]),
        (
            "2:cpu:/\n1:memory:/",
            {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"},
            [2],
        ),
        (
            "2:cpuacct,cpu:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "300", "cpu,cpuacct/a/cpu.cfs_period_us": "100"},
            [3],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_cgroup_quotas(membership, files, quotas, tmp_path):
    assert machine.cgroup_quotas(*cgroups(membership, files, tmp_path)) == quotas


def cgroups(membership, files, folder):
    for name, text in (files | {"membership": membership}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "membership", folder


@linux_only
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.max": "1000000", "a/b/memory.max": "max"}),
        ("1:memory:/", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
)
def test_a_containers_memory_limit_is_honoured(membership, files, tmp_path, monkeypatch):
    limit = machine.usable_memory(*cgroups(membership, files, tmp_path))
    monkeypatch.setattr(machine, "usable_memory", lambda: limit)
    network([100, 100])
    with pytest.raises(MemoryError, match="container"):
        network([1000, 1000])


def test_the_instruction_set_can_be_chosen_but_not_invented():
    code = """
        try:
            import fastmlp
            fastmlp.show_config()
        except ImportError as error:
            print(error)
    """
    assert "set: baseline" in run_python(code, env=os.environ | {"FASTMLP_ISA": "baseline"})
    assert "runs only ['baseline'" in run_python(code, env=os.environ | {"FASTMLP_ISA": "avx3"})


def test_optional_libraries_load_on_first_use_and_name_their_extra(tmp_path):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "onnx", "torch", "pandas"]))
        import fastmlp as fm
        net = fm.MLP([1, 1])
        history = net.fit([[1]], [1])
        net.save(sys.argv[1])
        net = fm.load(sys.argv[1])
        for use in history.plot, net.to_torch, lambda: net.to_onnx("x"), lambda: fm.MLPRegressor:
            try:
                use()
            except ImportError as error:
                print(str(error).split()[-1])
    """
    extras = [f"'fastmlp[{extra}]'" for extra in ("plot", "torch", "onnx", "sklearn")]
    assert run_python(code, tmp_path / "model").split() == extras


def test_a_thread_needs_no_more_than_the_stated_stack():
    code = """
        import threading
        import numpy as np
        import fastmlp as fm

        net = fm.MLP([200, 200, 200, 1], dtype="float64", seed=0)
        X = np.random.default_rng(0).normal(size=(300, 200))
        threading.stack_size(512 << 10)
        thread = threading.Thread(target=lambda: print(np.isfinite(net.step(X, X[:, 0]))))
        thread.start()
        thread.join()
    """
    assert run_python(code).split() == ["True"]


def test_workers_have_a_stack_of_their_own_size():
    code = """
        import threading
        threading.stack_size(128 << 10)
        print(fit() == fit(threads=1), threading.stack_size())
    """
    assert run_python(SCRIPT + code).split() == ["True", str(128 << 10)]


@linux_only
@pytest.mark.parametrize("batch_size", [100, 300])  # threads share out units, or rows
def test_a_signal_handler_has_the_callers_mode_and_sees_whole_steps(batch_size):
    code = """
        import pickle, signal, sys
        X, seen, size = np.tile(X, (500, 1)), [], int(sys.argv[1])
        def fit(rows):
            net.fit(X[:rows], X[:rows, :3], epochs=1, batch_size=size, shuffle=False)
        def checkpoint(*_):
            seen.append((np.float32(1e-38) / np.float32(9) > 0, pickle.dumps(net)))
        signal.signal(signal.SIGALRM, checkpoint)
        net = fm.MLP([40, 600, 600, 3], seed=0)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.1)
        fit(len(X))
        signal.setitimer(signal.ITIMER_REAL, 0)
        copies = [pickle.loads(state) for _, state in seen]
        copy = next(copy for copy in copies if 0 < copy.state.engine.steps < len(X) // size)
        net = fm.MLP(net.sizes, seed=0)
        fit(size * copy.state.engine.steps)
        print(all(mode for mode, _ in seen), (copy.get_parameters() == net.get_parameters()).all())
    """
    assert run_python(SCRIPT + code, batch_size).split() == ["True", "True"]
