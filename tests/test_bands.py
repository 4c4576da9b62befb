"""Networks whose first hidden layer is wide enough for threads to own parts of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlp as fm
from support import ACTIVATIONS, RULES, assert_follows_reference, examples, network

SHAPES = [
    ([70, 131, 1], 90),  # two bands, and outputs by dot products
    ([41, 300, 10], 100),  # two, and outputs by the microkernel
    ([9, 523, 141, 30, 2], 150),  # four, with later stages and two blocks of rows
    ([3, 1100, 280, 1], 13),  # eight, and an owner has several tiles
    ([300, 270, 40], 2),  # the backward pass by dot products
]


def trained(sizes, activation, dtype, threads, rows, **settings):
    net = network(sizes, activation, dtype=dtype)
    history = net.fit(*examples(net, rows), epochs=2, threads=threads, **settings)
    return [history.loss, net.get_parameters()]


@pytest.mark.parametrize(("sizes", "batch_size"), SHAPES)
@pytest.mark.parametrize("rule", [0, 1, 3, 7])
def test_they_follow_the_reference(sizes, batch_size, rule, isa, rng):
    net = network(sizes)
    X, y = examples(net, 9 * batch_size + 1)
    name, rule = RULES[rule]
    rule = rule | {"lr": rule["lr"] / 20}
    assert_follows_reference(net, X, y, name, rule, batch_size, rng.integers(3, size=len(X)), 2)


@pytest.mark.parametrize(("sizes", "batch_size"), SHAPES)
def test_same_bits_at_any_thread_count(sizes, batch_size, dtype, isa):
    arguments = {"rows": 9 * batch_size + 1, "batch_size": batch_size, "dropout": 0.2}
    alone = trained(sizes, "relu", dtype, 1, **arguments)
    for threads in (2, 3, 4, 8, 16):
        np.testing.assert_equal(trained(sizes, "relu", dtype, threads, **arguments), alone)


@settings(max_examples=30)
@given(
    st.tuples(st.integers(1, 150), st.integers(120, 600), st.integers(1, 150)),
    st.lists(st.integers(1, 40), max_size=2),
    st.integers(1, 270),
    st.sampled_from(ACTIVATIONS[1:-1]),
    st.sampled_from([2, 4, 8]),
)
def test_same_bits_for_any_shape(front, rest, batch_size, activation, threads):
    arguments = {
        "rows": 8 * batch_size + 3,
        "batch_size": batch_size,
        "optimizer": fm.Adam(weight_decay=0.01),
    }
    np.testing.assert_equal(
        trained([*front, *rest], activation, "float32", threads, **arguments),
        trained([*front, *rest], activation, "float32", 1, **arguments),
    )


def test_an_epoch_leaves_the_weights_and_moments_that_single_steps_do():
    net, stepped = network([60, 200, 3]), network([60, 200, 3])
    X, y = examples(net, 1000)
    net.fit(X[:900], y[:900], epochs=1, batch_size=100, shuffle=False, threads=2)
    net.step(X[900:], y[900:], threads=1)
    for top in range(0, 1000, 100):
        stepped.step(X[top : top + 100], y[top : top + 100], threads=1)
    np.testing.assert_array_equal(net.get_parameters(), stepped.get_parameters())


def test_divergence_keeps_the_steps_before_it():
    results = []
    for threads in (1, 2):
        net = network([60, 200, 3], dtype="float32")
        X, y = examples(net, 1000)
        y[850] = 1e30
        with pytest.raises(ValueError, match="diverged"):
            net.fit(X, y, epochs=1, batch_size=100, shuffle=False, threads=threads)
        results.append(net.get_parameters())
    np.testing.assert_array_equal(*results)
