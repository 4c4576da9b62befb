"""Tables of results, as Markdown and as JSON."""

import json
import platform
import re
import shlex
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from fastmlp._core import builds

PACKAGES = [
    *["fastmlp", "numpy", "scipy", "jax", "torch", "onnxruntime", "scikit-learn"],
    *["catboost", "lightgbm", "pytabkit", "numba"],
]

Row = dict[str, Any]


class Seconds(float):
    def __str__(self) -> str:
        for unit, scale in [("ns", 1e9), ("µs", 1e6), ("ms", 1e3)]:
            if self * scale < 999.5:
                return f"{self * scale:.3g} {unit}"
        return f"{float(self):.3g} s"


class Ratio(float):
    def __str__(self) -> str:
        return f"{float(self):.{2 if self < 10 else 1}f}×"


class Share(float):
    def __str__(self) -> str:
        return f"{float(self):.1%}"


class Bytes(int):
    def __str__(self) -> str:
        return f"{self / 1000:,.0f} kB"


def geometric_mean(ratios: Iterable[float]) -> Ratio:
    return Ratio(statistics.geometric_mean(ratios))


def at_least(measured: float, target: float) -> Row:
    """Return the cells that hold a measurement to a lower bound."""
    return {"Target": f"≥ {type(measured)(target)}", "Met": measured >= target}


def at_most(measured: float, target: float) -> Row:
    """Return the cells that hold a measurement to an upper bound."""
    return {"Target": f"≤ {type(measured)(target)}", "Met": measured <= target}


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)
    note: str = ""

    def __str__(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        body = [[_cell(row.get(column, "")) for column in columns] for row in self.rows]
        lines = [f"| {' | '.join(cells)} |" for cells in [columns, ["---"] * len(columns), *body]]
        return "\n".join([f"### {self.title}", "", *lines, "", self.note]).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    return str(value)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def describe_machine() -> dict[str, Any]:
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "command": f"python -m bench {shlex.join(sys.argv[1:])}",
        "processor": _processor(),
        **builds.config(),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
    }


def as_markdown(machine: Mapping[str, Any], tables: Sequence[Table]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    heading = (
        "`{command}` on {processor}, {threads} threads, {isa}; "
        "BLAS {blas} with {blas_kernel} kernels.".format_map(machine)
    )
    return "\n\n".join([f"{heading}\nVersions: {versions}.", *map(str, tables)])


def as_json(machine: Mapping[str, Any], tables: Sequence[Table], samples: Mapping[str, Any]) -> str:
    document = {
        "machine": machine,
        "tables": [asdict(table) for table in tables],
        "seconds_and_latencies": samples,
    }
    return json.dumps(document, indent=1) + "\n"
