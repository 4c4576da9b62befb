"""Outputs, gradients and Jacobians against the reference and finite differences."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastmlp as fm
from fastmlp import reference
from support import (
    ACTIVATIONS,
    assert_close,
    assert_matches_reference,
    examples,
    finite_differences,
    flat,
    for_reference,
    network,
)

# Ours, the reference's options, and the output that it follows.
LOSSES = {
    "mse": ("mse", {}, "identity"),
    "mse after tanh": ("mse", {}, "tanh"),
    "mae": ("mae", {}, "identity"),
    "huber": (fm.Huber(0.7), {"delta": 0.7}, "softplus"),
    "quantile": (fm.Quantile([0.1, 0.5, 0.8]), {"quantiles": [0.1, 0.5, 0.8]}, "identity"),
    "poisson": ("poisson", {}, "exp"),
    "binary": ("binary_cross_entropy", {}, "sigmoid"),
    "smooth binary": (fm.BinaryCrossEntropy(0.2), {"label_smoothing": 0.2}, "sigmoid"),
    "labels": ("cross_entropy", {}, "softmax"),
    "smooth labels": (fm.CrossEntropy(0.1), {"label_smoothing": 0.1}, "softmax"),
    "soft targets": ("cross_entropy", {}, "softmax"),
    "soft mse": ("mse", {}, "softmax"),
}


def loss_case(name, dtype, rng, rows):
    loss, options, output = LOSSES[name]
    net = network([4, 9, 3], output=output, dtype=dtype)
    X, y = examples(net, rows)
    y = rng.dirichlet(np.ones(3), rows) if name.startswith("soft") else y
    return net, X, y[:, 0] if name == "quantile" else y, loss, options


def test_known_answer(dtype, isa):
    net = fm.MLP.from_weights(
        [[[0.1, 0.2], [0.3, 0.4]], [[0.5], [0.6]]], [[0.5, 0.6], [0.7]], dtype=dtype
    )
    X = [[1, 2], [3, 4], [5, 6]]
    hidden, output = net.trace(X)
    np.testing.assert_allclose(hidden.Z, [[1.2, 1.6], [2.0, 2.8], [2.8, 4.0]], rtol=1e-6)
    np.testing.assert_allclose(net(X), [[2.26], [3.38], [4.50]], rtol=1e-6)
    np.testing.assert_array_equal(output.Z, net(X))
    assert net.n_parameters == 9


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_matches_the_reference(activation, dtype, isa):
    net = network([5, 19, 33, 3], activation, dtype=dtype)
    assert_matches_reference(net, *examples(net, 21))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_loss_matches_the_reference(name, weighted, dtype, isa, rng):
    net, X, y, loss, options = loss_case(name, dtype, rng, 70)
    weights = rng.integers(4, size=70) if weighted else None
    expected = reference.loss_and_gradients(
        *for_reference(net), X, y, getattr(loss, "name", loss), weights, **options
    )
    assert_close(net.loss_and_gradients(X, y, loss=loss, sample_weight=weights), expected, dtype)


@pytest.mark.parametrize("name", [name for name in LOSSES if LOSSES[name][2] != "softmax"])
@pytest.mark.parametrize("rows", [1, 16, 139])
def test_every_loss_of_a_single_output(name, rows, dtype, isa, rng):
    loss, options, output = LOSSES[name]
    if name == "quantile":
        loss, options = fm.Quantile([0.8]), {"quantiles": [0.8]}
    net = network([4, 9, 1], output=output, dtype=dtype)
    X, y = examples(net, rows)
    weights = np.append(1, rng.integers(4, size=rows - 1))
    expected = reference.loss_and_gradients(
        *for_reference(net), X, y, getattr(loss, "name", loss), weights, **options
    )
    assert_close(net.loss_and_gradients(X, y, loss=loss, sample_weight=weights), expected, dtype)


def assert_gradient_is_derivative(net, X, y, **options):
    def loss_at(parameters):
        net.set_parameters(parameters)
        return net.loss_and_gradients(X, y, **options)[0]

    gradient = flat(*net.loss_and_gradients(X, y, **options)[1:])
    np.testing.assert_allclose(
        gradient, finite_differences(loss_at, net.get_parameters()), atol=1e-7
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_against_finite_differences(activation, isa):
    net = network([3, 5, 4, 2], activation)
    assert_gradient_is_derivative(net, *examples(net, 7))


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_against_finite_differences(name, isa, rng):
    net, X, y, loss, _ = loss_case(name, "float64", rng, 7)
    assert_gradient_is_derivative(net, X, y, loss=loss, sample_weight=rng.random(7))


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 25, 64, 65, 97, 193, 520])
def test_rows_around_tile_edges(rows, dtype, build):
    net = network([67, 130, 71, 5], output="softmax", dtype=dtype)
    assert_matches_reference(net, *examples(net, rows))


@pytest.mark.parametrize(
    "width", [1, 2, 3, 7, 8, 9, 15, 16, 17, 47, 49, 63, 65, 127, 129, 257, 513]
)
def test_widths_around_vector_and_tile_edges(width, dtype, build):
    net = network([width, width, 70, width], dtype=dtype)
    for rows in (1, 19):
        assert_matches_reference(net, *examples(net, rows))


@pytest.mark.parametrize("rows", [96, 200, 1000, 3500])
def test_sharded_batches(rows, dtype, build):
    net = network([9, 70, 60, 2], dtype=dtype)
    assert_matches_reference(net, *examples(net, rows))


@pytest.mark.parametrize(("features", "rows"), [(3, 400), (40, 1), (1300, 70)])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil"])
def test_sparse_inputs(features, rows, layout, dtype, build, rng):
    net = network([features, 150, 3], dtype=dtype)
    X, y = examples(net, rows)
    X[rng.random(X.shape) < 0.8] = 0
    assert_matches_reference(net, sparse.csr_array(X).asformat(layout), y)


@pytest.mark.parametrize("output", ["identity", "gelu", "sigmoid", "softmax"])
@pytest.mark.parametrize("ends", [(3, 2), (2, 7), (70, 67), (67, 70)])
@pytest.mark.parametrize("rows", [1, 2, 45])
def test_jacobian_and_backward(output, ends, rows, dtype, build, rng):
    net = network([ends[0], 80, 65, ends[1]], ["silu", "tanh"], output, dtype)
    X, plain = examples(net, rows)[0], for_reference(net)
    assert_close(net.jacobian(X), reference.jacobian(*plain, X), dtype)
    upstream = rng.normal(size=(rows, ends[1]))
    assert_close(net.backward(X, upstream), reference.backward(*plain, X, upstream), dtype)


def test_jacobian_of_one_row_against_finite_differences(rng):
    net, x = network([4, 9, 3], output="softmax"), rng.normal(size=4)
    np.testing.assert_allclose(net.jacobian(x), finite_differences(net, x), atol=1e-8)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "softmax"])
@pytest.mark.parametrize(
    "shape", [(1, 3, 2), (3, 40, 32), (2, 200, 203), (37, 70, 130), (300, 9, 16), (300, 9, 5)]
)
def test_one_layer_kernels(activation, shape, dtype, build, rng):
    n, p, q = shape
    X, W, b, G = (rng.normal(size=s).astype(dtype) for s in [(n, p), (p, q), q, (n, q)])
    W /= np.sqrt(p)
    exact = [array.astype(np.float64) for array in (X, W, b)]
    Z = fm.kernels.dense_forward(X, W, b, activation)
    assert Z.dtype == dtype
    assert_close(Z, reference.dense_forward(*exact, activation), dtype)
    gradients = fm.kernels.dense_backward(X, W, b, activation, G)
    assert_close(gradients, reference.dense_backward(*exact, activation, G), dtype)


@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
def test_huge_scores_give_finite_results(output, dtype, isa):
    net = fm.MLP.from_weights([[[1e4, -1e4]]], [[0, 0]], output=output, dtype=dtype)
    X, y = [[1], [-1]], [[0, 1], [0, 1]]
    np.testing.assert_array_equal(net(X), [[1, 0], [0, 1]])
    loss, weights, biases = net.loss_and_gradients(X, y)
    assert loss == {"sigmoid": 5e3, "softmax": 1e4}[output]
    assert np.isfinite(flat(weights, biases)).all()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sizes=st.lists(st.integers(2, 150), min_size=2, max_size=5),
    activation=st.sampled_from(["identity", "tanh", "gelu", "sin"]),
    output=st.sampled_from(["identity", "sigmoid", "softmax"]),
    rows=st.integers(1, 300),
    steps=st.tuples(*[st.sampled_from([-2, -1, 1, 3])] * 2),
    order=st.sampled_from("CF"),
    stored=st.sampled_from(["f2", "f4", ">f4", "f8", "i1", ">i8"]),
    threads=st.integers(1, 5),
)
def test_any_shape_layout_and_team(
    sizes, activation, output, rows, steps, order, stored, threads, dtype, build
):
    net = network(sizes, activation, output, dtype)
    values, y = examples(net, rows)
    room = np.zeros((rows * abs(steps[0]), sizes[0] * abs(steps[1])), stored, order)
    X = room[:: steps[0], :: steps[1]]
    X[...] = values
    assert_matches_reference(net, X, y, threads)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_rounds_alike_wherever_a_row_falls(activation, dtype, isa, rng):
    net = fm.MLP.from_weights([np.eye(4)], [np.zeros(4)], output=activation, dtype=dtype)
    X = rng.normal(0, 2, (200, 4))
    for function in (net.predict, net.jacobian, net.hessian):
        np.testing.assert_array_equal(function(X), list(map(function, X)))
