"""The maths of fastmlp in plain NumPy: the tests' oracle and the benchmarks' baseline.

A layer computes ``A = X @ W + b`` and then ``Z = h(A)``. A network is three lists with one entry
per layer: ``weights`` shaped (inputs, outputs), ``biases``, and the names of the ``activations``,
the output's last. Results have the dtype of the weights. Nothing here checks its input.
"""

from fastmlp.reference._activations import Array, activate
from fastmlp.reference._losses import jacobian_loss_and_gradients, loss_and_gradients
from fastmlp.reference._network import (
    backward,
    dense_backward,
    dense_forward,
    hessian,
    jacobian,
    predict,
)
from fastmlp.reference._optimizers import (
    SGD,
    SOAP,
    Adam,
    AdamW,
    Optimizer,
    RMSprop,
    bfgs_update,
    fit,
)

__all__ = [
    "SGD",
    "SOAP",
    "Adam",
    "AdamW",
    "Array",
    "Optimizer",
    "RMSprop",
    "activate",
    "backward",
    "bfgs_update",
    "dense_backward",
    "dense_forward",
    "fit",
    "hessian",
    "jacobian",
    "jacobian_loss_and_gradients",
    "loss_and_gradients",
    "predict",
]
