"""How `fit` and `step` behave."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest

import fastmlp as fm
from fastmlp._core.records import Data
from fastmlp.training.data import hold_out
from support import ACTIVATIONS, assert_close, examples, flat, network


def assert_same_bits(first, second):
    np.testing.assert_array_equal(first.get_parameters(), second.get_parameters())


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "identity"])
def test_every_activation_learns_from_its_own_initialisation(activation, rng):
    X = rng.normal(size=(600, 2))
    net = fm.MLP([2, 32, 32, 1], activation, "sigmoid", seed=0)
    net.fit(X, X[:, 0] * X[:, 1] > 0, epochs=60, optimizer=fm.Adam(0.01))
    assert np.mean((net(X)[:, 0] > 0.5) == (X[:, 0] * X[:, 1] > 0)) > 0.93


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_initialisation_keeps_the_signal_through_a_deep_network(activation, rng):
    net = fm.MLP([200] * 8, activation, seed=0)
    size = np.sqrt(np.mean(net.trace(rng.normal(size=(100, 200)))[-2].A ** 2))
    assert 0.2 < size < 5


@pytest.mark.parametrize(
    ("sizes", "batch_size"),
    [
        ([30, 300, 280, 5], 3),
        ([30, 300, 280, 5], 20),
        ([30, 300, 140, 5], 150),
        ([9, 70, 70, 5], 700),
    ],
)
@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_same_bits_at_any_thread_count(sizes, batch_size, clip_norm, dtype, build):
    results = []
    for threads in (1, 2, 3, 16):
        net = network(sizes, "gelu", "softmax", dtype)
        X, y = examples(net, 3 * batch_size - 1)
        optimizer = fm.Adam(clip_norm=clip_norm)
        history = net.fit(
            X, y, epochs=2, batch_size=batch_size, optimizer=optimizer, dropout=0.2, threads=threads
        )
        outputs = [net(X, threads=threads), net(X[0], threads=threads), net.jacobian(X, threads)]
        results.append([history.loss, net.get_parameters(), *outputs])
    for other in results[1:]:
        np.testing.assert_equal(other, results[0])


def test_same_bits_when_threads_share_the_columns_of_a_large_block(build):
    results = []
    for threads in (1, 3):
        net = network([3000, 300, 2], "relu", dtype="float32")
        X, y = examples(net, 100)
        net.step(X, y, threads=threads)
        results.append([net.get_parameters(), net(X, threads=threads)])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("carry", ["itself", "pickle", "deepcopy", "file"])
@pytest.mark.parametrize("optimizer", [fm.Adam(), fm.SGD(momentum=0.9), fm.RMSprop(momentum=0.5)])
def test_one_long_call_equals_many_short_ones(carry, optimizer, dtype, tmp_path):
    whole, pieces = (network([5, 20, 9, 2], dtype=dtype) for _ in range(2))
    X, y = examples(whole, 50)
    options = {"batch_size": 16, "dropout": 0.3, "optimizer": optimizer}
    expected, losses = whole.fit(X, y, epochs=4, **options).loss, []
    for _ in range(4):
        losses += pieces.fit(X, y, epochs=1, **options).loss
        if carry == "file":
            pieces.save(tmp_path / "net")
            pieces = fm.load(tmp_path / "net")
        elif carry != "itself":
            pieces = (
                pickle.loads(pickle.dumps(pieces)) if carry == "pickle" else copy.deepcopy(pieces)
            )
    assert losses == expected
    assert_same_bits(whole, pieces)


def test_a_new_rate_takes_effect():
    net = network([3, 4, 1])
    X, y = examples(net, 20)
    net.fit(X, y, epochs=1)
    before = copy.deepcopy(net)
    net.fit(X, y, epochs=1, optimizer=fm.Adam(lr=0))
    assert_same_bits(net, before)


def test_shuffling_visits_every_row_once_in_a_new_order():
    # With one-hot rows and a halving rate, each weight records when its row came.
    def order(net):
        net.set_parameters(np.zeros(41))
        halving = fm.SGD(lambda progress: 0.5 ** round(progress * 40))
        net.fit(np.eye(40), np.full(40, 9.0), epochs=1, batch_size=1, optimizer=halving, loss="mae")
        return -np.log2(net.weights[0][:, 0])

    net = network([40, 1])
    first, second = order(net), order(net)
    assert sorted(first) == sorted(second) == list(range(40))
    assert (first != second).sum() > 30


def test_dropout_drops_its_share_and_keeps_the_mean(dtype, isa):
    units = 3000
    net = fm.MLP.from_weights(
        [np.ones((1, units)), np.zeros((units, 1))], [np.zeros(units), [0]], dtype=dtype
    )
    masks = []
    for _ in range(2):
        net.weights[0], net.weights[1] = np.ones((1, units)), np.zeros((units, 1))
        net.step([1], 100, optimizer=fm.SGD(1), loss="mae", dropout=0.25)
        masks.append(net.weights[1][:, 0].copy())
    np.testing.assert_allclose(np.unique(masks), [0, 4 / 3], rtol=1e-6)
    assert np.mean(masks) == pytest.approx(1, abs=0.03)
    assert abs(np.corrcoef(masks)[0, 1]) < 0.06
    assert abs(np.corrcoef(masks[0][1:], masks[0][:-1])[0, 1]) < 0.06


def test_the_gradient_under_dropout_is_the_derivative_of_its_loss(rng):
    net = network([3, 20, 20, 2])
    X, y = examples(net, 9)
    start, direction = net.get_parameters(), rng.normal(size=net.n_parameters)

    def step_from(parameters):
        twin = copy.deepcopy(net)  # the same random state, so the same units drop
        twin.set_parameters(parameters)
        return twin.step(X, y, optimizer=fm.SGD(1), dropout=0.4), twin.get_parameters()

    rise = step_from(start + 1e-6 * direction)[0] - step_from(start - 1e-6 * direction)[0]
    assert (start - step_from(start)[1]) @ direction == pytest.approx(rise / 2e-6, rel=1e-6)


def test_whole_weights_equal_repeated_rows(rng):
    net = network([3, 5, 4], output="softmax")
    X, y = examples(net, 30)
    counts = rng.integers(4, size=30)
    repeated = net.loss_and_gradients(X.repeat(counts, 0), y.repeat(counts))
    assert_close(net.loss_and_gradients(X, y, sample_weight=counts), repeated, "float64")


def test_a_batch_of_zero_weights_adds_nothing():
    net, without = network([3, 5, 1]), network([3, 5, 1])
    X, y = examples(net, 4)
    for model in (net, without):
        model.step(X, y)
    assert net.step(X, y, sample_weight=np.zeros(4)) == 0
    assert_same_bits(net, without)
    with pytest.raises(ValueError, match="weights are zero"):
        net.fit(X, y, sample_weight=np.zeros(4))


@pytest.mark.parametrize("online", [False, True])
def test_weights_count_one_row_at_a_time(online):
    net, X, y, weights = network([1, 1]), np.zeros((2, 1)), [0, 1], [1, 3]
    options = {"optimizer": fm.SGD(0.005)}
    if online:
        for row in [0, 1] * 500:
            net.step(X[row], y[row], sample_weight=weights[row], **options)
    else:
        net.fit(X, y, sample_weight=weights, batch_size=1, epochs=500, **options)
    assert net([0])[0] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("form", ["labels", "one-hot", "binary"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 2 / 3, 1: 2}, [2 / 3, 2], "Series"])
def test_class_weights_are_sample_weights(form, class_weight):
    if class_weight == "Series":  # the wheels are tested without pandas
        class_weight = pytest.importorskip("pandas").Series({1: 3, 0: 1})
    net = (
        network([3, 1], output="sigmoid") if form == "binary" else network([3, 2], output="softmax")
    )
    X, labels = examples(net, 8)[0], np.array([0, 0, 1, 0, 0, 0, 1, 0])
    y = np.eye(2)[labels] if form == "one-hot" else labels
    expected = net.loss_and_gradients(X, y, sample_weight=1 + 2 * labels)
    assert_close(net.loss_and_gradients(X, y, class_weight=class_weight), expected, "float64")


def test_quantiles_cover_their_share(rng):
    X = rng.random((4000, 1))
    y = X[:, 0] * rng.normal(size=4000)
    net = fm.MLP([1, 16, 3], seed=0)
    rate = fm.schedules.cosine(0.02)
    net.fit(X, y, epochs=30, loss=fm.Quantile([0.1, 0.5, 0.9]), optimizer=fm.Adam(rate))
    np.testing.assert_allclose((y[:, None] < net(X)).mean(axis=0), [0.1, 0.5, 0.9], atol=0.02)


@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
def test_separated_classes_stay_finite(output):
    net = fm.MLP([1, 8, 2], output=output, seed=0)
    X, y = [[-100], [100]], [[1, 0], [0, 1]]
    assert np.isfinite(net.fit(X, y, epochs=300, optimizer=fm.Adam(1)).loss).all()
    np.testing.assert_allclose(net(X), y, atol=1e-6)


@pytest.mark.parametrize("optimizer", [fm.SGD(10), fm.SGD(1e37, 0.9), fm.Adam(1e30)])
@pytest.mark.parametrize("batch_size", [4, 40])
def test_divergence_says_so_and_leaves_a_usable_network(optimizer, batch_size):
    net = network([3, 16, 16, 1], "relu", dtype="float32")
    X, y = examples(net, 40)
    with pytest.raises(ValueError, match=r"diverged.*Lower the learning rate, or scale"):
        net.fit(X, 100 * y, batch_size=batch_size, optimizer=optimizer)
    assert np.isfinite(net.get_parameters()).all()
    assert np.isfinite(net(X)).all()


def test_divergence_in_the_last_update_is_noticed():
    net = network([3, 16, 1], "relu", dtype="float32")
    before = copy.deepcopy(net)
    with pytest.raises(ValueError, match="diverged"):
        net.fit(*examples(net, 40), epochs=1, optimizer=fm.SGD(1e15))
    assert_same_bits(net, before)


def test_a_step_with_an_infinite_loss_changes_nothing():
    net = network([3, 4, 1], dtype="float32")
    X, y = examples(net, 5)
    net.step(X, y)
    before = net.__getstate__()
    with pytest.raises(ValueError, match="diverged"):
        net.step(X[0], 1e30, optimizer=fm.SGD())
    np.testing.assert_equal(net.__getstate__(), before)


@pytest.mark.parametrize("optimizer", [fm.Adam(), fm.LBFGS()])
def test_a_nan_written_into_the_weights_is_named(optimizer):
    net = network([3, 4, 1])
    net.weights[1][2, 0] = np.nan
    with pytest.raises(ValueError, match=r"weights\.1 contains NaN at row 2"):
        net.fit(*examples(net, 5), optimizer=optimizer)


def test_a_row_of_zero_weight_may_overflow():
    net = fm.MLP.from_weights([[[1.0]]], [[0]], output="exp", dtype="float32")
    masked = net.loss_and_gradients([[1], [9999]], [2, 2], sample_weight=[1, 0])
    assert_close(masked, net.loss_and_gradients([[1]], [2]), "float32")


def test_a_step_that_would_overflow_stores_nothing_infinite():
    net = network([3, 4, 1], dtype="float32")
    X, y = examples(net, 5)
    with pytest.raises(ValueError, match="diverged"):
        net.step(X, 1e6 * y, optimizer=fm.SGD(1e37))
    assert np.isfinite(net.get_parameters()).all()


def test_moments_of_dead_units_reach_zero_not_a_subnormal():
    net = network([2, 8, 1], "relu", dtype="float32")
    X, y = examples(net, 8)
    optimizer = fm.Adam(betas=(0.9, 0.95))
    net.fit(X, y, epochs=3, optimizer=optimizer)
    net.biases[0][:] = -100
    net.fit(X, y, epochs=2500, optimizer=optimizer)
    moments = np.abs(net.state.memory.block)
    assert not ((moments > 0) & (moments < np.finfo(np.float32).tiny)).any()
    assert not net.state.memory.arrays()["optimizer.weights.0.first_moment"].any()


def overfit(**options):
    net = network([10, 64, 1], "relu")
    held_out = examples(net, 40, seed=2)
    history = net.fit(*examples(net, 30), optimizer=fm.Adam(0.01), validation=held_out, **options)
    return net, held_out, history


@pytest.mark.parametrize("patience", [None, 5, 1000])
def test_the_best_weights_are_restored(patience):
    net, held_out, history = overfit(epochs=60, patience=patience)
    assert history.best_epoch == np.argmin(history.validation_loss) < 50
    assert len(history.loss) == (history.best_epoch + 6 if patience == 5 else 60)
    assert net.loss_and_gradients(*held_out)[0] == pytest.approx(min(history.validation_loss))


@pytest.mark.parametrize("metric", ["mae", lambda y, predicted: np.abs(y - predicted).mean()])
def test_a_chosen_metric_decides(metric):
    net, (X, y), history = overfit(epochs=30, metric=metric)
    assert np.abs(net(X) - y).mean() == pytest.approx(min(history.validation_metric))


def test_accuracy_is_better_when_higher(rng):
    X = rng.normal(size=(300, 2))
    net = fm.MLP([2, 8, 2], output="softmax", seed=0)
    history = net.fit(X, X[:, 0] > 0, validation=0.2, metric="accuracy", optimizer=fm.Adam(0.01))
    assert history.validation_metric[history.best_epoch] == max(history.validation_metric) > 0.9


def test_the_held_out_share_is_stratified_stable_and_never_trained_on():
    net = network([101, 3], output="softmax")
    X, y = np.eye(101), np.repeat([0, 1, 2], [80, 20, 1])
    _, held_out = hold_out(net.state, Data(X, y[:, None]), 0.25)
    assert np.bincount(y[held_out.rows], minlength=3).tolist() == [20, 5, 0]
    before = net.weights[0].copy()
    for _ in range(2):
        net.fit(X, y, epochs=2, validation=0.25)
    untouched = np.flatnonzero((net.weights[0] == before).all(axis=1))
    np.testing.assert_array_equal(untouched, held_out.rows)


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    net, seen = network([3, 1]), []
    X, y = examples(net, 5)

    def watch(model, history):
        seen.append(model(X))
        return len(history.loss) == 3

    assert len(net.fit(X, y, callbacks=[watch]).loss) == len(seen) == 3
    np.testing.assert_array_equal(seen[-1], net(X))


@pytest.mark.parametrize(
    ("terminal", "long", "progress", "shown"),
    [
        (True, True, None, True),
        (True, False, None, False),
        (False, True, None, False),
        (True, True, False, False),
        (False, False, True, True),
    ],
)
def test_when_the_progress_bar_shows(terminal, long, progress, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("fastmlp.training.progress._PATIENCE_SECONDS", -1 if long else 1e9)
    net = network([3, 1])
    net.fit(*examples(net, 5), epochs=3, progress=progress)
    assert ("3/3" in stream.getvalue() and "loss=" in stream.getvalue()) == shown


def test_a_bare_redirect_of_stderr_gets_no_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", object())
    monkeypatch.setattr("fastmlp.training.progress._PATIENCE_SECONDS", -1)
    net = network([3, 1])
    assert len(net.fit(*examples(net, 5), epochs=2).loss) == 2


def test_history_plots_both_losses():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    history = overfit(epochs=5)[2]
    lines = history.plot(figure.subplots()).get_lines()
    assert [list(line.get_ydata()) for line in lines[:2]] == [history.loss, history.validation_loss]


def test_writes_into_parameters_take_effect():
    net = network([3, 20, 20, 1])
    X, y = examples(net, 30)
    net.fit(X, y, epochs=1)
    net.weights[1][2] = 0.5
    net.weights[2] *= 2
    net.biases[0] = np.ones(20)
    assert net.weights[1][2, 0] == 0.5
    assert net.biases[0][0] == 1
    rebuilt = fm.MLP.from_weights(net.weights, net.biases, "tanh")
    np.testing.assert_equal(net.loss_and_gradients(X, y), rebuilt.loss_and_gradients(X, y))
    np.testing.assert_array_equal(net.get_parameters(), flat(net.weights, net.biases))
    with pytest.raises(AttributeError):
        net.weights = []
    with pytest.raises(TypeError, match="fixed"):
        net.weights.reverse()
    copy.deepcopy(net.weights)[0][:] = 7
    assert not (net.weights[0] == 7).any()
    with pytest.raises(ValueError, match=r"weights\[0\] has shape"):
        net.weights[0] = np.ones(20)


def test_repr_shows_the_layers():
    text = "MLP([4, 8, 6, 3], activation=['relu', 'tanh'], output='softmax', dtype='float32')"
    assert repr(fm.MLP([4, 8, 6, 3], ["relu", "tanh"], "softmax")) == text
