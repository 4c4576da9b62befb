"""One row at a time from compiled code: our exports, and what a careful user writes by hand.

The peers are written out for the model at hand, so that their compilers know every size. Each comes
with its weights laid out both ways, and a transform that all members share is done once.
"""

import ctypes
import math
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np

from bench.contenders import repeatable
from bench.worker import Trial
from fastmlp import MLP
from fastmlp._core.description import CURVES, Description, Stage
from fastmlp.reference import Array

# In both languages; `one` has the model's type.
ACTIVATIONS = {"identity": "a", "tanh": "tanh(a)", "silu": "a / (one + exp(-a))"}


def networks_of(model: Any) -> list[Description]:
    return [model.state.describe()] if isinstance(model, MLP) else model._fit.ensemble.describe()


def results_for(model: Any, X: Array) -> Array:
    return np.empty((len(X), networks_of(model)[0].stages[-1].outputs), X.dtype)


def predict(model: Any, X: Array) -> Trial:
    """The oracle: all rows in one call."""
    return repeatable(lambda: model(X))


def numba_export(model: Any, X: Array) -> Trial:
    f, Y = model.to_numba(), results_for(model, X)

    @numba.njit
    def each_row(X: Array, Y: Array) -> None:
        for i in range(len(X)):
            f(X[i], Y[i])

    each_row(X, Y)
    return Trial(lambda: each_row(X, Y), Y)


def stages_of(networks: Sequence[Description]) -> Iterator[tuple[Stage, list[Array], str, str]]:
    """Each stage to compute, with its arrays and the names of the layers before and after it."""
    for m, network in enumerate(networks):
        before = "x"
        for n, (stage, arrays) in enumerate(network.by_stage()):
            is_shared = n == 0 and stage.kind == "transform"
            after = "z" if is_shared else f"z{m}_{n}"
            if not (is_shared and m):
                yield stage, arrays, before, after
            before = after


def mean_of(networks: Sequence[Description]) -> str:
    terms = (f"z{m}_{len(network.stages) - 1}[j]" for m, network in enumerate(networks))
    return f"({' + '.join(terms)}) / {len(networks)}"


def transform_lines(arrays: list[Array], before: str, after: str) -> Iterator[str]:
    for j, (curve, centre, rate, gain, offset) in enumerate(np.transpose(arrays).tolist()):
        function = CURVES[int(curve)].replace("line", "")
        yield f"{after}[{j}] = {function}(({before}[{j}] - {centre}) * {rate}) * {gain} + {offset};"


def numba_by_hand(model: Any, X: Array, by_dots: bool) -> Trial:
    """With `fastmath`, constant weights, and buffers that are allocated once for all rows."""
    networks, Y = networks_of(model), results_for(model, X)
    names = vars(math) | {"np": np, "one": X.dtype.type(1)}
    buffers, lines = [], []
    for stage, arrays, before, z in stages_of(networks):
        buffers.append(f"{z} = np.empty({stage.outputs}, X.dtype)")
        if stage.kind == "transform":
            lines += transform_lines(arrays, before, z)
            continue
        (W, b), dots = arrays, by_dots or stage.outputs < 4
        names |= {f"W{z}": W.T.copy() if dots else W, f"b{z}": b}
        each_input, each_output = f"for i in range({len(W)}):", f"for j in range({len(b)}):"
        if dots:
            lines += [each_output, f" a = b{z}[j]", f" {each_input} a += {before}[i] * W{z}[j, i]"]
            lines += [f" {z}[j] = a"]
        else:
            lines += [f"{each_output} {z}[j] = b{z}[j]", each_input, f" a = {before}[i]"]
            lines += [f" {each_output} {z}[j] += a * W{z}[i, j]"]
        lines += [f"{each_output} a = {z}[j]; {z}[j] = {ACTIVATIONS[stage.activation]}"]
    lines += [f"for j in range({Y.shape[1]}): Y[row, j] = {mean_of(networks)}"]
    body = [*buffers, "for row in range(len(X)):", " x = X[row]", *(f" {line}" for line in lines)]
    exec("\n ".join(["def each_row(X, Y):", *body]), names)
    each_row = numba.njit(names["each_row"], fastmath=True, error_model="numpy")
    each_row(X, Y)
    return Trial(lambda: each_row(X, Y), Y)


def c_export(model: Any, X: Array, compiler: str) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        model.to_c(path := Path(folder, "model.c"))
        return compiled(path.read_text(), X, results_for(model, X), compiler)


def c_by_hand(model: Any, X: Array, compiler: str, by_dots: bool) -> Trial:
    """Plain loops over constant weights, and libm's functions of the model's type."""
    networks, Y = networks_of(model), results_for(model, X)
    lines = ["const real one = 1; real a;"]
    for stage, arrays, before, z in stages_of(networks):
        lines.append(f"real {z}[{stage.outputs}];")
        if stage.kind == "transform":
            lines += transform_lines(arrays, before, z)
            continue
        W, b = arrays
        for name, values in (("W", W.T if by_dots else W), ("b", b)):
            braced = str(values.tolist()).replace("[", "{").replace("]", "}")
            lines.append(f"static const real {name}{z}{''.join(f'[{n}]' for n in values.shape)}")
            lines.append(f"= {braced};")
        each_input = f"for (int i = 0; i < {len(W)}; i++)"
        each_output = f"for (int j = 0; j < {len(b)}; j++)"
        lines += [
            f"{each_output} {z}[j] = b{z}[j];",
            f"{each_output} {each_input} {z}[j] += {before}[i] * W{z}[j][i];"
            if by_dots
            else f"{each_input} {each_output} {z}[j] += {before}[i] * W{z}[i][j];",
            f"{each_output} {{ a = {z}[j]; {z}[j] = {ACTIVATIONS[stage.activation]}; }}",
        ]
    lines.append(f"for (int j = 0; j < {Y.shape[1]}; j++) out[j] = {mean_of(networks)};")
    source = ["#include <tgmath.h>", "void model_predict(const real *x, real *out) {", *lines, "}"]
    return compiled("\n".join(source), X, Y, compiler)


def compiled(source: str, X: Array, Y: Array, compiler: str) -> Trial:
    """The loop over rows is a file of its own, so that no compiler can work across rows."""
    loop = f"""
        void model_predict(const real *x, real *out);
        void each_row(const real *X, real *Y) {{
            for (int i = 0; i < {len(X)}; i++)
                model_predict(X + i * {X.shape[1]}, Y + i * {Y.shape[1]});
        }}"""
    real = "float" if X.dtype == np.float32 else "double"
    flags = ["-O3", "-march=native", "-shared", "-fPIC", f"-Dreal={real}", "-o", "model.so"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(source)
        Path(folder, "loop.c").write_text(loop)
        subprocess.run([compiler, *flags, "model.c", "loop.c", "-lm"], cwd=folder, check=True)
        each_row = ctypes.CDLL(str(Path(folder, "model.so"))).each_row
    pointers = X.ctypes.data_as(ctypes.c_void_p), Y.ctypes.data_as(ctypes.c_void_p)
    each_row(*pointers)
    return Trial(lambda: each_row(*pointers), Y)
