"""Conversion between `MLP` and ``torch.nn.Sequential``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmlp._extras import require
from fastmlp.network import MLP

if TYPE_CHECKING:
    import torch
    from torch import nn
else:
    torch = require("torch", "torch")
    nn = torch.nn


class Sin(nn.Module):
    """The sine activation, for which PyTorch has no module."""

    def forward(self, A: torch.Tensor) -> torch.Tensor:
        return torch.sin(A)


class Exp(nn.Module):
    """The exponential activation, for which PyTorch has no module."""

    def forward(self, A: torch.Tensor) -> torch.Tensor:
        return torch.exp(A)


# Each activation's module, and the settings under which it is fastmlp's. Exports use the first.
_ACTIVATIONS: dict[str, tuple[type[nn.Module], dict[str, tuple[object, ...]]]] = {
    "relu": (nn.ReLU, {}),
    "sigmoid": (nn.Sigmoid, {}),
    "tanh": (nn.Tanh, {}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": (0.01,)}),
    "elu": (nn.ELU, {"alpha": (1.0,)}),
    "selu": (nn.SELU, {}),
    "gelu": (nn.GELU, {"approximate": ("none",)}),
    "silu": (nn.SiLU, {}),
    "mish": (nn.Mish, {}),
    "softplus": (nn.Softplus, {"beta": (1.0,), "threshold": (20.0,)}),
    "sin": (Sin, {}),
    "exp": (Exp, {}),
    "softmax": (nn.Softmax, {"dim": (-1, 1, None)}),
}
_NAMES = {kind: name for name, (kind, _) in _ACTIVATIONS.items()}
_IDLE_IN_PREDICTION = (nn.Identity, nn.Dropout, nn.AlphaDropout)


def to_torch(net: MLP) -> nn.Sequential:
    """Return a ``Sequential`` that computes what ``net`` does, with a copy of its parameters."""
    model = nn.Sequential()
    for W, b, name in zip(net.weights, net.biases, [*net.activations, net.output], strict=True):
        # On the meta device, initialisation draws nothing from the caller's random numbers.
        linear = nn.Linear(W.shape[0], W.shape[1], device="meta")
        linear.weight = nn.Parameter(torch.from_numpy(W.T.copy()))
        linear.bias = nn.Parameter(torch.from_numpy(b.copy()))
        model.append(linear)
        if name != "identity":
            kind, settings = _ACTIVATIONS[name]
            model.append(kind(**{setting: values[0] for setting, values in settings.items()}))
    return model


def from_torch(module: nn.Module) -> MLP:
    """Return an `MLP` that computes what ``module`` does in evaluation mode.

    ``module`` is a ``Sequential``, nested or not, of ``Linear`` layers with at most one activation
    after each. Dropout and ``Identity`` are passed over; anything else is a ``ValueError`` that
    names it. The parameters are copied, in float64 if any has that type and otherwise in float32.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"Expected a torch.nn.Sequential, got {type(module).__name__}.")

    linears: list[nn.Linear] = []
    activations: list[str] = []
    for layer in _layers(module):
        if activations and activations[-1] == "softmax":
            raise _refusal(layer, "it follows Softmax, which can only be the output")
        if type(layer) is nn.Linear:
            linears.append(layer)
            activations.append("identity")
            continue
        name = _activation_name(layer)
        if not activations or activations[-1] != "identity":
            raise _refusal(layer, "an activation must come directly after a Linear layer")
        activations[-1] = name
    if not linears:
        raise _refusal(module, "it holds no Linear layer")

    weights = [_as_array(linear.weight).T for linear in linears]
    biases = [
        np.zeros(linear.out_features) if linear.bias is None else _as_array(linear.bias)
        for linear in linears
    ]
    double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    return MLP.from_weights(
        weights,
        biases,
        activation=activations[:-1],
        output=activations[-1],
        dtype="float64" if double else "float32",
    )


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules that act on the data, in order.

    Types must match exactly, here and elsewhere, because a subclass may compute anything.
    """
    if module._forward_hooks or module._forward_pre_hooks:
        raise _refusal(module, "it has forward hooks, which may change its result")
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for child in module:
            yield from _layers(child)
    elif type(module) not in _IDLE_IN_PREDICTION:
        yield module


def _activation_name(layer: nn.Module) -> str:
    name = _NAMES.get(type(layer))
    if name is None:
        known = ", ".join(kind.__name__ for kind in _NAMES)
        raise _refusal(layer, f"fastmlp takes a Sequential of Linear, Dropout, Identity, {known}")
    for setting, values in _ACTIVATIONS[name][1].items():
        if (value := getattr(layer, setting)) not in values:
            raise _refusal(layer, f"it has {setting}={value!r} where fastmlp needs {values[0]!r}")
    return name


def _as_array(parameter: torch.Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16, and widening loses nothing.
    return parameter.to(torch.promote_types(parameter.dtype, torch.float32)).numpy(force=True)


def _refusal(module: nn.Module, reason: str) -> ValueError:
    return ValueError(f"Cannot convert {type(module).__name__}: {reason}.")
