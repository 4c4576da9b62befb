"""Models run in Numba's code and as exported C, and give the same numbers there."""

import ctypes
import pickle
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmlp as fm
from fastmlp._model.snapshot import Snapshot
from fastmlp.io.c import to_c
from support import ACTIVATIONS, assert_close, curved_ensemble, network, run_python

X = np.random.default_rng(0).normal(size=(40, 5))
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]


def every_activation(dtype, outputs=3):
    return network([5, *range(6, 19), outputs], ACTIVATIONS[::-1], "softmax", dtype)


def lone_unit(name, dtype):
    """An activation by itself, and inputs over all its range."""
    net = fm.MLP.from_weights([np.ones((1, 1))], [np.zeros(1)], output=name, dtype=dtype)
    far = [] if name in ("exp", "sin") else [-1e30, -1e4, -800, -100, 100, 800, 1e4, 1e30]
    return net, np.concatenate([np.linspace(-40, 40, 801), far])[:, None]


def assert_near(actual, expected):
    tolerance = 8 * np.finfo(expected.dtype).eps
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(scope="module")
def surrogate():
    runs = np.random.default_rng(0).uniform([1, 1e2], [2, 1e6], (60, 2))
    return fm.Surrogate(time_limit=0.3, seed=0).fit(runs, runs[:, 0] * runs[:, 1] ** 0.5), runs


class TestRowFunction:
    """The engine's side of `to_numba`, which needs no time to compile."""

    @staticmethod
    def predict(networks, X):
        snapshot = Snapshot(networks)
        row, Y = snapshot.row, []
        call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(row.function)
        for x in X:
            scratch = np.full(row.scratch_size, np.nan, snapshot.dtype)
            scratch[: len(x) + -len(x) % row.lanes] = np.pad(x, (0, -len(x) % row.lanes))
            call(row.job, scratch.ctypes.data)
            Y.append(scratch[row.result :][: snapshot.n_outputs])
        return np.array(Y)

    @pytest.mark.parametrize("name", ACTIVATIONS)
    def test_activation_over_its_range(self, isa, dtype, name):
        net, A = lone_unit(name, dtype)
        assert_near(self.predict([net.state.describe()], A), net(A))

    @pytest.mark.parametrize("name", ["silu", "sigmoid"])
    @pytest.mark.parametrize("sizes", [(1, 1), (3, 33, 1, 2), (5, 241, 70, 1), (19, 7, 300)])
    def test_shapes(self, isa, dtype, name, sizes, rng):
        net, X = network(sizes, name, name, dtype), rng.normal(size=(5, sizes[0]))
        assert_close(self.predict([net.state.describe()], X), net(X), dtype)

    def test_every_curve_in_unlike_members(self, isa, dtype):
        ensemble = curved_ensemble(5, 6, dtype)
        assert_close(self.predict(ensemble.describe(), X), ensemble.predict(X), dtype)


class TestNumba:
    @pytest.fixture
    def numba(self):
        return pytest.importorskip("numba")

    def test_in_parallel_after_the_model_has_gone(self, numba):
        # In a process of its own, since Numba's threads would outlast the test and hinder a fork.
        run_python(
            """
            import gc, numba, numpy as np, fastmlp as fm

            net, X = fm.MLP([5, 40, 3], "silu"), np.random.default_rng(0).normal(size=(5000, 5))
            f, expected = net.to_numba(), net(X)
            net.weights[0][:] = 0

            @numba.njit(parallel=True)
            def each_row(X, Y):
                for i in numba.prange(len(X)):
                    f(X[i], Y[i])

            each_row(X, np.empty((5000, 3)))
            del net, f
            gc.collect()
            others = [fm.MLP([5, 40, 3]) for _ in range(100)]
            each_row(X, Y := np.empty((5000, 3)))
            np.testing.assert_allclose(Y, expected, atol=1e-5)

            try:
                each_row(X, Y := np.zeros((5000, 2)))
            except (ValueError, SystemError):
                pass
            assert np.isnan(Y[0]).all()
            """
        )

    def test_every_activation_under_a_callers_fastmath(self, numba, dtype):
        net, Y = every_activation(dtype), np.empty((len(X), 3), dtype)
        f = net.to_numba()

        @numba.njit(nogil=True, fastmath=True)
        def each_row(X, Y):
            for i in range(len(X)):
                f(X[i], Y[i])

        each_row(X.astype(dtype), Y)
        assert_close(Y, net(X), dtype)
        with pytest.raises(ValueError, match=r"NaN.*column', 0"):
            each_row(np.full((1, 5), np.nan, dtype), Y)

    def test_any_real_vector(self, numba):
        net = network([5, 9, 5], dtype="float32")
        f, out = net.to_numba(), np.empty(10)[::-2]
        for x in [np.asfortranarray(X)[3], np.arange(5), X[0] > 0]:
            f(x, out)
            assert_close(out, net(x), "float32")
        f(both := X[0].copy(), both)
        assert_close(both, net(X[0]), "float32")

    def test_bad_arguments(self, numba):
        f = network([5, 9, 2], "relu", dtype="float32").to_numba()
        for p, q in [(4, 2), (6, 2), (0, 2), (5, 1), (5, 3), (5, 0)]:
            with pytest.raises(ValueError, match="x must have length 5, and out length 2"):
                f(np.zeros(p), np.zeros(q))
        for bad in [np.nan, -np.inf, 1e39]:
            with pytest.raises(ValueError, match="too large for float32 in column', 3"):
                f(np.array([0, 0, 0, bad, 0]), out := np.zeros(2))
            assert np.isnan(out).all()
        for x in [np.zeros((5, 5)), np.zeros(5, complex)]:
            with pytest.raises(numba.TypingError, match="x must be one row"):
                f(x, np.zeros(2))
        for out in [np.zeros(2, int), np.broadcast_to(0.0, 2)]:
            with pytest.raises(numba.TypingError, match="out must be a writable"):
                f(np.zeros(5), out)

    def test_widest_layers(self, numba):
        net, out = network([5, 16_000, 1]), np.empty(1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(net.to_numba(), X[0], out).result()
        assert_close(out, net(X[0]), "float64")
        with pytest.raises(ValueError, match="KiB of stack"):
            network([5, 17_000, 1]).to_numba()

    def test_a_surrogate_in_another_process(self, numba, surrogate, tmp_path):
        model, runs = surrogate
        f, out = model.to_numba(), np.empty(1)
        f(runs[0], out)
        assert_allclose(out, model(runs[0]), rtol=1e-12)
        (tmp_path / "f").write_bytes(pickle.dumps((f, runs[0], out)))
        script = "import pickle; f, x, y = pickle.load(open('f', 'rb')); f(x, z := 0 * y)"
        run_python(script + "; assert z == y", cwd=tmp_path)

    def test_no_address_is_cached(self, numba, tmp_path):
        (tmp_path / "user.py").write_text(
            "import numba, numpy as np, fastmlp as fm\n"
            "f = fm.MLP([2, 1]).to_numba()\n"
            "numba.njit(cache=True)(lambda x: f(x, x[:1]))(np.ones(2))\n"
        )
        run_python("import user", cwd=tmp_path)
        assert not list(tmp_path.rglob("*.nbc"))


class TestC:
    @pytest.fixture
    def run_exported(self, tmp_path):
        """Compile the files in the folder, and give a function that calls them."""

        def build(compiler="gcc", flags=("-std=c99", "-O1")):
            if not shutil.which(compiler):
                pytest.skip(f"needs {compiler}")
            # In one unit, which also shows that no two models' names clash.
            includes = "".join(f'#include "{path.name}"\n' for path in tmp_path.glob("*.c"))
            command = [compiler, "-xc", *flags, *STRICT, "-shared", "-fPIC", "-oall.so", "-", "-lm"]
            subprocess.run(command, cwd=tmp_path, check=True, input=includes, text=True)
            library = ctypes.CDLL(str(tmp_path / "all.so"))

            def call(name, X, like):
                results = np.full_like(like, np.nan, order="C")
                for i, x in enumerate(np.ascontiguousarray(X, like.dtype)):
                    getattr(library, name)(x.ctypes, results[i : i + 1].ctypes)
                return results

            return call

        return build

    def test_activations_over_their_range(self, run_exported, tmp_path, dtype):
        cases = {name: lone_unit(name, dtype) for name in ACTIVATIONS}
        for name, (net, _) in cases.items():
            net.to_c(tmp_path / f"{name}.c", name=f"my_{name}")
        call = run_exported()
        for name, (net, A) in cases.items():
            assert_near(call(f"my_{name}_predict", A, net(A)), net(A))
            assert_near(call(f"my_{name}_jacobian", A, net.jacobian(A)), net.jacobian(A))
            assert np.isnan(call(f"my_{name}_predict", [[np.nan]], net(A[:1])))

    @pytest.mark.parametrize(
        ("compiler", "flags"),
        [
            ("gcc", "-std=c99 -O3 -march=native"),
            ("gcc", "-x c++ -O2"),
            ("gcc", "-std=c99 -O0"),
            ("clang", "-std=c99 -O2 -march=native -fassociative-math -fno-signed-zeros"),
            ("clang", "-x c++ -O0"),
            ("clang", "-std=c99 -fgnuc-version=0"),  # as a compiler without vectors
        ],
    )
    def test_compilers(self, run_exported, tmp_path, compiler, flags):
        nets = {"few": every_activation("float32"), "many": every_activation("float64", 7)}
        ensembles = {
            "real": curved_ensemble(5, 6, "float32"),
            "_": curved_ensemble(5, 4, "float64"),
        }
        for name, net in nets.items():
            net.to_c(tmp_path / f"{name}.c", name)
        for name, ensemble in ensembles.items():
            to_c(ensemble.describe(), tmp_path / f"{name}.c", name)
        expected = {name: (net(X), net.jacobian(X)) for name, net in nets.items()} | {
            name: (one.predict(X).astype(one.networks[0].dtype), one.differentiate(X, 1, 1))
            for name, one in ensembles.items()
        }
        call = run_exported(compiler, flags.split())
        for name, (Y, J) in expected.items():
            assert_close(call(f"{name}_predict", X, Y), Y, Y.dtype)
            assert_close(call(f"{name}_jacobian", X, J), J, J.dtype)

    def test_surrogate(self, run_exported, tmp_path, surrogate):
        model, runs = surrogate
        model.to_c(tmp_path / "plant.c", name="plant")
        call, J = run_exported(), model.jacobian(runs)
        assert_allclose(call("plant_predict", runs, model(runs)), model(runs), rtol=1e-11)
        assert_allclose(call("plant_jacobian", runs, J), J, rtol=1e-9)

    @pytest.mark.parametrize(("language", "file"), [("c", "main.c"), ("fortran", "main.f90")])
    def test_the_manuals_programs(self, tmp_path, language, file):
        if not shutil.which("gfortran"):
            pytest.skip("needs gfortran")
        page = (Path(__file__).parent.parent / "docs/deployment.md").read_text("utf-8")
        program, command = re.search(
            rf"```{language}\n(.*?)```\s+```sh(.*?)```", page, re.S
        ).groups()
        (tmp_path / file).write_text(program)
        net, x = network([2, 4, 1], "silu"), [20, 0.5]
        net.to_c(tmp_path / "flight.c", name="flight")
        printed = subprocess.check_output(command, shell=True, cwd=tmp_path).split()
        assert_allclose([*map(float, printed)], [*net(x), *net.jacobian(x)[0]], atol=1e-3)

    def test_parameters_keep_their_bits(self, run_exported, tmp_path, dtype, rng):
        info = np.finfo(dtype)
        W = np.array([[*rng.normal(size=50), info.max, info.smallest_subnormal, 1, 0]], dtype)
        fm.MLP.from_weights([W], [np.zeros(54)]).to_c(tmp_path / "model.c")
        assert_array_equal(run_exported()("model_predict", [[1]], W), W)

    @pytest.mark.parametrize("name", ["", "2d", "a b", "a-b", "größe", "a\n", "a*/", "int", "a$"])
    def test_a_name_that_is_no_identifier(self, tmp_path, name):
        with pytest.raises(ValueError, match="no C identifier"):
            fm.MLP([1, 1]).to_c(tmp_path / "model.c", name=name)
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["to_c", "to_onnx", "to_numba"])
def test_what_cannot_predict_is_not_exported(method, tmp_path):
    arguments = [] if method == "to_numba" else [tmp_path / "model"]
    net = fm.MLP([2, 2])
    net.weights[0][1, 0] = np.nan
    with pytest.raises(ValueError, match=r"weights\.0"):
        getattr(net, method)(*arguments)
    with pytest.raises(ValueError, match="not fitted"):
        getattr(fm.Surrogate(), method)(*arguments)
    assert not list(tmp_path.iterdir())
