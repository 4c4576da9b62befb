"""The folders are layers: imports run one way, and private names stay at home."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "src" / "fastmlp"
# From the bottom up. A module may import its own level and those below.
LEVELS = [
    "_core/platform",
    "_core/linalg",
    "_core/stages",
    "_core/jobs",
    "_core reference",
    "_checks",
    "losses schedules optimizers io",
    "_model",
    "training kernels",
    "network",
    "surrogate estimators",
    "_loading __init__",
]
HEIGHTS = {name: height for height, names in enumerate(LEVELS) for name in names.split()}


def name_of(path):
    return "/".join(path.relative_to(PACKAGE).with_suffix("").parts)


def height(module):
    parts = module.split("/")
    return HEIGHTS.get("/".join(parts[:2]), HEIGHTS[parts[0]])


def imports_in(path):
    """Each as a module of ours and a name from it, those within functions included."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        found = re.findall(r"^from fastmlp\.(\S+) c?import", text, re.M)
        return [(module.replace(".", "/"), "") for module in found]
    return [
        (module.removeprefix("fastmlp").strip(".").replace(".", "/"), alias.name)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom)
        for folder in [["fastmlp", *name_of(path).split("/")][: -node.level]]
        for module in [".".join(filter(None, [*folder, node.module]))]
        if module.startswith("fastmlp")
        for alias in node.names
    ]


@pytest.fixture(scope="module")
def edges():
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
    modules = {name_of(path).removesuffix("/__init__") for path in paths}
    return [
        (name_of(path), inner if inner in modules else module, name)
        for path in paths
        for module, name in imports_in(path)
        for inner in [f"{module}/{name}".strip("/")]
    ]


def test_imports_run_down_the_levels(edges):
    assert len(edges) > 500
    assert [edge for edge in edges if height(edge[1]) > height(edge[0])] == []


def test_there_is_no_cycle(edges):
    graph = graphlib.TopologicalSorter()
    for source, target, _ in edges:
        graph.add(source.removesuffix("/__init__"), target)
    assert "network" in graph.static_order()


def test_no_private_name_leaves_its_folder(edges):
    def is_private(target, name):
        return name.startswith("_") or any(part.startswith("_") for part in target.split("/")[1:])

    leaks = [
        (source, target, name)
        for source, target, name in edges
        if is_private(target, name) and Path(source).parent != Path(target).parent
    ]
    assert leaks == []
