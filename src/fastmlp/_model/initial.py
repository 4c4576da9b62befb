"""The initial weights that suit each activation."""

import math

import numpy as np

from fastmlp._model.state import State

# fan-in × the variance of the weights that feed an activation. It keeps the scale of the signal
# from layer to layer: 1 / E[h(z)²] for the rectifiers (He et al., 2015), and the inverse square of
# the slope at zero for those that saturate (LeCun et al., 1998).
GAINS = {
    "identity": 1.0,
    "relu": 2.0,
    "sigmoid": 8.0,  # half of 1 / slope², as its outputs are not centred
    "tanh": 1.0,
    "leaky_relu": 2.0,
    "elu": 1.55,
    "selu": 1.0,
    "gelu": 2.35,
    "silu": 2.8,
    "mish": 2.2,
    "softplus": 1.1,
    "sin": 2.0,  # Sitzmann et al., 2020
    "exp": 0.1,  # no gain is stable, so it starts nearly linear
}


def initialize(state: State, rng: np.random.Generator) -> None:
    """Fill a stack of dense stages' weights uniformly, with the same draws for either dtype."""
    for index, stage in enumerate(state.stages):
        gain, weights = GAINS.get(stage.activation, 1.0), state.groups[f"weights.{index}"]
        if index + 1 == len(state.stages):
            gain = min(gain, 1.0)  # nothing comes after it, and small first errors train best
        np.subtract(rng.random(weights.shape, dtype=np.float32), 0.5, out=weights)
        weights *= 2 * math.sqrt(3 * gain / len(weights))
