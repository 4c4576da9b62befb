"""Conversion between a stack of dense stages and ``torch.nn.Sequential``."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import reference
from fastmlp._checks.arrays import sizes_of
from fastmlp._checks.extras import require
from fastmlp._core.description import Description, dense_stack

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
_PROBE_ROWS = 16
_IDLE_IN_PREDICTION = (nn.Identity, nn.Dropout, nn.AlphaDropout)


def to_torch(network: Description) -> nn.Sequential:
    """Return a ``Sequential`` that computes what a stack of dense stages does."""
    model = nn.Sequential()
    for stage, (W, b) in network.by_stage():
        # On the meta device, initialisation draws nothing from the caller's random numbers.
        linear = nn.Linear(W.shape[0], W.shape[1], device="meta")
        linear.weight = nn.Parameter(torch.from_numpy(W.T.copy()))
        linear.bias = nn.Parameter(torch.from_numpy(b.copy()))
        model.append(linear)
        if stage.activation != "identity":
            kind, settings = _ACTIVATIONS[stage.activation]
            model.append(kind(**{setting: values[0] for setting, values in settings.items()}))
    return model


def from_torch(module: nn.Module) -> Description:
    """Describe what ``module`` does in evaluation mode.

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

    double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    arrays: list[NDArray[Any]] = []
    for linear in linears:
        bias = np.zeros(linear.out_features) if linear.bias is None else _as_array(linear.bias)
        arrays += [
            part.astype("f8" if double else "f4") for part in (_as_array(linear.weight).T, bias)
        ]
    network = Description(dense_stack(sizes_of(arrays[::2]), activations), arrays)
    _require_same_outputs(module, network)
    return network


def _require_same_outputs(module: nn.Module, network: Description) -> None:
    """A replaced `forward`, a `__call__` or a hook can make any module compute anything."""
    if not all(np.isfinite(array).all() for array in network.arrays):
        return  # to be refused by name
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(_PROBE_ROWS, network.stages[0].inputs))
    rows *= np.geomspace(0.01, 100, _PROBE_ROWS)[:, None]
    expected = rows
    with np.errstate(all="ignore"):
        for stage, (W, b) in network.by_stage():
            expected = reference.dense_forward(expected, W.astype("f8"), b, stage.activation)
    # In float64 and in evaluation mode, on the module itself, which a copy might not behave like.
    exact = {name: value.detach().double().cpu() for name, value in module.named_parameters()}
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            found = torch.func.functional_call(module.eval(), exact, torch.from_numpy(rows))
    except Exception as error:
        raise _refusal(module, f"calling it on a matrix raised {error!r}") from error
    finally:
        for part, mode in modes.items():
            part.training = mode
    size = np.abs(expected).max(axis=1, keepdims=True)
    if not (
        isinstance(found, torch.Tensor)
        and found.shape == expected.shape
        and np.allclose(found.numpy(force=True), expected, 0, 1e-6 * np.nan_to_num(size), True)
    ):
        raise _refusal(
            module, "its outputs are not those of its layers, as after a hook or a patch"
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
