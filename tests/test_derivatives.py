"""Hessians, and training on Jacobians, against the reference, finite differences and PyTorch."""

import pickle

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
    default_loss,
    examples,
    finite_differences,
    flat,
    for_reference,
    network,
)

ENDS = [(3, 2), (2, 4)]  # whose Jacobians are found backwards, and forwards


def derivatives_for(net, rows, unknown=0.2):
    rng = np.random.default_rng(2)
    J = rng.normal(size=(rows, net.sizes[-1], net.sizes[0]))
    J[rng.random(J.shape) < unknown] = np.nan
    return J


def assert_loss_matches_reference(net, rows, weights=None, threads=None):
    (X, y), J, plain = examples(net, rows), derivatives_for(net, rows), for_reference(net)
    values = reference.loss_and_gradients(*plain, X, y, default_loss(net), weights)
    slopes = reference.jacobian_loss_and_gradients(*plain, X, J, weights)
    loss, *gradients = net.loss_and_gradients(
        X, y, jacobians=J, sample_weight=weights, threads=threads
    )
    expected = [values[0] + slopes[0], flat(*values[1:]) + flat(*slopes[1:])]
    assert_close([loss, flat(*gradients)], expected, net.dtype)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_hessian_of_every_activation(activation, dtype, isa):
    net = network([3, 19, 33, 2], activation, activation, dtype)
    X = examples(net, 9)[0] / 2
    assert_close(net.hessian(X), reference.hessian(*for_reference(net), X), dtype)


@pytest.mark.parametrize("output", [*ACTIVATIONS, "softmax"])
def test_hessian_against_finite_differences(output, rng):
    net, x = network([4, 9, 3], "gelu", output), rng.normal(size=4)
    hessian = net.hessian(x)
    np.testing.assert_allclose(hessian, finite_differences(net.jacobian, x), atol=1e-7)
    np.testing.assert_array_equal(hessian, hessian.swapaxes(1, 2))


@pytest.mark.parametrize("sizes", [[1, 1], [2, 40, 1], [140, 20, 2], [2, 300, 150], [9, 70, 70, 5]])
@pytest.mark.parametrize("rows", [1, 2, 31])
def test_hessians_of_any_shape(sizes, rows, dtype, isa):
    net = network(sizes, output="softmax" if sizes[-1] > 2 else "tanh", dtype=dtype)
    X = examples(net, rows)[0]
    assert_close(net.hessian(X), reference.hessian(*for_reference(net), X), dtype)
    np.testing.assert_array_equal(net.hessian(X, threads=1), net.hessian(X, threads=5))


def test_hessian_takes_what_predict_takes():
    net = network([2, 5, 1])
    X = np.array([[1, 0], [3, 4]])
    for same in (X.tolist(), X.astype(">f2"), sparse.csr_array(X)):
        np.testing.assert_array_equal(net.hessian(same), net.hessian(X))
    assert net.hessian(X[:0]).shape == (0, 1, 2, 2)
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        net.hessian([[0, 0], [np.nan, 0]])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("ends", ENDS)
def test_loss_of_every_activation(activation, ends, dtype, isa):
    assert_loss_matches_reference(network([ends[0], 19, 33, ends[1]], activation, dtype=dtype), 11)


@pytest.mark.parametrize("output", ["identity", "tanh", "sigmoid", "exp", "softmax"])
@pytest.mark.parametrize("ends", ENDS)
@pytest.mark.parametrize("loss", [None, "mse"])
def test_gradient_against_finite_differences(output, ends, loss, rng):
    net = network([ends[0], 5, 4, ends[1]], "silu", output)
    X, J = examples(net, 7)[0], derivatives_for(net, 7)
    y = rng.dirichlet(np.ones(ends[1]), 7)
    options = {"jacobians": J, "loss": loss, "sample_weight": rng.random(7)}

    def loss_at(parameters):
        net.set_parameters(parameters)
        return net.loss_and_gradients(X, y, **options)[0]

    gradient = flat(*net.loss_and_gradients(X, y, **options)[1:])
    expected = finite_differences(loss_at, net.get_parameters())
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    ends=st.tuples(st.integers(1, 9), st.integers(2, 9)),
    hidden=st.lists(st.integers(1, 40), max_size=3),
    output=st.sampled_from(["identity", "sigmoid", "softmax"]),
    rows=st.integers(1, 300),
    threads=st.integers(1, 4),
)
def test_loss_of_any_shape(ends, hidden, output, rows, threads, isa):
    net = network([ends[0], *hidden, ends[1]], "gelu", output)
    assert_loss_matches_reference(net, rows, np.arange(1, rows + 1) % 3, threads)


@pytest.mark.parametrize(("sizes", "rows"), [([3, 40, 1], 5000), ([131, 6, 130], 3)])
def test_loss_of_many_rows_or_directions(sizes, rows, isa):
    assert_loss_matches_reference(network(sizes), rows)


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    net = network([3, 9, 7, 2], ["gelu", "mish"])
    (X, y), J, module = examples(net, 6), derivatives_for(net, 6, unknown=0), net.to_torch()
    rows, functional = torch.from_numpy(X), torch.autograd.functional
    found = torch.stack([functional.jacobian(module, row, create_graph=True) for row in rows])
    loss = (module(rows) - torch.from_numpy(y)).square().mean()
    loss = loss + (found - torch.from_numpy(J)).square().mean()
    loss.backward()
    expected = np.concatenate([part.grad.numpy().T.ravel() for part in module.parameters()])
    ours, *gradients = net.loss_and_gradients(X, y, jacobians=J)
    assert_close([ours, flat(*gradients)], [loss.item(), expected], "float64")
    hessian = functional.hessian(lambda row: module(row)[1], rows[0])
    assert_close(net.hessian(X[0])[1], hessian.numpy(), "float64")


def test_dropout_masks_the_curvature_too():
    net = network([2, 9, 1])
    (X, y), J = examples(net, 5), derivatives_for(net, 5)
    start, frozen = net.get_parameters(), pickle.dumps(net)

    def step_from(parameters):
        copy = pickle.loads(frozen)  # with the same masks to come
        copy.set_parameters(parameters)
        loss = copy.step(X, y, jacobians=J, dropout=0.4, optimizer=fm.SGD(1.0))
        return loss, parameters - copy.get_parameters()

    expected = finite_differences(lambda parameters: step_from(parameters)[0], start)
    np.testing.assert_allclose(step_from(start)[1], expected, atol=1e-7)


@pytest.mark.parametrize("optimizer", [fm.Adam(), fm.SOAP(), fm.BFGS(), fm.LBFGS()], ids=repr)
def test_same_bits_at_any_thread_count(optimizer, dtype):
    results = []
    for threads in (1, 2, 5):
        net = network([5, 24, 24, 3], dtype=dtype)
        options = {"jacobians": derivatives_for(net, 300), "optimizer": optimizer}
        net.fit(*examples(net, 300), epochs=3, threads=threads, validation=0.1, **options)
        results.append(net.get_parameters())
    np.testing.assert_equal(results[1:], results[:1] * 2)


def test_derivatives_make_a_better_fit_of_few_rows(rng):
    X, test = rng.uniform(-1, 1, (20, 3)), rng.uniform(-0.8, 0.8, (500, 3))
    errors = []
    for J in (None, np.cos(X.sum(1))[:, None].repeat(3, axis=1)):
        net = fm.MLP([3, 12, 1], "tanh", dtype="float64", seed=0)
        net.fit(X, np.sin(X.sum(1)), jacobians=J, optimizer=fm.BFGS(), epochs=300)
        errors.append(np.abs(net(test)[:, 0] - np.sin(test.sum(1))).mean())
    assert errors[1] < errors[0] / 5


@pytest.mark.parametrize(
    ("J", "message"),
    [
        (np.zeros((4, 3, 2)), r"should have \(4, 2, 3\)"),
        (np.zeros((3, 2, 3)), r"should have \(4, 2, 3\)"),
        (np.where(np.arange(24) == 11, 1e39, 0).reshape(4, 2, 3), "row 1, output 1, column 2"),
        (np.zeros((4, 2, 3), complex), "complex"),
    ],
)
def test_bad_derivatives_are_refused_before_anything_changes(J, message):
    net = network([3, 2], dtype="float32")
    before = net.get_parameters()
    with pytest.raises(ValueError, match=message):
        net.fit(*examples(net, 4), jacobians=J)
    np.testing.assert_array_equal(net.get_parameters(), before)
