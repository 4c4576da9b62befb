"""The fastest way to train and run a multilayer perceptron on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmlp import kernels, losses, optimizers, schedules
from fastmlp._core.builds import show_config
from fastmlp._loading import load
from fastmlp.losses import BinaryCrossEntropy, CrossEntropy, Huber, Quantile
from fastmlp.network import MLP
from fastmlp.optimizers import BFGS, LBFGS, SGD, SOAP, Adam, AdamW, RMSprop
from fastmlp.training.history import History

if TYPE_CHECKING:
    from fastmlp import reference as reference
    from fastmlp.estimators.mlp import MLPClassifier as MLPClassifier
    from fastmlp.estimators.mlp import MLPRegressor as MLPRegressor
    from fastmlp.estimators.tabular import TabularClassifier as TabularClassifier
    from fastmlp.estimators.tabular import TabularRegressor as TabularRegressor
    from fastmlp.surrogate import Surrogate as Surrogate

__all__ = [
    "BFGS",
    "LBFGS",
    "MLP",
    "SGD",
    "SOAP",
    "Adam",
    "AdamW",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "History",
    "Huber",
    "Quantile",
    "RMSprop",
    "Surrogate",
    "kernels",
    "load",
    "losses",
    "optimizers",
    "schedules",
    "show_config",
]

# Imported on first use. The estimators need scikit-learn, which takes a second and is optional.
_ESTIMATORS = {
    "MLPClassifier": "mlp",
    "MLPRegressor": "mlp",
    "TabularClassifier": "tabular",
    "TabularRegressor": "tabular",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name == "reference":
        return importlib.import_module("fastmlp.reference")
    if name == "Surrogate":
        return importlib.import_module("fastmlp.surrogate").Surrogate
    if name in _ESTIMATORS:
        from fastmlp._checks.extras import require

        require("sklearn", "sklearn")
        return getattr(require(f"fastmlp.estimators.{_ESTIMATORS[name]}", "sklearn"), name)
    raise AttributeError(f"module 'fastmlp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ESTIMATORS, "reference", "__version__"]
