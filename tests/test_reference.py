"""The reference is the other tests' oracle, so it is itself held to PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp import reference

ELEMENT_WISE = [
    *["identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu"],
    *["gelu", "silu", "mish", "softplus", "sin", "exp"],
]
ACTIVATIONS = [*ELEMENT_WISE, "softmax"]
ROWS, INPUTS, OUTPUTS = 11, 4, 3
QUANTILES = [0.1, 0.5, 0.8]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_network(rng, dtype=np.float64):
    weights = [rng.normal(0, 0.4, shape).astype(dtype) for shape in [(INPUTS, 6), (6, OUTPUTS)]]
    biases = [rng.normal(0, 0.4, W.shape[1]).astype(dtype) for W in weights]
    return weights, biases, rng.normal(size=(ROWS, INPUTS)).astype(dtype)


def leaves(torch, arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def torch_activate(torch, name, A):
    if name == "identity":
        return A
    if name == "softmax":
        return A.softmax(-1)
    return (getattr(torch.nn.functional, name, None) or getattr(torch, name))(A)


def torch_predict(torch, weights, biases, activations, X):
    for W, b, name in zip(weights, biases, activations, strict=True):
        X = torch_activate(torch, name, X @ W + b)
    return X


def torch_row_losses(torch, loss, output, A, y, delta=1.0, quantiles=None, label_smoothing=0.0):
    F = torch.nn.functional
    Z = torch_activate(torch, output, A)
    match loss:
        case "cross_entropy":
            return F.cross_entropy(A, y, reduction="none", label_smoothing=label_smoothing)
        case "binary_cross_entropy":
            smoothed = torch.lerp(y, torch.full_like(y, 0.5), label_smoothing)
            losses = F.binary_cross_entropy_with_logits(A, smoothed, reduction="none")
        case "poisson":
            losses = F.poisson_nll_loss(A, y, reduction="none")
        case "mse":
            losses = F.mse_loss(Z, y, reduction="none")
        case "mae":
            losses = F.l1_loss(Z, y, reduction="none")
        case "huber":
            losses = F.huber_loss(Z, y, reduction="none", delta=delta)
        case "quantile":
            levels = torch.tensor(quantiles, dtype=A.dtype)
            losses = torch.maximum(levels * (y - Z), (levels - 1) * (y - Z))
    return losses.mean(1)


def assert_all_close(arrays, tensors):
    for array, tensor in zip(arrays, tensors, strict=True):
        assert_allclose(array, tensor.detach().numpy(), rtol=1e-10, atol=1e-13)


def test_known_answer():
    X = np.array([[1.0, 2], [3, 4], [5, 6]])
    weights = [np.array([[0.1, 0.2], [0.3, 0.4]]), np.array([[0.5], [0.6]])]
    biases = [np.array([0.5, 0.6]), np.array([0.7])]
    hidden = reference.dense_forward(X, weights[0], biases[0], "relu")
    assert_allclose(hidden, [[1.2, 1.6], [2.0, 2.8], [2.8, 4.0]])
    output = reference.predict(weights, biases, ["relu", "identity"], X)
    assert_allclose(output, [[2.26], [3.38], [4.50]])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_values(torch, name):
    A = np.linspace(-15, 15, 63).reshape(7, 9)
    assert_all_close([reference.activate(name, A)], [torch_activate(torch, name, torch.tensor(A))])
    assert_array_equal(A, np.linspace(-15, 15, 63).reshape(7, 9))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_backward_and_jacobian(torch, rng, name):
    weights, biases, X = random_network(rng)
    activations = ["tanh" if name == "softmax" else name, name]
    output_gradient = rng.normal(size=(ROWS, OUTPUTS))
    tX, tW, tb = leaves(torch, [X])[0], leaves(torch, weights), leaves(torch, biases)

    def network(X):
        return torch_predict(torch, tW, tb, activations, X)

    expected = torch.autograd.grad(network(tX), [tX, *tW, *tb], torch.tensor(output_gradient))
    dX, dW, db = reference.backward(weights, biases, activations, X, output_gradient)
    assert_all_close([dX, *dW, *db], expected)

    by_output = torch.autograd.functional.jacobian(lambda X: network(X).sum(0), tX)
    jacobian = reference.jacobian(weights, biases, activations, X)
    assert_all_close([jacobian], [by_output.transpose(0, 1)])


def test_dense_backward(torch, rng):
    (W, _), (b, _), X = random_network(rng)
    output_gradient = rng.normal(size=(ROWS, len(b)))
    tX, tW, tb = leaves(torch, [X, W, b])
    expected = torch.autograd.grad(
        (tX @ tW + tb).sin(), [tX, tW, tb], torch.tensor(output_gradient)
    )
    assert_all_close(reference.dense_backward(X, W, b, "sin", output_gradient), expected)


TARGETS = {
    "real": lambda rng: rng.normal(size=(ROWS, OUTPUTS)),
    "column": lambda rng: rng.normal(size=(ROWS, 1)),
    "counts": lambda rng: rng.poisson(2, (ROWS, OUTPUTS)).astype(float),
    "labels": lambda rng: rng.integers(OUTPUTS, size=ROWS),
    "probabilities": lambda rng: rng.dirichlet(np.ones(OUTPUTS), ROWS),
}
LOSSES = [
    *[("mse", output, "real", {}) for output in ["identity", "relu", "tanh", "softmax"]],
    ("mae", "softplus", "real", {}),
    ("huber", "identity", "real", {"delta": 0.7}),
    ("quantile", "identity", "column", {"quantiles": QUANTILES}),
    ("poisson", "exp", "counts", {}),
    ("binary_cross_entropy", "sigmoid", "probabilities", {}),
    ("binary_cross_entropy", "sigmoid", "probabilities", {"label_smoothing": 0.2}),
    ("cross_entropy", "softmax", "labels", {}),
    ("cross_entropy", "softmax", "labels", {"label_smoothing": 0.2}),
    ("cross_entropy", "softmax", "probabilities", {"label_smoothing": 0.2}),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("loss", "output", "targets", "options"), LOSSES)
def test_loss_and_gradients(torch, rng, loss, output, targets, options, weighted):
    weights, biases, X = random_network(rng)
    y = TARGETS[targets](rng)
    w = rng.uniform(0, 3, ROWS) if weighted else np.ones(ROWS)
    tW, tb = leaves(torch, weights), leaves(torch, biases)
    A = torch_predict(torch, tW, tb, ["tanh", "identity"], torch.tensor(X))
    row_losses = torch_row_losses(torch, loss, output, A, torch.tensor(y), **options)
    expected = row_losses @ torch.tensor(w) / w.sum()

    value, dW, db = reference.loss_and_gradients(
        weights, biases, ["tanh", output], X, y, loss, w if weighted else None, **options
    )
    assert_all_close([value, *dW, *db], [expected, *torch.autograd.grad(expected, tW + tb)])


@pytest.mark.parametrize("hidden", ELEMENT_WISE)
def test_float32_stays_float32(rng, hidden):
    weights, biases, X = random_network(rng, np.float32)
    for loss, output, targets, options in LOSSES:
        network = (weights, biases, [hidden, output], X)
        _, dW, db = reference.loss_and_gradients(
            *network, TARGETS[targets](rng), loss, np.ones(ROWS), **options
        )
        results = [*dW, *db, reference.predict(*network), reference.jacobian(*network)]
        assert all(result.dtype == np.float32 for result in results)


@pytest.mark.parametrize(
    ("output", "loss", "y", "expected"),
    [("softmax", "cross_entropy", [1], 2e4), ("sigmoid", "binary_cross_entropy", [[0, 1]], 1e4)],
)
def test_cross_entropies_survive_huge_scores(output, loss, y, expected):
    network = ([np.array([[1e4, -1e4]])], [np.zeros(2)], [output])
    value, (dW,), _ = reference.loss_and_gradients(*network, np.ones((1, 1)), np.array(y), loss)
    assert value == expected
    assert np.isfinite(dW).all()


@pytest.mark.parametrize(("weight_decay", "clip_norm"), [(0.0, None), (0.1, 0.5)])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"betas": (0.8, 0.95), "eps": 1e-3}),
        ("AdamW", {}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.5}),
    ],
)
def test_fit_follows_pytorch(torch, rng, name, settings, weight_decay, clip_norm):
    weights, biases, X = random_network(rng)
    y = TARGETS["real"](rng)
    w = rng.uniform(0, 3, ROWS)
    w[4:8] = 0  # the whole second batch
    activations = ["tanh", "identity"]
    settings = {"lr": 0.02, "weight_decay": weight_decay, **settings}

    tW, tb = leaves(torch, weights), leaves(torch, biases)
    torch_optimizer = getattr(torch.optim, name)(tW + tb, **settings)
    expected_losses = np.zeros(3)
    for epoch in range(3):
        for rows in [slice(0, 4), slice(8, None)]:
            Z = torch_predict(torch, tW, tb, activations, torch.tensor(X[rows]))
            losses = (Z - torch.tensor(y[rows])).square().mean(1) * torch.tensor(w[rows] / w.mean())
            torch_optimizer.zero_grad()
            losses.mean().backward()
            if clip_norm:
                torch.nn.utils.clip_grad_norm_(tW + tb, clip_norm)
            torch_optimizer.step()
            expected_losses[epoch] += losses.sum().item() / ROWS

    optimizer = getattr(reference, name)(clip_norm=clip_norm, **settings)
    epoch_losses = reference.fit(
        weights, biases, activations, X, y,
        epochs=3, batch_size=4, optimizer=optimizer, loss="mse", sample_weight=w,
    )  # fmt: skip
    assert_allclose(epoch_losses, expected_losses)
    assert_all_close(weights + biases, tW + tb)


def test_a_shuffled_epoch_visits_every_row_once(rng):
    weights, biases, X = random_network(rng)
    problem = (weights, biases, ["relu", "identity"], X, TARGETS["real"](rng))
    losses = reference.fit(*problem, epochs=2, batch_size=4, optimizer=reference.SGD(0), rng=rng)
    assert_allclose(losses, reference.loss_and_gradients(*problem)[0])
