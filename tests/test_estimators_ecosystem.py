"""The MLP estimators inside scikit-learn's tools."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from fastmlp import MLP, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_iris(return_X_y=True)
QUICK = {"hidden_layer_sizes": (20,), "learning_rate_init": 0.02, "max_iter": 60}


@parametrize_with_checks([MLPClassifier(**QUICK), MLPRegressor(**QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_checks_that_scikit_learn_keeps_for_its_own_estimators(kind, check):
    check(kind.__name__, kind(max_iter=2))


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(random_state=0, **QUICK))
    search = GridSearchCV(pipeline, {"mlpclassifier__alpha": [1e4, 1e-3]}, cv=3).fit(X, y)
    assert search.best_params_ == {"mlpclassifier__alpha": 1e-3}
    assert search.best_score_ > 0.9


def test_calibration():
    calibrated = CalibratedClassifierCV(MLPClassifier(random_state=0, **QUICK), cv=3).fit(X, y)
    assert calibrated.score(X, y) > 0.9


def test_metadata_routing_delivers_weights_and_validation_data():
    metadata = {"sample_weight": 1.0 + y, "X_val": X[::5], "y_val": y[::5]}
    routed, direct = (MLPRegressor(early_stopping=True, random_state=0, **QUICK) for _ in range(2))
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(routed.set_fit_request(**dict.fromkeys(metadata, True))).fit(X, y, **metadata)
    assert_array_equal(routed.predict(X), direct.fit(X, y, **metadata).predict(X))


def test_from_sklearn_copies_our_estimators_too():
    classifier = MLPClassifier(activation="gelu", **QUICK).fit(X, y)
    copied = MLP.from_sklearn(classifier)
    assert_allclose(copied(X), classifier.predict_proba(X))
    assert not np.shares_memory(copied.weights[0], classifier.coefs_[0])
