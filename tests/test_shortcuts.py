"""The products that skip zeros, and the layers whose single output's weights lie as a row."""

import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastmlp as fm
from fastmlp import reference
from fastmlp._core import builds
from support import (
    RULES,
    assert_close,
    assert_follows_reference,
    assert_matches_reference,
    examples,
    for_reference,
    network,
)


@pytest.fixture
def loops(isa, monkeypatch):
    """Every instruction set without BLAS."""
    monkeypatch.setattr(builds, "blas_speed", lambda _: "slower")


def away_from_kinks(net, X, y):
    """The rows for which rounding cannot decide whether a ReLU is on."""
    weights, biases, _ = for_reference(net)
    Z, clear = X.astype(np.float64), np.ones(len(X), bool)
    for W, b in zip(weights[:-1], biases[:-1], strict=True):
        A = Z @ W + b
        clear &= np.abs(A).min(axis=1) > 1e-5
        Z = np.maximum(A, 0)
    return X[clear], y[clear]


@pytest.mark.parametrize("width", [12, 23, 41, 48, 56, 63, 65, 80, 88, 89, 97, 105, 129, 190, 260])
@pytest.mark.parametrize("rows", [1, 3, 11, 13, 70, 130])
def test_relu_around_panel_edges(width, rows, dtype, loops):
    net = network([width, width, 100, width, 3], "relu", dtype=dtype)
    X, y = away_from_kinks(net, *examples(net, rows + 20))
    assert_matches_reference(net, X[:rows], y[:rows])


@pytest.mark.parametrize("rows", [200, 5000])
def test_relu_in_shards(rows, dtype, loops):
    net = network([100, 40, 2], "relu", dtype=dtype)
    assert_matches_reference(net, *away_from_kinks(net, *examples(net, rows)))


@pytest.mark.parametrize("ends", [(100, 2), (2, 100)])
def test_relu_jacobian_and_backward(ends, dtype, loops):
    net = network([ends[0], 120, 97, ends[1]], "relu", dtype=dtype)
    (X, upstream), plain = away_from_kinks(net, *examples(net, 90)), for_reference(net)
    assert_close(net.jacobian(X), reference.jacobian(*plain, X), dtype)
    assert_close(net.backward(X, upstream), reference.backward(*plain, X, upstream), dtype)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 300), st.integers(1, 300)),
    densities=st.tuples(*[st.sampled_from([0.02, 0.5, 0.66, 1])] * 2),
)
def test_one_layer_with_zeros_in_either_factor(shape, densities, dtype, loops):
    (n, p, q), rng = shape, np.random.default_rng(0)
    X, W, b, G = (rng.normal(size=s).astype(dtype) for s in [(n, p), (p, q), q, (n, q)])
    X *= rng.random(X.shape) < densities[0]
    G *= rng.random(G.shape) < densities[1]
    exact = [array.astype(np.float64) for array in (X, W, b)]
    assert_close(fm.kernels.dense_forward(X, W, b), exact[0] @ exact[1] + b, dtype)
    expected = reference.dense_backward(*exact, "identity", G.astype(np.float64))
    assert_close(fm.kernels.dense_backward(X, W, b, "identity", G), expected, dtype)


def test_a_row_has_the_same_bits_whether_or_not_zeros_are_skipped(dtype, loops, rng):
    net = network([150, 200, 1], dtype=dtype)
    X = examples(net, 100)[0]
    X[0, rng.random(150) < 0.8] = 0
    among_dense_rows, among_its_like = net(X)[0], net(X[[0] * 100])[0]
    np.testing.assert_array_equal(among_dense_rows, among_its_like)
    np.testing.assert_array_equal(among_dense_rows, net(X[0]))


@pytest.mark.parametrize("batch_size", [5, 30, 260])
def test_same_bits_at_any_thread_count_where_the_data_decides(batch_size, dtype, build):
    results = []
    for threads in (1, 2, 7):
        net = network([200, 300, 200, 1], "relu", dtype=dtype)
        X, y = examples(net, 2 * batch_size)
        X[np.random.default_rng(0).random(X.shape) < 1 / 3] = 0  # where skipping begins to pay
        net.fit(X, y, epochs=2, batch_size=batch_size, threads=threads)
        results.append([net.get_parameters(), net(X, threads=threads)])
    for other in results[1:]:
        np.testing.assert_equal(other, results[0])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 70, 149])
def test_a_bad_value_among_zeros_is_not_skipped(value, column, dtype, loops):
    X = np.zeros((40, 150), dtype)
    X[17, column] = value
    with pytest.raises(ValueError, match=f"row 17, column {column}"):
        fm.MLP([150, 128, 1], dtype=dtype)(X)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("activation", ["sigmoid", "softplus"])  # neither keeps the padding zero
def test_training_layers_of_few_outputs(outputs, activation, dtype, build):
    net = network([5, 35, outputs, 131, outputs], activation, dtype=dtype)
    X, y = examples(net, 21)
    weights, biases, activations = for_reference(net)
    for _ in range(3):
        net.step(X, y, optimizer=fm.SGD(lr=0.01))
        _, by_weights, by_biases = reference.loss_and_gradients(
            weights, biases, activations, X, y, "mse"
        )
        for values, gradient in zip(weights + biases, by_weights + by_biases, strict=True):
            values -= 0.01 * gradient
    assert_close([net.weights, net.biases], [weights, biases], dtype)
    assert_matches_reference(net, X, y)


def test_the_weights_of_a_single_output_look_like_any_others(isa, rng):
    net, W = network([3, 40, 1], dtype="float32"), rng.normal(size=(40, 1)).astype("float32")
    net.weights[1][...] = W
    X = examples(net, 5)[0]
    hidden, output = net.trace(X)
    assert_close(net(X), hidden.Z @ W + net.biases[1], "float32")
    np.testing.assert_array_equal(output.Z, net(X))
    np.testing.assert_array_equal(net.get_parameters()[-41:-1], W.ravel())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).weights[1], W)


@pytest.mark.parametrize("width", [3, 4, 9, 16, 17, 31, 32, 33, 300, 1001])
@pytest.mark.parametrize("rest", [[], [4, 2]])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_single_unit_straight_from_the_inputs(width, rest, form, dtype, isa, rng):
    net = network([width, 1, *rest], dtype=dtype)
    X, y = examples(net, 150)
    X[rng.random(X.shape) < 0.5] = 0
    assert_matches_reference(net, form(X), y)
    assert_close(net.jacobian(X), reference.jacobian(*for_reference(net), X), dtype)
    assert_follows_reference(net, form(X), y, *RULES[1], 40)


@pytest.mark.parametrize("column", [0, 29, 36])
def test_a_single_unit_reads_its_own_columns_and_no_others(column, dtype, isa):
    net, wider = network([37, 1], dtype=dtype), np.full((20, 60), np.nan, dtype)
    X = wider[:, 5:42]
    X[:] = examples(net, 20)[0]
    np.testing.assert_array_equal(net(X), net(X.copy()))
    X[11, column] = np.inf
    with pytest.raises(ValueError, match=f"row 11, column {column}"):
        net(X)


def test_skipping_gives_a_zero_the_same_sign(dtype, loops):
    net = network([100, 100], dtype=dtype)
    net.biases[0][:] = -0.0
    X = examples(net, 50)[0]
    X[0] = 0
    assert net(X)[0].tobytes() == net(X[[0] * 50])[0].tobytes()


@pytest.mark.parametrize("holds_the_view", [False, True])
def test_a_weight_that_is_not_finite_is_never_skipped(holds_the_view, dtype, build, tmp_path):
    net = network([150, 200, 200, 1], "relu", dtype=dtype)
    X = examples(net, 100)[0]
    X[:, ::2] = 0
    view = net.weights[0][:2].T
    net(X), net.save(tmp_path / "good")
    view[5, 0] = np.nan
    if not holds_the_view:
        del view
    for rows in (X[:1], X, X[:20], X[:1]):
        assert np.isnan(net(rows)).all()
    with pytest.raises(ValueError, match=r"weights\.0 contains NaN at row 0, column 5"):
        net.save(tmp_path / "good")
    assert np.isfinite(fm.load(tmp_path / "good")(X)).all()


@pytest.mark.parametrize("activation", ["sigmoid", "softplus"])  # neither is 0 at 0
def test_the_padding_before_a_single_output_learns_nothing(activation, isa):
    net = network([3, 37, 1], activation)
    assert_follows_reference(net, *examples(net, 90), *RULES[2], 30)  # clipping would count it
