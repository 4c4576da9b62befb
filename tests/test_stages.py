"""Networks with embedding, scale and transform stages, ensembles, and training side by side."""

import numpy as np
import pytest

from fastmlp import reference
from fastmlp._core.description import Table, dense, embedding, scale, transform
from fastmlp._core.records import Data, Objective, Rule
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State
from fastmlp.training.descent import Descent, Epoch, Learner
from support import assert_close, finite_differences

TABLES = [Table(7, anchor=2), Table(2, anchor=1), Table(90), Table(3, anchor=0)]
MSE = Objective("mse", 1.0)
CURVES = [lambda x: x, np.arcsinh, np.sinh, np.exp]


def filled(stages, rng, dtype="float64"):
    state = State(stages, np.dtype(dtype))
    for name, group in state.groups.items():
        is_curves = name.startswith("curves")
        group[...] = np.arange(len(group)) % 4 if is_curves else rng.normal(0, 0.5, group.shape)
    return state


def embedded_network(rng, dtype="float64", tables=TABLES, passed=3, hidden=5):
    first = embedding(len(tables) + passed, tables)
    last = [dense(first.outputs, hidden, "tanh"), dense(hidden, 1, "identity")]
    return filled([first, scale(first.outputs), *last], rng, dtype)


def transformed_network(rng, inputs=5, outputs=6, dtype="float64"):
    inner = [dense(inputs, 40, "tanh"), dense(40, outputs, "identity")]
    return filled([transform(inputs), *inner, transform(outputs)], rng, dtype)


def rows_for(state, count, rng):
    """Positions that overshoot both ends of each table, and then plain inputs."""
    X = rng.normal(size=(count, state.engine.n_inputs))
    for column, (role, shape, _) in enumerate(state.stages[0].groups):
        if role == "tables":
            X[:, column] = rng.uniform(-1, shape[0], count)
    return Data(X.astype(state.dtype), rng.normal(size=(count, state.engine.n_outputs)))


def evaluate(state, Z):
    for stage, arrays in state.describe().by_stage():
        arrays = [array.astype(float) for array in arrays]
        if stage.kind == "dense":
            Z = reference.dense_forward(Z, *arrays, stage.activation)
        elif stage.kind == "scale":
            Z = Z * arrays[0]
        elif stage.kind == "embedding":
            curves = [(Z[:, at], curve) for at, table in enumerate(arrays) for curve in table.T]
            found = [np.interp(x, np.arange(len(curve)), curve) for x, curve in curves]
            Z = np.column_stack([*found, Z[:, len(arrays) :]])
        else:
            curves, centres, rates, gains, offsets = arrays
            columns = zip(curves.astype(int), ((Z - centres) * rates).T, strict=True)
            Z = np.column_stack([CURVES[curve](x) for curve, x in columns]) * gains + offsets
    return Z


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
    assert_close(state.engine.predict(X, None, None), evaluate(state, X), dtype)


@pytest.mark.parametrize("ends", [(1, 1), (5, 6), (300, 19)])
def test_outputs_match_the_transforms(ends, dtype, build, rng):
    state = transformed_network(rng, *ends, dtype)
    X = rows_for(state, 70, rng).X
    assert_close(state.engine.predict(X, None, None), evaluate(state, X), dtype)
    X[3, -1] = np.inf
    assert state.engine.predict(X, None, None) is None


@pytest.mark.parametrize("make", [embedded_network, transformed_network])
@pytest.mark.parametrize("rows", [2, 30, 900])
def test_gradients_against_finite_differences(make, rows, build, rng):
    state = make(rng)
    data = rows_for(state, rows, rng)
    gradient = gradient_of(state, data)

    def loss_at(parameters):
        state.set_flat(parameters)
        return state.engine.measure(data, MSE, None, None, None)

    expected = finite_differences(loss_at, state.get_flat())
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        embedded_network,
        transformed_network,
        lambda rng: transformed_network(rng, 6, 5),
        lambda rng: filled([embedding(5, TABLES), dense(17, 9, "silu")], rng),
    ],
)
def test_every_kind_of_stage_has_a_jacobian_and_a_hessian(make, isa, rng):
    state = make(rng)
    engine, X = state.engine, rows_for(state, 40, rng).X
    jacobians, hessians = (engine.differentiate(X, order, None) for order in (1, 2))
    for row in (0, 39):
        first = finite_differences(lambda x: engine.predict(x, None, 1), X[row])
        second = finite_differences(lambda x: engine.differentiate(x, 1, 1), X[row])
        np.testing.assert_allclose(jacobians[row], first, atol=1e-6)
        np.testing.assert_allclose(hessians[row], second, atol=1e-6)


def descend(learners, epochs, threads=None):
    Descent(learners, [epochs], threads).run(lambda _: False)


def test_groups_have_their_own_rates_and_numbers_move_by_their_differences(isa, rng):
    state = embedded_network(rng)
    data = rows_for(state, 30, rng)
    scales = rng.random((len(state.groups), 2))
    gradients = state.engine.split(gradient_of(state, data))
    expected = []
    for (name, values), gradient, (rate, decay) in zip(
        state.groups.items(), gradients, scales, strict=True
    ):
        if (anchor := state.described_groups[name].anchor) is not None:
            # Entry k is the sum of the differences from the anchor to k.
            k, j = np.ogrid[: len(values), : len(values)]
            sums = 1.0 * ((j - anchor) * (k - j) >= 0)
            gradient = sums @ sums.T @ gradient
        expected.append(values - 0.1 * rate * (gradient + 0.3 * decay * values))
    rule = Rule("plain", weight_decay=0.3)
    descend([Learner(state, MSE, rule, 30, group_scales=scales)], [Epoch(data, 0.1)])
    assert_close(list(state.groups.values()), expected, "float64")


@pytest.mark.parametrize("method", ["adam", "soap"])
def test_transforms_never_train(method, rng):
    state = transformed_network(rng)
    before, rule = state.describe().arrays, Rule(method, 0.9, 0.9, 1e-8, 0.1)
    descend([Learner(state, MSE, rule, 5)], [Epoch(rows_for(state, 30, rng), 0.01)])
    moved = [not np.array_equal(*pair) for pair in zip(before, state.groups.values(), strict=True)]
    assert moved == [group.trains for group in state.described_groups.values()]


def test_the_engine_averages_the_weights(isa, rng):
    state = embedded_network(rng)
    data, average = rows_for(state, 8, rng), state.engine.new_block()
    learner, expected = Learner(state, MSE, Rule("plain"), 1, average=average), 0
    for share in (1, 1 / 2, 0.4, 0.4):  # a plain mean at first
        descend([learner], [Epoch(data, 0.01, average_rate=0.05)])
        expected += share * (state.engine.parameters - expected)
    assert_close(average, expected, "float64")


@pytest.mark.parametrize("method", ["adam", "soap"])
def test_networks_side_by_side_learn_what_they_would_alone(method, isa):
    def learners():
        states = [embedded_network(np.random.default_rng(n), hidden=n) for n in (5, 70, 33)]
        return [Learner(one, MSE, Rule(method, 0.9, 0.9, 1e-8), 64, True, 0.1) for one in states]

    together, alone = learners(), learners()
    epochs = [
        Epoch(rows_for(alone[0].state, n, np.random.default_rng(0)), 0.01) for n in (9, 900, 99)
    ]
    descend(together, epochs, threads=2)
    for learner, epoch, other in zip(alone, epochs, together, strict=True):
        descend([learner], [epoch])
        np.testing.assert_array_equal(learner.state.get_flat(), other.state.get_flat())


@pytest.mark.parametrize("rows", [0, 1, 700])
def test_an_ensemble_predicts_the_mean(rows, dtype, build, rng):
    states = [embedded_network(rng, dtype, hidden=hidden) for hidden in (5, 70, 33)]
    X = rows_for(states[0], rows, rng).X
    expected = np.mean([state.engine.predict(X, None, 1) for state in states], 0, np.float64)
    np.testing.assert_allclose(Ensemble(states).predict(X, None), expected, atol=1e-5)


@pytest.mark.parametrize("make", [embedded_network, transformed_network])
def test_export_and_restore(make, rng):
    state = make(rng)
    restored = State.restore(*state.export(training_state=True))
    assert restored.stages == state.stages
    np.testing.assert_equal(restored.groups, state.groups)
