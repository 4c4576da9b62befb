"""Trajectories against the reference and PyTorch; schedules; L-BFGS."""

import dataclasses
import pickle

import numpy as np
import pytest
from scipy import sparse

import fastmlp as fm
from support import RULES, assert_close, assert_follows_reference, examples, network


@pytest.mark.parametrize(("name", "settings"), RULES)
def test_every_rule_follows_the_reference(name, settings, dtype, build):
    net = network([7, 70, 61, 3], output="softmax", dtype=dtype)
    assert_follows_reference(net, *examples(net, 97), name, settings, 32)


@pytest.mark.parametrize("batch_size", [1, 3, 5, 17, 200, 409, 5000])
@pytest.mark.parametrize("sizes", [[5, 1], [6, 20, 2], [50, 210, 133, 2]])
@pytest.mark.parametrize("rule", [3, 4])
def test_every_kind_of_batch_follows_the_reference(batch_size, sizes, rule, build, rng):
    net = network(sizes)
    X, y = examples(net, min(410, 9 * batch_size))
    assert_follows_reference(net, X, y, *RULES[rule], batch_size, rng.integers(3, size=len(X)))


@pytest.mark.parametrize(("features", "batch_size"), [(4, 300), (1100, 2), (1100, 50)])
def test_sparse_training_follows_the_reference(features, batch_size, build, rng):
    net = network([features, 140, 2])
    X, y = examples(net, 2 * batch_size + 1)
    X[rng.random(X.shape) < 0.7] = 0
    assert_follows_reference(net, sparse.csr_matrix(X), y, *RULES[3], batch_size)


@pytest.mark.parametrize(("name", "settings"), RULES)
def test_every_rule_follows_pytorch(name, settings):
    torch = pytest.importorskip("torch")
    net = network([4, 11, 2])
    X, y = examples(net, 12)
    module, theirs = net.to_torch(), dict(settings)
    clip_norm = theirs.pop("clip_norm", None)
    optimizer = getattr(torch.optim, name)(module.parameters(), **theirs)
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(module(torch.tensor(X)), torch.tensor(y))
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(module.parameters(), clip_norm)
        optimizer.step()
        ours = net.step(X, y, optimizer=getattr(fm, name)(**settings))
        assert ours == pytest.approx(loss.item(), rel=1e-11)
    assert_close(net.get_parameters(), fm.MLP.from_torch(module).get_parameters(), "float64")


def test_another_kind_of_optimizer_starts_with_fresh_moments():
    net = network([3, 5, 1])
    X, y = examples(net, 20)
    net.step(X, y, optimizer=fm.SGD(momentum=0.9))
    fresh = fm.MLP.from_weights(net.weights, net.biases, "tanh")
    for model in (net, fresh):
        model.step(X, y, optimizer=fm.Adam())
    np.testing.assert_array_equal(net.get_parameters(), fresh.get_parameters())


def test_a_schedule_sets_the_rate_of_every_step():
    net, stepped = network([3, 5, 1]), network([3, 5, 1])
    X, y = examples(net, 10)
    schedule = fm.schedules.cosine(0.1, warmup=0.3)
    net.fit(X, y, epochs=3, batch_size=5, optimizer=fm.Adam(schedule), shuffle=False)
    for step in range(6):
        rows = slice(step % 2 * 5, step % 2 * 5 + 5)
        stepped.step(X[rows], y[rows], optimizer=fm.Adam(schedule(step / 6)))
    np.testing.assert_array_equal(net.get_parameters(), stepped.get_parameters())


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (fm.schedules.cosine(2, warmup=0.2, final=1), {0: 0, 0.1: 1, 0.2: 2, 0.6: 1.5, 1: 1}),
        (fm.schedules.step(8, factor=0.5), {0: 8, 0.33: 8, 1 / 3: 4, 2 / 3: 2, 0.99: 2}),
        (fm.schedules.one_cycle(25), {0: 1, 0.15: 13, 0.3: 25, 1: 1e-4}),
    ],
)
def test_schedules(schedule, rates):
    schedule = pickle.loads(pickle.dumps(schedule))
    assert [schedule(progress) for progress in rates] == pytest.approx(list(rates.values()))


def test_a_bad_rate_from_a_schedule_is_refused():
    net = network([3, 1])
    with pytest.raises(ValueError, match="schedule gave the rate -1"):
        net.fit(*examples(net, 5), optimizer=fm.SGD(lambda _: -1))


def test_lbfgs_solves_ridge_regression():
    net = network([6, 1])
    X, y = examples(net, 80)
    history = net.fit(X, y, epochs=200, optimizer=fm.LBFGS(weight_decay=0.3))
    design = np.c_[X, np.ones(80)]
    exact = np.linalg.solve(design.T @ design / 40 + 0.3 * np.eye(7), design.T @ y[:, 0] / 40)
    np.testing.assert_allclose(net.get_parameters(), exact, atol=1e-6)
    assert len(history.loss) < 200


def test_lbfgs_counts_iterations_and_ends_on_the_last(dtype):
    net = network([4, 16, 3], output="softmax", dtype=dtype)
    X, y = examples(net, 60)
    history = net.fit(X, y, epochs=7, optimizer=fm.LBFGS())
    assert len(history.loss) == 7
    assert history.loss == sorted(history.loss, reverse=True)
    assert net.loss_and_gradients(X, y)[0] == history.loss[-1]


def test_lbfgs_backs_away_from_an_overflow():
    net = fm.MLP.from_weights([[[0.0]]], [[0]], output="exp", dtype="float32")
    X = np.arange(20, 101)[:, None]
    net.fit(X, np.exp(0.03 * X), optimizer=fm.LBFGS())
    np.testing.assert_allclose(net.get_parameters(), [0.03, 0], atol=0.01)


def test_lbfgs_refuses_a_callback_that_writes():
    net = network([3, 1])
    with pytest.raises(ValueError, match="callback changed"):
        net.fit(*examples(net, 9), optimizer=fm.LBFGS(), callbacks=lambda *_: net.biases[0].fill(9))


def test_settings_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        fm.Adam().lr = 1
    assert dataclasses.replace(fm.AdamW(), weight_decay=0.5).rule.weight_decay == 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fm.SGD(lr=-1), "lr must be at least 0"),
        (lambda: fm.SGD(lr=float("nan")), "lr must be"),
        (lambda: fm.SGD(lr="0.1"), "lr must be a number"),
        (lambda: fm.SGD(nesterov=True), "needs a momentum"),
        (lambda: fm.Adam(betas=(0.9, 1)), "below 1"),
        (lambda: fm.Adam(betas=0.9), "two numbers"),
        (lambda: fm.Adam(eps=0), "eps"),
        (lambda: fm.RMSprop(clip_norm=0), "clip_norm must be above 0"),
        (lambda: fm.Quantile([0.5, 1]), "quantile"),
        (lambda: fm.Huber(0), "delta"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
