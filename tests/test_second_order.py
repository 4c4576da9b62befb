"""SOAP and BFGS, against the reference and outside implementations."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import optimize, sparse

import fastmlp as fm
from fastmlp import reference
from support import assert_close, examples, flat, for_reference, network


def train_reference(net, X, y, steps, **settings):
    W, b, activations = for_reference(net)
    soap = reference.SOAP(**settings)
    reference.fit(W, b, activations, X, y, epochs=steps, batch_size=len(X), optimizer=soap)
    return flat(W, b)


# An eigenbasis is only defined where the gradient has full rank, give or take one direction.
@pytest.mark.parametrize("sizes", [[5, 6], [3, 4, 5], [19, 20, 20]])
@pytest.mark.parametrize(
    "settings", [{}, {"betas": (0.8, 0.9), "refresh": 3, "weight_decay": 0.3, "clip_norm": 0.2}]
)
def test_soap_follows_the_reference(sizes, settings, build):
    net = network(sizes)
    X, y = examples(net, 200)
    expected = train_reference(net, X, y, 25, **settings)
    net.fit(X, y, epochs=25, batch_size=200, optimizer=fm.SOAP(**settings))
    np.testing.assert_allclose(net.get_parameters(), expected, atol=1e-6)


@pytest.mark.parametrize("sizes", [[3, 40, 1], [70, 140, 66], [1, 1]])
def test_soap_follows_the_reference_from_the_same_eigenbases(sizes, dtype, build, monkeypatch):
    net, probe = network(sizes, dtype=dtype), network(sizes, dtype=dtype)
    (X, y), settings = examples(net, 200), {"eps": 1e-3, "refresh": 100}
    probe.step(X, y, optimizer=fm.SOAP(**settings))
    bases = (part.T for name, part in probe.state.memory.arrays().items() if "basis" in name)

    def our_eigenvectors(covariance):
        basis = next(bases) if len(covariance) > 1 else np.eye(1)
        values = np.linalg.eigvalsh(covariance)
        assert_close(basis.T @ covariance @ basis, np.diag(values), dtype)
        return values, basis

    monkeypatch.setattr(np.linalg, "eigh", our_eigenvectors)
    expected = train_reference(net, X, y, 6, **settings)
    net.fit(X, y, epochs=6, batch_size=200, optimizer=fm.SOAP(**settings), shuffle=False)
    assert_close(net.get_parameters(), expected, dtype)


def test_soap_follows_pytorch_optimizer():
    torch, outside = pytest.importorskip("torch"), pytest.importorskip("pytorch_optimizer")
    net = network([4, 5], output="tanh", dtype="float32")
    layer = torch.tensor(np.vstack([*net.weights, *net.biases]), requires_grad=True)
    soap = outside.SOAP([layer], 0.01, (0.95, 0.99), weight_decay=0, precondition_frequency=4)
    for step in range(20):
        X, y = examples(net, 50, seed=step)
        soap.zero_grad()
        outputs = torch.tanh(torch.from_numpy(X) @ layer[:-1] + layer[-1])
        (outputs - torch.from_numpy(y)).square().mean().backward()
        soap.step()  # whose first call moves nothing
        net.step(X, y, optimizer=fm.SOAP(0.01 if step else 0, refresh=4))
    np.testing.assert_allclose(net.get_parameters(), layer.detach().numpy().ravel(), atol=1e-4)


def smooth_problem(rng, rows=400):
    X = rng.uniform(-1, 1, (rows, 3))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2


def test_soap_beats_adam_step_for_step(rng):
    losses = []
    for kind in (fm.Adam, fm.SOAP):
        net, schedule = fm.MLP([3, 32, 32, 1], "silu", seed=0), fm.schedules.cosine(0.01)
        losses.append(net.fit(*smooth_problem(rng), epochs=150, optimizer=kind(schedule)).loss[-1])
    assert losses[1] < losses[0] / 4


def test_soap_rotates_no_side_that_is_too_wide(rng):
    net = fm.MLP([2000, 8, 600, 1], seed=0)
    X = sparse.random_array((200, 2000), density=0.01, random_state=rng).tocsr()
    history = net.fit(X, X @ rng.normal(size=2000), epochs=20, optimizer=fm.SOAP())
    assert history.loss[-1] < history.loss[0] / 10
    bases = [part.shape for name, part in net.state.memory.arrays().items() if "basis" in name]
    assert bases == [(8, 8), (9, 9)]


def test_soap_reports_divergence():
    net = network([3, 8, 1], "exp", dtype="float32")
    with pytest.raises(ValueError, match="diverged"):
        net.fit(*examples(net, 50), optimizer=fm.SOAP(1e3, refresh=1))
    assert np.isfinite(net.get_parameters()).all()


def test_soap_is_safe_with_no_gradient_and_with_one_row():
    net = fm.MLP.from_weights([np.zeros((2, 3)), np.zeros((3, 1))], [np.zeros(3), [1.0]])
    assert net.fit([[0, 0]], [1], epochs=30, optimizer=fm.SOAP()).loss[-1] == 0
    assert net.fit([[1, 2]], [1.1], epochs=300, optimizer=fm.SOAP()).loss[-1] < 1e-4


@pytest.mark.parametrize("optimizer", [fm.SOAP(refresh=4), fm.BFGS()], ids=repr)
def test_threads_calls_and_files_change_no_bit(optimizer, dtype, tmp_path):
    def fit(net, epochs, threads):
        net.fit(*examples(net, 300), epochs=epochs, optimizer=optimizer, threads=threads)
        return net

    whole = fit(network([5, 40, 33, 1], dtype=dtype), 6, 1)
    pieces = fit(network([5, 40, 33, 1], dtype=dtype), 1, 2)
    fit(pieces, 2, 5).save(tmp_path / "net")
    pieces = pickle.loads(pickle.dumps(fit(fm.load(tmp_path / "net"), 1, 3)))
    np.testing.assert_equal(fit(pieces, 2, None).__getstate__(), whole.__getstate__())


def test_bfgs_steps_along_the_references_directions(rng):
    net, (X, y), path = network([3, 9, 1]), smooth_problem(rng), []

    def note(*_):
        path.append((net.get_parameters(), flat(*net.loss_and_gradients(X, y)[1:])))

    note()
    history = net.fit(X, y, epochs=30, optimizer=fm.BFGS(), callbacks=note)
    assert (np.diff(history.loss) < 0).all()
    H = np.eye(net.n_parameters)
    for (x, g), (next_x, next_g) in itertools.pairwise(path):
        step, direction = next_x - x, -H @ g
        unit = direction / np.linalg.norm(direction)
        np.testing.assert_allclose(step / np.linalg.norm(step), unit, atol=1e-7)
        H = reference.bfgs_update(H, step, next_g - g)


def test_bfgs_finds_scipys_minimum(rng):
    net = network([6, 3], output="softmax")
    X, y = examples(net, 100)
    copy = pickle.loads(pickle.dumps(net))

    def loss_and_gradient(w):
        copy.set_parameters(w)
        loss, *gradients = copy.loss_and_gradients(X, y)
        return loss + 0.05 * w @ w, flat(*gradients) + 0.1 * w

    expected = optimize.minimize(loss_and_gradient, net.get_parameters(), jac=True, tol=1e-9)
    history = net.fit(X, y, epochs=500, optimizer=fm.BFGS(1e-8, weight_decay=0.1))
    assert history.stop_reason == "tolerance"
    np.testing.assert_allclose(net.get_parameters(), expected.x, atol=1e-6)


def test_bfgs_beats_lbfgs_and_follows_new_data(rng):
    losses, (X, y) = [], smooth_problem(rng)
    for optimizer in (fm.LBFGS(tolerance=0), fm.BFGS()):
        net = network([3, 12, 12, 1])
        losses.append(net.fit(X, y, epochs=600, optimizer=optimizer).loss[-1])
    assert losses[1] < losses[0] / 20
    assert net.fit(X, y + 0.1 * X[:, 0], epochs=300, optimizer=fm.BFGS()).loss[-1] < losses[0]


def test_bfgs_follows_a_callback_that_writes(rng):
    net = network([3, 1])

    def disturb(net, history):
        if len(history.loss) == 2:
            net.biases[0][:] = 50

    X = rng.normal(size=(20, 3))
    assert net.fit(X, X[:, 0], optimizer=fm.BFGS(), callbacks=disturb).loss[-1] < 1e-15


def test_bfgs_recovers_from_a_trial_that_overflows(rng):
    net, X = network([1, 1], output="exp", dtype="float32"), rng.uniform(0, 40, (50, 1))
    net.set_parameters([-1, 0])
    assert net.fit(X, np.exp(X / 40), loss="mse", optimizer=fm.BFGS()).loss[-1] < 0.5


def test_a_network_too_large_for_bfgs_is_refused():
    with pytest.raises(ValueError, match=r"too large for BFGS.*251,001 parameters.*SOAP"):
        fm.MLP([500, 500, 1]).fit(np.zeros((1, 500)), [0], optimizer=fm.BFGS())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"epochs": 2}, "epochs"),
        ({"epochs": 2, "optimizer": fm.BFGS()}, "epochs"),
        ({"epochs": 2, "optimizer": fm.LBFGS()}, "epochs"),
        ({"callbacks": lambda *_: True, "optimizer": fm.BFGS()}, "callback"),
        ({"callbacks": lambda *_: True, "optimizer": fm.LBFGS()}, "callback"),
        ({"validation": 0.2, "patience": 2, "optimizer": fm.SGD(0)}, "patience"),
        ({"optimizer": fm.BFGS(1e-4)}, "tolerance"),
        ({"optimizer": fm.LBFGS(tolerance=1e-4)}, "tolerance"),
        ({"optimizer": fm.BFGS(0)}, "stalled"),
    ],
)
def test_the_history_says_why_a_run_stopped(options, reason):
    net = network([6, 2])
    assert net.fit(*examples(net, 40), **options).stop_reason == reason
