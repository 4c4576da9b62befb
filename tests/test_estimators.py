"""What the MLP estimators add to scikit-learn's, and where they differ."""

import copy
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_info

from fastmlp import Huber, MLPClassifier, MLPRegressor, Quantile, reference
from support import ACTIVATIONS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).standard_normal((90, 4))
LABELS = X[:, :3].argmax(axis=1)
NAMES = np.array(["ant", "bee", "cat"])[LABELS]
VALUES = X[:, 0] - X[:, 1]
USUAL = {"hidden_layer_sizes": (8,), "max_iter": 4, "learning_rate_init": 0.01, "random_state": 0}

each_kind = pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])


def make(kind=MLPClassifier, **settings):
    return kind(**USUAL | settings)


def parameters(estimator):
    return estimator.network_.get_parameters()


def assert_same_model(first, second):
    assert_array_equal(parameters(first), parameters(second), strict=True)


def spoiled(array, place, value):
    array = array.astype(object if value is None else float)
    array[place] = value
    return array


class TestInput:
    @pytest.mark.parametrize(
        "form",
        [
            np.ndarray.tolist,
            np.asfortranarray,
            pd.DataFrame,
            lambda X: pd.DataFrame(X.astype(int)).astype("Int64"),
            lambda X: X.astype(">f8"),
            lambda X: X.astype(np.float16),
            lambda X: X.astype(np.int8),
            lambda X: X.astype(object),
            lambda X: X[::-1].copy()[::-1],
            np.ma.masked_invalid,
        ],
    )
    def test_every_form_gives_the_same_fit(self, form):
        clean = np.round(3 * X)
        expected, fitted = make().fit(clean, LABELS), make().fit(form(clean), LABELS)
        assert_same_model(fitted, expected)
        assert_array_equal(fitted.predict_proba(form(clean)), expected.predict_proba(clean))

    @pytest.mark.parametrize(
        "y",
        [
            LABELS.astype(np.uint8),
            LABELS.astype(">i4"),
            LABELS.astype(np.float32),
            LABELS + 2**60,
            NAMES.tolist(),
            NAMES.astype(object),
            pd.Series(NAMES, dtype="category"),
            pd.Series(NAMES, dtype="string"),
        ],
    )
    def test_every_type_of_label_gives_the_same_fit(self, y):
        expected, fitted = make().fit(X, LABELS), make().fit(X, y)
        assert_same_model(fitted, expected)
        assert_array_equal(fitted.predict(X), np.unique(y)[expected.predict(X)])

    @each_kind
    def test_a_column_of_targets(self, kind):
        with pytest.warns(DataConversionWarning):
            assert_same_model(make(kind).fit(X, LABELS[:, None]), make(kind).fit(X, LABELS))

    @each_kind
    @pytest.mark.parametrize("method", ["fit", "partial_fit"])
    @pytest.mark.parametrize(
        ("bad", "message"),
        [
            ({"X": spoiled(X, (7, 2), np.nan)}, "X contains NaN at row 7, column 2"),
            ({"X": spoiled(X, (7, 2), 1e300)}, "row 7, column 2: too large for float32"),
            ({"X": sparse.coo_array(spoiled(X, (7, 2), np.inf))}, "infinity at row 7, column 2"),
            ({"X": np.ma.masked_equal(X, X[7, 2])}, "masked entry at row 7, column 2"),
            ({"X": X.astype(str)}, "strings"),
            ({"X": pd.DataFrame(X).astype({2: str})}, "real numbers.* at row 0, column 2"),
            ({"X": X[:0], "y": LABELS[:0]}, "empty|no rows"),
            ({"y": spoiled(LABELS, 5, np.nan)}, "y contains NaN at row 5"),
            ({"y": spoiled(LABELS, 5, None)}, "no label at row 5, but None|has None at row 5"),
            ({"y": LABELS[1:]}, "X has 90 rows, but y has 89"),
            ({"sample_weight": spoiled(LABELS, 3, -1)}, "sample_weight contains -1.0 at row 3"),
        ],
    )
    def test_bad_input_changes_nothing(self, kind, method, bad, message):
        estimator = make(kind, dtype="float32").fit(X, LABELS)
        before = pickle.dumps(estimator)
        with pytest.raises(ValueError, match=message):
            getattr(estimator, method)(**{"X": X, "y": LABELS} | bad)
        assert pickle.dumps(estimator) == before

    def test_a_refused_first_call_leaves_the_estimator_unfitted(self):
        estimator = make()
        with pytest.raises(ValueError, match=r"'cat' at row \d+, which is not among"):
            estimator.partial_fit(pd.DataFrame(X, columns=[*"abcd"]), NAMES, None, ["ant", "bee"])
        assert vars(estimator) == vars(make())
        with pytest.raises(NotFittedError):
            estimator.predict(X)

    def test_a_broken_sparse_matrix(self):
        broken = sparse.csc_array(X)
        broken.indices[3] = 10**6
        with pytest.raises(ValueError, match="broken"):
            make().fit(broken, LABELS)

    @each_kind
    def test_prediction_names_the_place_of_a_nan(self, kind):
        with pytest.raises(ValueError, match="X contains NaN at row 7, column 2"):
            make(kind).fit(X, LABELS).predict(spoiled(X, (7, 2), np.nan))

    @pytest.mark.parametrize("y", [NAMES, LABELS > 0, X[:, :2] > 0, np.ones(90)])
    def test_zero_rows_predict_zero_rows(self, y):
        fitted = make().fit(X, y)
        assert fitted.predict(X[:0]).shape == y[:0].shape
        assert fitted.predict_log_proba(X[:0]).shape == (0, len(fitted.classes_))

    def test_layers_beyond_memory_are_refused(self):
        with pytest.raises(MemoryError):
            make(hidden_layer_sizes=(10**7, 10**7)).fit(X, LABELS)

    def test_the_dtype_follows_the_input_unless_set(self, dtype):
        assert make(MLPRegressor).fit(X.astype(dtype), VALUES).predict(X).dtype == dtype
        assert make(dtype=dtype.name).fit(X, LABELS).coefs_[0].dtype == dtype

    def test_a_refit_forgets_what_no_longer_applies(self):
        estimator = make().fit(pd.DataFrame(X, columns=[*"abcd"]), LABELS)
        with pytest.warns(UserWarning, match="feature names"):
            estimator.predict(X)
        estimator.set_params(solver="lbfgs").fit(X, LABELS).predict(X)
        assert not {"feature_names_in_", "loss_curve_"} & vars(estimator).keys()


class TestTraining:
    def test_with_several_outputs_the_gradient_is_that_of_the_reported_loss(self):
        rate = 1e-6
        estimator = make(MLPRegressor, solver="sgd", momentum=0, learning_rate_init=rate, alpha=1)
        before = parameters(estimator.partial_fit(X, X[:, :3]))
        gradient = (before - parameters(estimator.partial_fit(X, X[:, :3]))) / rate
        fall = estimator.loss_ - estimator.partial_fit(X, X[:, :3]).loss_
        assert fall == pytest.approx(rate * gradient @ gradient, rel=1e-4)

    def test_a_batch_without_weight_adds_nothing(self):
        settings = {"batch_size": 30, "shuffle": False}
        padded = make(**settings).fit(X, LABELS, np.arange(90) >= 30)
        assert_same_model(padded, make(**settings).fit(X[30:], LABELS[30:]))
        before = copy.deepcopy(padded)
        assert_same_model(padded.partial_fit(X, LABELS, np.zeros(90)), before)
        assert padded.best_loss_ == before.best_loss_

    def test_weights_count_in_batches_of_one(self):
        estimator = make(MLPRegressor, solver="sgd", momentum=0, batch_size=1, max_iter=30, tol=0)
        estimator.fit(np.zeros((40, 1)), [0, 1] * 20, [1, 4] * 20)
        assert estimator.predict([[0]]) == pytest.approx(0.8, abs=0.05)

    def test_the_weight_of_a_single_row_scales_its_step(self):
        start = make(MLPRegressor, solver="sgd", momentum=0, alpha=0).fit(X, VALUES)
        light, heavy = (
            parameters(copy.deepcopy(start).partial_fit(X[:1], [5], [weight])) - parameters(start)
            for weight in (1, 3)
        )
        assert_allclose(heavy, 3 * light, atol=1e-12)

    @pytest.mark.parametrize("y", [LABELS, LABELS > 0])
    def test_huge_scores_give_a_finite_loss_and_probabilities(self, y):
        fitted = make().fit(X, y)
        assert_allclose(fitted.predict_proba(1e4 * X).sum(axis=1), 1)
        assert_allclose(np.exp(fitted.predict_log_proba(1e4 * X)), fitted.predict_proba(1e4 * X))
        assert np.isfinite(fitted.partial_fit(1e4 * X, y).loss_)

    @pytest.mark.parametrize("early_stopping", [False, True])
    def test_divergence(self, early_stopping):
        estimator = make(MLPRegressor, solver="sgd", learning_rate_init=50, max_iter=100)
        with pytest.raises(ValueError, match=r"diverged.*learning rate"):
            estimator.set_params(early_stopping=early_stopping).fit(100 * X, VALUES)
        assert np.isfinite(estimator.predict(X)).all()

    @pytest.mark.parametrize("solver", ["adam", "sgd"])
    def test_epochs_one_by_one_across_pickles_give_the_same_bits(self, solver):
        whole = make(solver=solver, shuffle=False, batch_size=16, dropout=0.2)
        stepped = clone(whole)
        for _ in range(whole.max_iter):
            stepped = pickle.loads(pickle.dumps(stepped.partial_fit(X, LABELS, classes=range(3))))
        assert_same_model(stepped, whole.fit(X, LABELS))

    @pytest.mark.parametrize("policy", ["constant", "invscaling", "adaptive"])
    def test_a_new_rate_takes_effect(self, policy):
        slow = make(solver="sgd", momentum=0, learning_rate=policy).fit(X, LABELS)
        start, fast = parameters(slow), copy.deepcopy(slow).set_params(learning_rate_init=0.03)
        short, long = (parameters(each.partial_fit(X, LABELS)) - start for each in (slow, fast))
        assert_allclose(long, 3 * short, atol=1e-12)

    def test_changed_parameters_are_checked_again(self):
        estimator = make().fit(X, LABELS).partial_fit(X, LABELS)
        with pytest.raises(ValueError, match="alpha"):
            estimator.set_params(alpha=-1).partial_fit(X, LABELS)
        with pytest.raises(ValueError, match="no longer suit"):
            estimator.set_params(alpha=0, activation="tanh").partial_fit(X, LABELS)

    def test_the_model_stops_growing(self):
        estimator, sizes = make(MLPRegressor), []
        for _ in range(2):
            for _ in range(1500):
                estimator.partial_fit(X[:2], VALUES[:2])
            sizes.append(len(pickle.dumps(estimator)))
        assert sizes[1] < sizes[0] + 16

    @pytest.mark.parametrize("solver", ["adam", "lbfgs"])
    def test_warnings_point_at_the_caller(self, solver):
        with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
            make(solver=solver).fit(X, LABELS)
        assert [warning.filename for warning in caught] == [__file__]

    def test_a_batch_larger_than_the_data(self):
        with pytest.warns(UserWarning, match="clipped"):
            assert_same_model(make(batch_size=500).fit(X, LABELS), make().fit(X, LABELS))

    def test_verbose(self, capsys):
        fitted = make(verbose=True, early_stopping=True, tol=1, n_iter_no_change=1).fit(X, LABELS)
        printed = capsys.readouterr().out
        assert f"Iteration 3, loss = {fitted.loss_:.8f}" in printed
        assert printed.endswith("Stopping.\n")


class TestClasses:
    @pytest.mark.parametrize("warm_start", [False, True])
    def test_a_batch_may_lack_classes(self, warm_start):
        estimator = make(warm_start=warm_start)
        for label in range(3):
            rows = label == LABELS
            estimator.partial_fit(X[rows], NAMES[rows], classes=["cat", "bee", "ant"])
        assert estimator.classes_.tolist() == ["ant", "bee", "cat"]

    def test_the_classes_cannot_change(self):
        estimator = make(warm_start=True).fit(X, LABELS)
        with pytest.raises(ValueError, match="same classes"):
            estimator.fit(X, LABELS % 2)
        with pytest.raises(ValueError, match="same classes"):
            estimator.partial_fit(X, LABELS, classes=range(4))
        for y in (NAMES, NAMES.astype(object), LABELS + 0.5, LABELS - 1):
            with pytest.raises(ValueError, match="not among the classes"):
                estimator.partial_fit(X, y)

    def test_one_class(self):
        fitted = make().fit(X, ["only"] * 90)
        assert_array_equal(fitted.predict_proba(X), np.ones((90, 1)), strict=True)
        assert set(fitted.predict(100 * X)) == {"only"}

    @pytest.mark.parametrize("y", [NAMES, np.where(LABELS, "ant", "bee")])
    @pytest.mark.parametrize("class_weight", ["balanced", {"bee": 5}])
    def test_class_weights_are_sample_weights(self, y, class_weight):
        expected = make().fit(X, y, compute_sample_weight(class_weight, y))
        assert_allclose(parameters(make(class_weight=class_weight).fit(X, y)), parameters(expected))

    def test_class_weights_that_cannot_apply(self):
        with pytest.raises(ValueError, match="dog"):
            make(class_weight={"dog": 2}).fit(X, NAMES)
        with pytest.raises(ValueError, match="one label for each row"):
            make(class_weight="balanced").fit(X, X > 0)
        with pytest.raises(ValueError, match="one batch"):
            make(class_weight="balanced").partial_fit(X, LABELS, classes=range(3))


class TestEarlyStopping:
    @each_kind
    def test_the_best_weights_on_the_callers_data_are_restored_at_the_epoch_limit(self, kind):
        # Validation targets that contradict the training targets make later epochs worse.
        X_val, y_val, weights = X[:40], 2 - LABELS[:40], np.arange(40)
        estimator = make(kind, early_stopping=True, n_iter_no_change=np.inf, max_iter=80)
        estimator.set_params(learning_rate_init=0.1)
        estimator.fit(X, LABELS, X_val=X_val, y_val=y_val, sample_weight_val=weights)
        assert estimator.t_ == 80 * len(X)
        assert estimator.best_validation_score_ > estimator.validation_scores_[-1]
        score = estimator.score(X_val, y_val, weights)
        assert score == pytest.approx(max(estimator.validation_scores_))

    def test_validation_data_is_checked(self):
        estimator, frame = make(early_stopping=True), pd.DataFrame(X, columns=[*"abcd"])
        with pytest.raises(ValueError, match="need early_stopping=True"):
            make().fit(X, LABELS, X_val=X, y_val=LABELS)
        with pytest.raises(ValueError, match="both"):
            estimator.fit(X, LABELS, X_val=X)
        with pytest.raises(ValueError, match="validation data, y has the label 3"):
            estimator.fit(X, LABELS, X_val=X, y_val=LABELS + 1)
        with pytest.raises(ValueError, match="columns"):
            estimator.fit(frame, LABELS, X_val=frame[[*"dcba"]], y_val=LABELS)

    def test_a_frame_and_string_labels_raise_no_warning(self):
        frame = pd.DataFrame(X, columns=[*"abcd"])
        make(early_stopping=True).fit(frame, pd.Series(NAMES)).predict(frame)

    def test_says_what_is_too_small(self):
        with pytest.raises(ValueError, match="validation set is too small"):
            make(early_stopping=True).fit(X[:2], [0, 1])
        with pytest.raises(ValueError, match="class 'rare' is too small"):
            make(early_stopping=True).fit(X, ["rare"] + ["usual"] * 89)
        make(early_stopping=True).fit(X, ["rare", *NAMES[1:]])

    def test_training_goes_on_when_the_option_or_the_solver_changes(self):
        estimator = make(solver="lbfgs", warm_start=True).fit(X, LABELS)
        estimator.set_params(solver="adam", early_stopping=True).fit(X, LABELS)
        before = parameters(estimator)
        estimator.set_params(early_stopping=False).partial_fit(X, LABELS)
        assert (parameters(estimator) != before).any()
        assert estimator.best_loss_ == estimator.loss_
        estimator.set_params(early_stopping=True).fit(X, LABELS)
        assert len(estimator.validation_scores_) == estimator.n_iter_


class TestAdditions:
    @pytest.mark.parametrize("activation", ACTIVATIONS)
    def test_activations(self, activation):
        fitted = make(activation=activation).fit(X, LABELS)
        expected = reference.predict(fitted.coefs_, fitted.intercepts_, [activation, "softmax"], X)
        assert_allclose(fitted.predict_proba(X), expected)

    @pytest.mark.parametrize(
        ("loss", "measure"),
        [
            ("absolute_error", metrics.mean_absolute_error),
            ("quantile", metrics.mean_pinball_loss),
            ("huber", lambda y, predicted: special.huber(1, y - predicted).mean()),
            (Huber(0.2), lambda y, predicted: special.huber(0.2, y - predicted).mean()),
        ],
    )
    def test_losses_are_reported_and_judge_early_stopping(self, loss, measure):
        estimator = make(MLPRegressor, loss=loss, alpha=0, early_stopping=True)
        expected = measure(VALUES, estimator.fit(X, VALUES, X_val=X, y_val=VALUES).predict(X))
        assert estimator.best_validation_score_ == pytest.approx(-expected)
        estimator.set_params(early_stopping=False).partial_fit(X, VALUES)
        assert estimator.loss_ == pytest.approx(expected)

    def test_several_quantiles_of_one_target(self):
        estimator = make(MLPRegressor, loss=Quantile([0.1, 0.9]), max_iter=400, tol=0)
        bounds = estimator.fit(np.zeros((101, 1)), np.linspace(0, 1, 101)).predict([[0]])
        assert_allclose(bounds, [[0.1, 0.9]], atol=0.03)

    def test_dropout_follows_the_seed(self):
        first, second, none = (make(dropout=share).fit(X, LABELS) for share in (0.5, 0.5, 0))
        assert_same_model(first, second)
        assert first.loss_ != pytest.approx(none.loss_)
        with pytest.raises(ValueError, match="dropout"):
            make(dropout=0.5, solver="lbfgs").fit(X, LABELS)

    def test_coefs_are_live_and_assignable_after_a_pickle(self):
        fitted = pickle.loads(pickle.dumps(make(MLPRegressor).fit(X, VALUES)))
        fitted.coefs_ = [np.zeros((4, 8)), np.ones((8, 1))]
        fitted.intercepts_[0][:] = 2
        fitted.intercepts_[1] = [1]
        fitted.coefs_[1] *= 2
        assert_array_equal(fitted.predict(X), 33)
        assert_array_equal(fitted.network_(X), 33)
        with pytest.raises(ValueError, match="shape"):
            fitted.coefs_ = [np.zeros((4, 7)), np.ones((7, 1))]


class TestProcess:
    @pytest.mark.parametrize("n_jobs", [2, -1, -100, np.int64(2)])
    def test_threads_do_not_change_the_result(self, n_jobs):
        fitted, serial = (
            make(hidden_layer_sizes=(200, 200), n_jobs=jobs).fit(X, LABELS) for jobs in (n_jobs, 1)
        )
        assert_array_equal(fitted.predict_proba(X), serial.predict_proba(X))

    @pytest.mark.parametrize("solver", ["adam", "lbfgs"])
    def test_fits_in_threads_match_serial_fits_and_leave_the_blas_alone(self, solver):
        def fit(seed):
            return parameters(make(solver=solver, random_state=seed, max_iter=50).fit(X, LABELS))

        libraries = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(list(pool.map(fit, range(8))), list(map(fit, range(8))))
        assert threadpool_info() == libraries

    @pytest.mark.parametrize("solver", ["adam", "lbfgs"])
    def test_a_long_fit_refuses_other_threads_and_obeys_ctrl_c(self, solver):
        rng = np.random.default_rng(0)
        rows, noise = rng.standard_normal((4000, 4)), rng.standard_normal(4000)
        endless = {"max_iter": 3000, "n_iter_no_change": np.inf, "tol": 0}
        estimator = make(MLPRegressor, solver=solver, hidden_layer_sizes=(99, 99), **endless)
        seen = {}

        def interfere():
            while not getattr(estimator, "n_iter_", 0):
                time.sleep(0.005)
            try:
                estimator.predict(X)
            except RuntimeError as error:
                seen["error"] = str(error)
            seen["time"] = time.perf_counter()
            signal.raise_signal(signal.SIGINT)

        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interfere, daemon=True).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                estimator.fit(rows, noise)
        finally:
            signal.signal(signal.SIGINT, earlier)
        assert time.perf_counter() - seen["time"] < 0.5
        assert "another thread" in seen["error"]
        assert np.isfinite(estimator.predict(X)).all()


def test_a_weight_that_is_not_finite_gives_no_label():
    X, y = np.eye(200)[:, ::-1][:50], np.arange(50) % 3
    model = MLPClassifier().partial_fit(X, y, classes=[0, 1, 2])
    model.coefs_[0][0, 0] = np.nan
    for rows in (X, X[:1]):
        with pytest.raises(ValueError, match=r"weights\.0 contains NaN"):
            model.predict(rows)
