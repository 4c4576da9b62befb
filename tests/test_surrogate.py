"""What `Surrogate` learns from runs in raw units, and what it says of its own error."""

import _thread
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import fastmlp as fm
from fastmlp.io import archive
from fastmlp.surrogate import _budget, _members
from support import finite_differences

LOW, HIGH = np.array([1e-3, 1e9, -1]), np.array([3e-3, 1e9 + 2, 1])


@pytest.fixture(autouse=True, scope="module")
def short_fits():
    """A tenth of the usual work, which unlike a time limit gives the same model every time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_budget, "_MOST_SECONDS", 1.0)
        yield


def inputs(rows, seed=0):
    return np.random.default_rng(seed).uniform(LOW, HIGH, (rows, 3))


def bowl(X):
    """Least at (2e-3, 1e9 + 1, 0)."""
    a, b, c = ((X - LOW) / (HIGH - LOW) - 0.5).T
    return 1e6 * (3 + a * a + 2 * b * b + np.sin(2 * c) ** 2 + a * c)


def error(model, function, X=None):
    X = inputs(2000, seed=1) if X is None else X
    y = function(X)
    return np.sqrt(np.mean(np.square((model(X) - y) / y.std(axis=0))))


def fit(X, y, **options):
    given = {name: options.pop(name, None) for name in ("jacobians", "sample_weight")}
    return fm.Surrogate(**{"seed": 0} | options).fit(X, y, **given)


@pytest.fixture(scope="module")
def fitted():
    return fit(inputs(1500), bowl(inputs(1500)), uncertainty=True)


@pytest.mark.parametrize(("rows", "limit"), [(50, 0.2), (300, 0.01), (2000, 1e-3), (30_000, 1e-3)])
def test_raw_units_need_no_care_and_the_error_is_honest(rows, limit):
    model = fit(inputs(rows), bowl(inputs(rows)))
    assert error(model, bowl) < limit
    assert 0.4 < model.error_ / error(model, bowl) < 3


def test_shapes_and_dtype(fitted):
    X = inputs(4, seed=2)
    both = fit(inputs(50), np.column_stack([bowl(inputs(50))] * 2).astype("f4"))
    for model, q in ((fitted, ()), (both, (2,))):
        for given, n in ((X, (4,)), (X[0], ()), (X[0].tolist(), ()), (X[:0], (0,))):
            results = model(given), model.jacobian(given), model.hessian(given)
            assert [part.shape for part in results] == [(*n, *q, *[3] * k) for k in range(3)]
            assert {part.dtype for part in results} == {np.dtype("f8")}
    assert isinstance(fitted.predict(X[0]), float)


def test_derivatives_are_those_of_the_prediction_in_raw_units(rng):
    X = np.exp(rng.uniform(0, 3, (200, 2)))
    model, x = fit(X, np.column_stack([X[:, 0] ** 2 / X[:, 1], np.sin(X[:, 0] / 9)])), X[0]
    assert_allclose(model.jacobian(x), finite_differences(model, x, 1e-5), atol=1e-7)
    assert_allclose(model.hessian(x), finite_differences(model.jacobian, x, 1e-5), atol=1e-7)
    assert np.isfinite(model([[0, 5], [-3, 5]])).all()


@pytest.mark.parametrize("method", ["trust-exact", "BFGS", "L-BFGS-B"])
def test_scipy_minimises_it_as_it_is(method, rng):
    X = rng.uniform(-2, 2, (400, 2))
    model = fit(X, (X[:, 0] - 0.5) ** 2 + np.cosh(X[:, 1] + 0.3))
    hessian = {"hess": model.hessian} if method == "trust-exact" else {}
    found = optimize.minimize(model, [-1, 1], jac=model.jacobian, method=method, **hessian)
    assert_allclose(found.x, [0.5, -0.3], atol=0.01)


def test_derivatives_help_even_if_some_are_unknown(rng):
    X = inputs(40)
    J = finite_differences(lambda shift: bowl(X + shift * (HIGH - LOW)), np.zeros(3), 1e-2)
    J /= HIGH - LOW
    J[rng.random(J.shape) < 0.2] = np.nan
    with_them, without = (
        np.median([error(fit(X, bowl(X), jacobians=known, seed=seed), bowl) for seed in range(3)])
        for known in (J, None)
    )
    assert with_them < without / 5


@pytest.mark.parametrize("sign", [1, -1])
def test_outputs_over_many_decades_are_right_at_both_ends(sign, rng):
    X = 10 ** rng.uniform(-3, 3, (3000, 2))
    y = sign * X[:, 0] ** 2 / (1 + X[:, 1])
    assert np.median(abs(fit(X[:2000], y[:2000])(X[2000:]) / y[2000:] - 1)) < 2e-3


def test_one_output_with_a_vanishing_tail_does_not_explode():
    def profile(X):
        centre, width, wave = X.T[:, :, None]
        x = np.linspace(0, 1, 30)
        return np.exp(-np.square((x - centre) / width)) + np.sin(wave * x)

    for seed in range(4):
        X = np.random.default_rng(seed).uniform([0.3, 0.07, 1], [0.7, 0.3, 3], (5050, 3))
        assert error(fit(X[:50], profile(X[:50]), seed=seed), profile, X[50:]) < 0.5


@pytest.mark.parametrize("rows", [700, 3000])
def test_a_trajectory(rows, rng):
    def swing(X):
        decay, pace, phase = X.T[:, :, None]
        t = np.linspace(0.2, 3, 16)
        return np.exp(-decay * t) * np.cos(pace * t + phase)

    X = rng.uniform([0.1, 1, 0], [1, 3, 2], (rows + 2000, 3))
    assert error(fit(X[:rows], swing(X[:rows])), swing, X[rows:]) < 0.015


@pytest.mark.parametrize("rows", [200, 3000])
def test_noise_is_averaged_out(rows, rng):
    X, spread = inputs(rows), bowl(inputs(rows)).std()
    model = fit(X, bowl(X) + rng.normal(0, 0.2 * spread, rows))
    assert error(model, bowl) < (0.15 if rows < 1000 else 0.05)
    assert model.error_ == pytest.approx(0.21, rel=0.2)


def test_kinks():
    def hinge(X):
        return np.maximum(abs(X[:, 2]), 300 * X[:, 0])

    assert error(fit(inputs(3000), hinge(inputs(3000))), hinge) < 0.02


def test_constant_columns():
    X = np.column_stack([inputs(300), np.full(300, 0.1), np.zeros(300)])
    model = fit(X, np.column_stack([bowl(X[:, :3]), np.full(300, 0.7)]), uncertainty=True)
    values, deviations = model.predict(X, return_std=True)
    assert model.error_ < 0.01
    assert_allclose(values[:, 1], 0.7, rtol=1e-15)
    assert not deviations[:, 1].any()
    assert not model.jacobian(X)[:, :, 3:].any()
    assert fit(X[:, 3:], X[:, 3])(X[0, 3:]) == pytest.approx(0.1, rel=1e-15)


@pytest.mark.parametrize("rows", [200, 1500])
def test_a_thousand_outputs(rows):
    def curve(X):
        times = np.linspace(0, 1, 1000)
        return np.exp(-1e3 * X[:, :1] * times) * np.sin(3 * times + X[:, 2:]) + 2

    assert error(fit(inputs(rows), curve(inputs(rows))), curve) < 0.01


def test_many_inputs(rng):
    X = rng.uniform(-1, 1, (6000, 60))
    model = fit(X[:5000], np.tanh(X[:5000].sum(1) / 4))
    assert error(model, lambda X: np.tanh(X.sum(1) / 4), X[5000:]) < 0.05


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_extreme_units(factor):
    X = inputs(300)
    model = fit(X * factor, bowl(X) * factor)
    assert error(lambda X: model(X * factor) / factor, bowl) < 0.01


def test_weights(fitted):
    X = inputs(1500)
    padded = np.r_[X, X[:9]], np.r_[bowl(X), np.full(9, -1e30)]
    model = fit(*padded, sample_weight=np.arange(1509) < 1500)
    assert_array_equal(model(X), fitted(X))
    heavy = np.arange(2000) % 2
    model = fit(np.zeros((2000, 1)), heavy, sample_weight=1 + 2 * heavy)
    assert model([0]) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(("rows", "noise"), [(300, 0), (300, 1e5), (3000, 0), (3000, 1e5)])
def test_uncertainty_covers_new_points_and_grows_outside(rows, noise, rng):
    X = inputs(rows + 3000)
    y = bowl(X) + noise * rng.normal(size=len(X))
    model = fit(X[:rows], y[:rows], uncertainty=True)
    values, deviations = model.predict(X[rows:], return_std=True)
    assert 0.9 <= np.mean(abs(values - y[rows:]) <= 2 * deviations) <= 0.99
    outside = X[rows:] + np.array([0, 0, 4])
    assert model.predict(outside, return_std=True)[1].min() > 5 * np.median(deviations)


@pytest.mark.parametrize("rows", [300, 2000])
def test_a_tolerance_stops_a_fit_of_days(rows):
    model = fit(inputs(rows), bowl(inputs(rows)), tolerance=0.02, time_limit=1e5)
    assert 1e-4 < model.error_ <= 0.02


def test_a_tolerance_that_is_not_met_is_told(rng):
    with pytest.warns(UserWarning, match="above tolerance=0.01"):
        fit(inputs(100), rng.normal(size=100), tolerance=0.01)


@pytest.mark.parametrize("rows", [5, 2000])
def test_an_impossible_time_limit_still_gives_a_model(rows):
    model = fit(inputs(rows), bowl(inputs(rows)), time_limit=1e-9, uncertainty=True)
    assert np.isfinite([model.error_, *model.predict(HIGH, return_std=True)]).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_and_the_form_of_the_data_change_no_bit(threads, fitted):
    X = inputs(1500)
    model = fit(np.asfortranarray(X).astype(">f8"), bowl(X).tolist(), threads=threads)
    assert_array_equal(model(X), fitted(X))


@pytest.mark.parametrize("phase", ["descend", "polish"])
def test_ctrl_c_leaves_the_best_model_so_far(phase, monkeypatch):
    usual, timer = getattr(_members.Workshop, phase), threading.Timer(0.1, _thread.interrupt_main)
    X, held_out = inputs(2000), []

    def interrupted(workshop, members, *arguments, **options):
        held_out.extend((members[0] if phase == "descend" else members).held_out)
        timer.start()
        usual(workshop, members, *arguments, **options)
        timer.join()

    monkeypatch.setattr(_members.Workshop, phase, interrupted)
    model = fm.Surrogate(time_limit=3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, bowl(X))
    misses = (model(X) - bowl(X))[held_out] / bowl(X).std()
    assert model.error_ == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-4)


def test_files_and_pickles(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    X = inputs(9, seed=3)
    for copy in (fm.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert (repr(copy), copy.error_) == ("Surrogate(uncertainty=True, seed=0)", fitted.error_)
        assert_array_equal(copy.predict(X, return_std=True), fitted.predict(X, return_std=True))
        assert_array_equal(copy.hessian(X), fitted.hessian(X))


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields, _: fields["members"].clear(),
        lambda fields, _: fields["members"][0]["stages"].pop(1),
        lambda fields, _: fields["members"][0]["stages"][0].update(inputs=2**40),
        lambda fields, _: fields["spread"]["stages"][0].update(kind="new"),
        lambda _, tensors: tensors.update({"spread.bounds": np.zeros((2, 9))}),
        lambda _, tensors: tensors.pop("checks"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(damage, fitted, tmp_path):
    fitted.save(tmp_path / "model")
    kind, fields, tensors, _ = archive.read(tmp_path / "model")
    damage(fields, tensors)
    archive.write(tmp_path / "model", kind, fields, tensors)
    with pytest.raises(ValueError, match="cannot load"):
        fm.load(tmp_path / "model")


def test_plot_and_progress(fitted, capsys):
    figure = pytest.importorskip("matplotlib.figure")
    true, predicted = fitted.plot(figure.Figure().subplots()).lines[0].get_data()
    assert len(true) == 150
    assert_allclose(predicted, true, rtol=1e-3)
    fit(inputs(50), bowl(inputs(50)), progress=True)
    assert "/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.ones(9)}, "reshape"),
        ({"X": np.full((9, 2), np.nan)}, "X contains NaN at row 0, column 0"),
        ({"y": np.r_[np.ones(8), np.inf]}, "y contains infinity at row 8"),
        ({"y": np.ones(8)}, "9 rows, but y has 8"),
        ({"y": list("abcdefghi")}, "real numbers"),
        ({"jacobians": np.ones((9, 3))}, r"should have \(9, 1, 2\)"),
        ({"sample_weight": np.arange(9) < 2}, "2 runs"),
    ],
)
def test_bad_input_is_refused_and_the_old_model_stays(changes, message, fitted):
    before = fitted(HIGH)
    with pytest.raises(ValueError, match=message):
        fitted.fit(**{"X": np.ones((9, 2)), "y": np.ones(9)} | changes)
    assert fitted(HIGH) == before


def test_bad_calls(fitted):
    assert not hasattr(fm.Surrogate(), "error_")
    for call, message in [
        (lambda: fm.Surrogate()(HIGH), "not fitted"),
        (lambda: fm.Surrogate(time_limit=0), "time_limit"),
        (lambda: fitted([1, 2]), "takes 3 features"),
        (lambda: fitted([[1, np.nan, 3]]), "NaN at row 0, column 1"),
        (lambda: fit(inputs(9), np.arange(9)).predict(HIGH, return_std=True), "uncertainty=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
