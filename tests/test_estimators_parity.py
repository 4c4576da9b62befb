"""The same seed and settings give scikit-learn's model."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import fastmlp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(0)
X = _rng.standard_normal((130, 5))
WEIGHTS = _rng.uniform(0.1, 3, len(X))
TARGETS = {
    "binary": ("MLPClassifier", np.where(X[:, 0] > 0.3, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", 10 * X[:, :3].argmax(axis=1) - 5, {}),
    "multilabel": ("MLPClassifier", (X[:, :3] > 0).astype(int), {}),
    "regression": ("MLPRegressor", X[:, 0] * X[:, 1], {}),
    "poisson": ("MLPRegressor", _rng.poisson(np.exp(X[:, 0] / 2)), {"loss": "poisson"}),
    "two counts": ("MLPRegressor", _rng.poisson(np.exp(X[:, :2] / 2)), {"loss": "poisson"}),
}
ATTRIBUTES = [
    *["n_iter_", "t_", "n_layers_", "n_outputs_", "n_features_in_", "loss_", "loss_curve_"],
    *["best_loss_", "validation_scores_", "best_validation_score_"],
]
each_target = pytest.mark.parametrize("target", TARGETS)


def pair(target, **settings):
    name, y, own = TARGETS[target]
    usual = {"hidden_layer_sizes": (9, 6), "batch_size": 32, "max_iter": 5, "alpha": 0.05}
    settings = usual | {"learning_rate_init": 0.01, "random_state": 3} | own | settings
    return getattr(fastmlp, name)(**settings), getattr(neural_network, name)(**settings), y


def assert_same(ours, theirs, tolerance=1e-9):
    for name in ATTRIBUTES:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        assert getattr(ours, name, 0) == pytest.approx(getattr(theirs, name, 0), abs=tolerance), (
            name
        )
    assert ours.out_activation_ == theirs.out_activation_
    for mine, other in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        assert_allclose(mine, other, atol=tolerance)
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.classes_, theirs.classes_, strict=True)
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=tolerance)
        assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-5)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=tolerance)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_defaults(name):
    ours, theirs = (getattr(module, name)().get_params() for module in (fastmlp, neural_network))
    assert ours.items() >= theirs.items()


@each_target
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "logistic", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3},
        {"solver": "sgd", "activation": "tanh", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "activation": "identity", "nesterovs_momentum": False, "shuffle": False},
        {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 1, "max_iter": 9},
        {"solver": "lbfgs"},
    ],
    ids=["adam", "betas", "invscaling", "momentum", "early stopping", "lbfgs"],
)
def test_fit(target, settings, weights):
    if (
        sklearn.__version__.startswith("1.7.")
        and target == "binary"
        and "early_stopping" in settings
    ):
        pytest.skip("scikit-learn's own MLP cannot stop early on text labels")
    ours, theirs, y = pair(target, **settings)
    assert_same(ours.fit(X, y, weights), theirs.fit(X, y, weights))


@pytest.mark.parametrize("policy", ["constant", "adaptive"])
def test_stalling(policy):
    settings = {"tol": 0.02, "n_iter_no_change": 2, "max_iter": 200}
    ours, theirs, y = pair("regression", solver="sgd", learning_rate=policy, **settings)
    assert_same(ours.fit(X, y), theirs.fit(X, y))
    assert ours.n_iter_ < 200


@each_target
@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_partial_fit(target, settings):
    ours, theirs, y = pair(target, **settings)
    declared = {}
    if hasattr(ours, "predict_proba"):
        declared["classes"] = np.unique(y) if y.ndim == 1 else range(y.shape[1])
    for rows in [slice(70), slice(70, None)] * 2:
        for estimator in (ours, theirs):
            estimator.partial_fit(X[rows], y[rows], **declared)
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    "settings",
    [{}, {"early_stopping": True}, {"solver": "lbfgs"}, {"solver": "sgd", "momentum": 0}],
)
def test_warm_start(settings):
    ours, theirs, y = pair("multiclass", warm_start=True, **settings)
    for _ in range(3):
        assert_same(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
def test_sparse_input(form):
    ours, theirs, y = pair("multiclass", early_stopping=True)
    rows = form(np.maximum(X, 0))
    assert_same(ours.fit(rows, y), theirs.fit(rows, y))
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows))


def test_sparse_indicators_come_back_sparse():
    ours, theirs, y = pair("multilabel")
    mine, other = (model.fit(X, sparse.csr_array(y)).predict(X) for model in (ours, theirs))
    assert_array_equal(mine.toarray(), other.toarray())


def test_a_random_state_object_is_drawn_from_alike():
    ours, theirs, y = pair("binary")
    for estimator in (ours, theirs):
        estimator.set_params(random_state=np.random.RandomState(1)).fit(X, y).partial_fit(X, y)
    assert_same(ours, theirs)


def test_equal_weights_at_a_batch_size_of_one():
    ours, theirs, y = pair("poisson", batch_size=1, max_iter=1)
    assert_same(ours.fit(X, y, 3.0), theirs.fit(X, y, 3.0))


def test_several_outputs_take_the_same_steps_but_report_the_loss_that_they_descend():
    ours, theirs, _ = pair("regression", alpha=0)
    assert_allclose(ours.fit(X, X[:, :3]).predict(X), theirs.fit(X, X[:, :3]).predict(X))
    assert_allclose(ours.loss_curve_, 3 * np.array(theirs.loss_curve_))
