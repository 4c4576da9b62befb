"""The embedding and scale stages that the tabular estimators use."""

import numpy as np
import pytest

from fastmlp import reference
from fastmlp._core.records import Data, Objective, Rule, Table
from fastmlp._state import State, flat_views
from support import assert_close, finite_differences

TABLES = [Table(7, anchor=2), Table(2, anchor=1), Table(90), Table(3, anchor=0)]
MSE = Objective("mse", 1.0)


def embedded_network(rng, dtype="float64", tables=TABLES, passed=3, hidden=5):
    state = State([4 * len(tables) + passed, hidden, 1], "tanh", "identity", dtype, 0, tables)
    state.fill(state.engine.parameters, rng.normal(0, 0.5, state.size))
    return state


def rows_for(state, count, rng):
    """Positions that overshoot both ends of each table, and then plain inputs."""
    X = rng.normal(size=(count, state.engine.sizes[0]))
    for column, (entries, anchor) in enumerate(state.tables):
        positions = rng.uniform(-1, entries, count)
        X[:, column] = positions.round() if anchor is None else positions
    return Data(X.astype(state.dtype), rng.normal(size=(count, 1)))


def gradient_of(state, data):
    gradient = np.empty(state.size, state.dtype)
    state.engine.measure(data, MSE, gradient, None, None)
    return gradient


@pytest.mark.parametrize(
    ("tables", "passed"), [(TABLES, 3), (TABLES, 0), ([], 1), (TABLES * 40, 9)]
)
def test_outputs_match_interpolation(tables, passed, dtype, build, rng):
    state = embedded_network(rng, dtype, tables, passed)
    X = rows_for(state, 70, rng).X
    W0, b0, W1, b1, scale, *entries = (group.astype(float) for group in state.groups)
    features = [
        np.interp(X[:, column], np.arange(len(curve)), curve)
        for column, table in enumerate(entries)
        for curve in table.reshape(-1, 4).T
    ]
    Z = np.column_stack([*features, X[:, len(tables) :]]) * scale
    expected = reference.predict([W0, W1], [b0, b1], ["tanh", "identity"], Z)
    assert_close(state.engine.predict(X, None, None), expected, dtype)


@pytest.mark.parametrize("rows", [2, 30, 900])
def test_gradients_against_finite_differences(rows, build, rng):
    state = embedded_network(rng)
    data = rows_for(state, rows, rng)
    gradient = gradient_of(state, data)

    def loss_at(parameters):
        state.fill(state.engine.parameters, parameters)
        return state.engine.measure(data, MSE, None, None, None)

    expected = finite_differences(loss_at, state.flatten(state.engine.parameters))
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


def test_groups_have_their_own_rates_and_numbers_move_by_their_differences(isa, rng):
    state = embedded_network(rng)
    data = rows_for(state, 30, rng)
    scales = rng.random((len(state.groups), 2))
    gradients = flat_views(state.engine, gradient_of(state, data))
    expected = []
    anchors = [None] * 5 + [table.anchor for table in TABLES]
    for values, gradient, (rate, decay), anchor in zip(
        state.groups, gradients, scales, anchors, strict=True
    ):
        if anchor is not None:
            # Entry k is the sum of the differences from the anchor to k.
            k, j = np.ogrid[: len(values) // 4, : len(values) // 4]
            sums = 1.0 * ((j - anchor) * (k - j) >= 0)
            gradient = (sums @ sums.T @ gradient.reshape(-1, 4)).ravel()
        expected.append(values - 0.1 * rate * (gradient + 0.3 * decay * values))
    rule = Rule("plain", weight_decay=0.3)
    state.engine.train(data, MSE, rule, state.moments_for(rule), 0.1, scales, 30, None, 0, None)
    assert_close(state.groups, expected, "float64")


def test_export_and_restore(rng):
    state = embedded_network(rng)
    restored = State.restore(*state.export(training_state=True))
    assert restored.tables == TABLES
    np.testing.assert_equal(restored.named_groups(), state.named_groups())
