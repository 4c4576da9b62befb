"""What several test files share."""

import subprocess
import sys
import textwrap

import numpy as np
from scipy import sparse

import fastmlp as fm
from fastmlp import reference
from fastmlp._core import description
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State

ACTIVATIONS = [
    "identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu",
    "gelu", "silu", "mish", "softplus", "sin", "exp",
]  # fmt: skip
RULES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True, "clip_norm": 0.3}),
    ("Adam", {"lr": 0.01, "eps": 1e-4}),
    ("Adam", {"lr": 0.01, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1, "clip_norm": 0.3}),
    ("AdamW", {"lr": 0.01, "eps": 1e-4, "weight_decay": 0.5}),
    ("RMSprop", {"lr": 0.003, "eps": 1e-3}),
    ("RMSprop", {"lr": 0.003, "alpha": 0.9, "eps": 1e-3, "momentum": 0.5, "weight_decay": 0.1}),
]


def network(sizes, activation="tanh", output="identity", dtype="float64", seed=0):
    """A network whose biases are not zero, so that mistakes with them show."""
    net = fm.MLP(sizes, activation, output, dtype, seed)
    rng = np.random.default_rng(seed)
    net.biases[:] = [rng.normal(0, 0.2, bias.shape) for bias in net.biases]
    return net


def curved_ensemble(inputs, outputs, dtype):
    """Members of several shapes, with every curve at both ends. The first two begin alike."""

    def transform(size, seed):
        constants = np.random.default_rng(seed).uniform(0.2, 0.6, (4, size))
        curves = (np.arange(size) + seed) % float(len(description.CURVES))
        return description.Description([description.transform(size)], [curves, *constants])

    def member(seed, hidden):
        net = network([inputs, *hidden, outputs], "silu", seed=seed)
        parts = transform(inputs, seed // 2), net.state.describe(), transform(outputs, seed)
        return State.from_description(description.chain(parts), dtype)

    return Ensemble(map(member, range(3), [[16, 16], [35], [9, 20, 7]]))


def for_reference(net):
    """The reference's first three arguments, in float64."""
    return (
        [W.astype(np.float64) for W in net.weights],
        [b.astype(np.float64) for b in net.biases],
        [*net.activations, net.output],
    )


def examples(net, rows, seed=1):
    """Inputs, and targets that suit the default loss."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, net.sizes[0])).astype(net.dtype)
    shape = (rows, net.sizes[-1])
    match net.output:
        case "softmax":
            return X, rng.integers(shape[1], size=rows)
        case "sigmoid":
            return X, rng.integers(2, size=shape)
        case "exp":
            return X, rng.poisson(2, size=shape)
    return X, rng.normal(size=shape).astype(net.dtype)


def default_loss(net):
    names = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy", "exp": "poisson"}
    return names.get(net.output, "mse")


def assert_alike(actual, expected, *tolerances, **named_tolerances):
    """`assert_allclose` with `strict`, which NumPy 1 lacks."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, *tolerances, **named_tolerances)


def assert_close(actual, expected, dtype):
    """Arrays, or nested lists of them, agree to rounding, relative to each one's largest entry."""
    if isinstance(expected, list | tuple):
        for part, expected_part in zip(actual, expected, strict=True):
            assert_close(part, expected_part, dtype)
        return
    assert np.shape(actual) == np.shape(expected)
    tolerance = 3e-5 if np.dtype(dtype) == np.float32 else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_matches_reference(net, X, y, threads=None):
    plain, dense = for_reference(net), X.toarray() if sparse.issparse(X) else X
    assert_close(net.predict(X, threads=threads), reference.predict(*plain, dense), net.dtype)
    expected = reference.loss_and_gradients(*plain, dense, y, default_loss(net))
    assert_close(net.loss_and_gradients(X, y, threads=threads), expected, net.dtype)


def assert_follows_reference(net, X, y, name, settings, batch_size, weights=None, threads=None):
    W, b, activations = for_reference(net)
    common = {"epochs": 2, "batch_size": batch_size, "sample_weight": weights}
    expected = reference.fit(
        W, b, activations, X.toarray() if sparse.issparse(X) else X, y,
        optimizer=getattr(reference, name)(**settings), loss=default_loss(net), **common,
    )  # fmt: skip
    optimizer = getattr(fm, name)(**settings)
    history = net.fit(X, y, optimizer=optimizer, shuffle=False, threads=threads, **common)
    assert_close(np.array(history.loss), np.array(expected), net.dtype)
    assert_close(net.get_parameters(), flat(W, b), net.dtype)


def finite_differences(function, point, step=1e-6):
    """The derivative by each entry of a vector, along the last axis."""
    shifts = step * np.eye(len(point))
    slopes = [(function(point + shift) - function(point - shift)) / (2 * step) for shift in shifts]
    return np.stack(slopes, axis=-1)


def flat(weights, biases):
    return np.concatenate(
        [part.ravel() for pair in zip(weights, biases, strict=True) for part in pair]
    )


def run_python(code, *arguments, **options):
    """Run a script in a fresh interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
