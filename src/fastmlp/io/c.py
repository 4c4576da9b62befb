"""Export to one C99 file, with the prediction and the Jacobian of one row.

In the text, `$` stands for the model's prefix and `real` for its type. `z0_2` is network 0's layer
after two stages, `s0_2` its slopes, and `d2` a derivative there.
"""

import itertools
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmlp._core.description import CURVES, Description, Stage
from fastmlp._core.records import Array
from fastmlp.io._atomic import replacing
from fastmlp.io._c_library import support_for

_KEYWORDS = re.compile(
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|_Bool|_Complex|_Imaginary"
)

_HEAD = """\
/* A model written by fastmlp: {what}.
 *
 *   $predict    x[{p}] -> out[{q}]
 *   $jacobian   x[{p}] -> out[{q} * {p}], with d output i / d input j at out[i * {p} + j]
 *
 * This is C99, or C++, and needs only libm. It allocates nothing and keeps no state, so any number
 * of threads may call it. x and out must not overlap. It is quickest with -O3 -march=native.
 */

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {{
#endif
void $predict(const real *x, real *out);
void $jacobian(const real *x, real *out);
#ifdef __cplusplus
}}
#endif"""


class _Step(NamedTuple):
    """A stage in its place. It leads to layer `n`, and the names of its arrays end in `tag`."""

    stage: Stage
    arrays: list[Array]
    n: int
    tag: str
    given: str
    """The name of its inputs."""

    @property
    def has_slopes(self) -> bool:
        return self.stage.kind != "dense" or self.stage.activation not in ("identity", "softmax")


def to_c(networks: Sequence[Description], path: str | os.PathLike[str], name: str) -> None:
    """Write the mean of networks of dense and transform stages."""
    if not isinstance(name, str):
        raise TypeError(f"name must be text, not {name!r}")
    if not (name.isascii() and name.isidentifier()) or _KEYWORDS.fullmatch(name):
        raise ValueError(
            f"name={name!r} is no C identifier: use letters, digits and underscores, with no "
            "digit first, and no keyword"
        )
    stages, dtype, count = networks[0].stages, networks[0].dtype, len(networks)
    p, q = stages[0].inputs, stages[-1].outputs
    routes = _routes(networks)
    steps = _in_turns(routes)
    arrays = [definition for step in steps for definition in _parameters(step)]
    functions = [
        _function("void $predict", _predict(steps, [route[-1] for route in routes])),
        *(
            _function(f"static void $add_derivatives_{index}", _add_derivatives(route))
            for index, route in enumerate(routes)
        ),
        _function("void $jacobian", _jacobian(count, q * p)),
    ]
    what = "one network" if count == 1 else f"the mean of {count} networks"
    code = "\n\n".join(functions)
    head = "\n\n".join([_HEAD.format(what=what, p=p, q=q), support_for(code, dtype)])
    real = "float" if dtype == np.float32 else "double"
    with replacing(path) as draft, draft.open("w", encoding="ascii") as file:
        parts = (re.sub(r"\breal\b", real, part) for part in [head, *arrays, code])
        print(*(part.replace("$", f"{name}_") for part in parts), sep="\n\n", file=file)


def _routes(networks: Sequence[Description]) -> list[list[_Step]]:
    """Each network's steps. Those that begin as the first one does share that step."""
    routes: list[list[_Step]] = []
    for index, network in enumerate(networks):
        route: list[_Step] = []
        for n, (stage, arrays) in enumerate(network.by_stage(), 1):
            step = _Step(stage, arrays, n, f"{index}_{n}", f"z{route[-1].tag}" if route else "x")
            route.append(routes[0][0] if routes and n == 1 and _alike(step, routes[0][0]) else step)
        routes.append(route)
    return routes


def _alike(one: _Step, other: _Step) -> bool:
    return one.stage == other.stage and all(map(np.array_equal, one.arrays, other.arrays))


def _in_turns(routes: list[list[_Step]]) -> list[_Step]:
    """Every step once. The networks take turns, so that the processor can overlap them."""
    turns = itertools.zip_longest(*routes)
    return list({step.tag: step for turn in turns for step in turn if step}.values())


def _function(declarator: str, lines: Iterable[str]) -> str:
    return f"{declarator}(const real *x, real *out)\n{{\n{_indented(lines)}\n}}"


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _literals(values: Array) -> str:
    """With enough digits to give back the same bits."""
    form, across = ("{: .8e}f", 5) if values.dtype == np.float32 else ("{: .16e}", 4)
    numbers = list(map(form.format, values.tolist()))
    return ",\n   ".join(",".join(numbers[i : i + across]) for i in range(0, len(numbers), across))


def _parameters(step: _Step) -> Iterator[str]:
    stage, tag = step.stage, step.tag
    if stage.kind == "dense":
        weights, biases = step.arrays
        row = f"[$PADDED({stage.outputs})] $ALIGNED"
        rows = "".join(f"  {{{_literals(own)}}},\n" for own in weights)
        yield f"static const real $weights_{tag}[{stage.inputs}]{row} = {{\n{rows}}};"
        yield f"static const real $biases_{tag}{row} =\n  {{{_literals(biases)}}};"
    elif stage.kind == "transform":
        rows = "".join(
            f"  {{${CURVES[int(column[0])].upper()},\n   {_literals(column[1:])}}},\n"
            for column in np.transpose(step.arrays)
        )
        yield f"static const $units $units_{tag}[{stage.outputs}] = {{\n{rows}}};"
    else:
        raise ValueError(f"a stage of the kind {stage.kind!r} cannot be exported to C")


def _predict(steps: Sequence[_Step], ends: Sequence[_Step]) -> Iterator[str]:
    yield from _forward(steps, keeps_slopes=False)
    total = " + ".join(f"z{end.tag}[j]" for end in ends)
    yield f"for (int j = 0; j < {ends[0].stage.outputs}; j++)"
    yield f"    out[j] = {total};" if len(ends) == 1 else f"    out[j] = ({total}) / {len(ends)};"


def _jacobian(count: int, size: int) -> Iterator[str]:
    yield f"memset(out, 0, sizeof(real) * {size});"
    for index in range(count):
        yield f"$add_derivatives_{index}(x, out);"
    if count > 1:
        yield f"for (int j = 0; j < {size}; j++) out[j] /= {count};"


def _layer(name: str, size: int) -> str:
    return f"real {name}[$PADDED({size})] $ALIGNED"


def _forward(steps: Sequence[_Step], keeps_slopes: bool) -> Iterator[str]:
    for step in steps:
        stage, _, _, tag, given = step
        size, slopes = stage.outputs, "NULL"
        yield _layer(f"z{tag}", size) + ";"
        if keeps_slopes and step.has_slopes:
            slopes = f"s{tag}"
            yield _layer(slopes, size) + ";"
        if stage.kind == "transform":
            yield f"$transform({given}, $units_{tag}, z{tag}, {slopes}, {size});"
            continue
        yield f"$dense({given}, {stage.inputs}, $weights_{tag}, $biases_{tag}, z{tag}, {size});"
        if stage.activation == "softmax":
            yield f"$softmax(z{tag}, {size});"
        elif step.has_slopes:
            yield f"$activate(${stage.activation}, z{tag}, {slopes}, {size});"


def _add_derivatives(steps: Sequence[_Step]) -> Iterator[str]:
    """One pass for each input or for each output, whichever are fewer."""
    sizes = [steps[0].stage.inputs, *(step.stage.outputs for step in steps)]
    p, q, last = sizes[0], sizes[-1], len(steps)
    yield from _forward(steps, keeps_slopes=True)
    body = [_layer(f"d{n}", size) + " = {0};" for n, size in enumerate(sizes)]
    if p < q:
        yield f"for (int j = 0; j < {p}; j++) {{ /* forwards from each input */"
        body += ["d0[j] = 1;", *(line for step in steps for line in _push_forward(step))]
        body += [f"for (int i = 0; i < {q}; i++) out[i * {p} + j] += d{last}[i];"]
    else:
        yield f"for (int i = 0; i < {q}; i++) {{ /* backwards from each output */"
        body += [f"d{last}[i] = 1;", *(line for step in steps[::-1] for line in _pull_back(step))]
        body += [f"for (int j = 0; j < {p}; j++) out[i * {p} + j] += d0[j];"]
    yield _indented(body)
    yield "}"


def _push_forward(step: _Step) -> Iterator[str]:
    stage, _, n, tag, _ = step
    if stage.kind == "transform":
        yield f"$multiply(d{n - 1}, s{tag}, d{n}, {stage.outputs});"
    else:
        yield f"$dense(d{n - 1}, {stage.inputs}, $weights_{tag}, NULL, d{n}, {stage.outputs});"
        yield from _through_activation(step)


def _pull_back(step: _Step) -> Iterator[str]:
    stage, _, n, tag, _ = step
    if stage.kind == "transform":
        yield f"$multiply(d{n}, s{tag}, d{n - 1}, {stage.outputs});"
    else:
        yield from _through_activation(step)
        yield f"$dense_back(d{n}, {stage.outputs}, $weights_{tag}, d{n - 1}, {stage.inputs});"


def _through_activation(step: _Step) -> Iterator[str]:
    n, tag, size = step.n, step.tag, step.stage.outputs
    if step.stage.activation == "softmax":
        yield f"$through_softmax(z{tag}, d{n}, {size});"
    elif step.has_slopes:
        yield f"$multiply(d{n}, s{tag}, d{n}, {size});"
