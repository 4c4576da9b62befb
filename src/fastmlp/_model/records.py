"""Stages as JSON, and back. See docs/format.md."""

import itertools
from typing import Any

from fastmlp._checks import settings
from fastmlp._core import description
from fastmlp._core.description import Stage, Table


def stage_to_json(stage: Stage) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": stage.kind, "inputs": stage.inputs}
    if stage.kind == "dense":
        fields |= {"outputs": stage.outputs, "activation": stage.activation}
    if stage.kind == "embedding":
        fields["tables"] = [[group.shape[0], group.anchor] for group in stage.groups]
    return fields


def stages_from_json(given: list[dict[str, Any]]) -> list[Stage]:
    """Stages that the engine can run safely; anything else is refused."""
    stages = list(map(_stage_from_json, given))
    for before, after in itertools.pairwise(stages):
        if before.outputs != after.inputs or before.activation == "softmax":
            raise ValueError(f"a {after.kind} stage does not fit the {before.kind} stage before it")
    if stages[-1].kind not in ("dense", "transform"):
        raise ValueError(f"a network cannot end in a {stages[-1].kind} stage")
    return stages


def _stage_from_json(fields: dict[str, Any]) -> Stage:
    inputs = settings.count("a stage's inputs", fields["inputs"])
    match settings.choice("a stage", fields["kind"], ["dense", "embedding", "scale", "transform"]):
        case "dense":
            outputs = settings.count("a stage's outputs", fields["outputs"])
            return description.dense(
                inputs, outputs, settings.output(fields["activation"], outputs)
            )
        case "embedding":
            if len(fields["tables"]) > inputs:
                raise ValueError(f"{len(fields['tables'])} tables are too many for {inputs} inputs")
            return description.embedding(inputs, itertools.starmap(_table, fields["tables"]))
        case "scale":
            return description.scale(inputs)
    return description.transform(inputs)


def _table(entries: Any, anchor: Any) -> Table:
    entries = settings.count("a table's entries", entries, 2)
    if anchor is not None and settings.count("a table's anchor", anchor, 0) >= entries:
        raise ValueError(f"the anchor {anchor} lies outside a table of {entries} entries")
    return Table(entries, anchor)
