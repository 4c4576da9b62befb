"""Turn a fitted estimator of ours into scikit-learn's own."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from fastmlp._core.description import Description
from fastmlp.estimators.mlp._targets import Labels, Multilabel, Targets

_ACTIVATIONS = {"identity": "identity", "relu": "relu", "sigmoid": "logistic", "tanh": "tanh"}


def to_sklearn(ours: Any, network: Description, targets: Targets) -> Any:
    from sklearn import neural_network  # on use, as it is slow to import

    *hidden, last = network.stages
    activation = hidden[0].activation if hidden else "relu"
    if activation not in _ACTIVATIONS:
        raise ValueError(
            f"scikit-learn has no activation {activation!r}, only identity, logistic, relu and tanh"
        )
    if isinstance(targets, Labels):
        theirs = neural_network.MLPClassifier()
        theirs._label_binarizer = _binarizer(targets)
    else:
        theirs = neural_network.MLPRegressor()

    # The network decides, in case the parameters have been changed since the fit.
    settings = ours.get_params() | {
        "hidden_layer_sizes": tuple(stage.outputs for stage in hidden),
        "activation": _ACTIVATIONS[activation],
        "loss": "poisson" if last.activation == "exp" else "squared_error",
    }
    theirs.set_params(**copy.deepcopy({name: settings[name] for name in theirs.get_params()}))
    for name, value in vars(ours).items():
        if name.endswith("_") or name == "_no_improvement_count":
            setattr(theirs, name, copy.deepcopy(value))
    theirs.coefs_, theirs.intercepts_ = list(network.arrays[::2]), list(network.arrays[1::2])
    theirs._best_coefs, theirs._best_intercepts = copy.deepcopy((theirs.coefs_, theirs.intercepts_))
    return theirs


def _binarizer(labels: Labels) -> Any:
    from sklearn.preprocessing import LabelBinarizer

    if not isinstance(labels, Multilabel):
        return LabelBinarizer().fit(labels.classes)
    indicators = np.eye(2, labels.outputs, dtype=int)
    return LabelBinarizer().fit(sparse.csr_matrix(indicators) if labels.is_sparse else indicators)
