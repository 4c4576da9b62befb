"""Brings the networks in a file of format version 1 up to today's. See docs/format.md."""

import math
from typing import Any

from fastmlp._core.description import TABLE_WIDTH
from fastmlp._core.records import Array

Fields = dict[str, Any]


def from_version_1(fields: Fields, tensors: dict[str, Array]) -> tuple[Fields, dict[str, Array]]:
    tensors = dict(tensors)
    if "members" not in fields:
        return _network(fields, tensors, ""), tensors
    members = [_network(one, tensors, f"members.{i}.") for i, one in enumerate(fields["members"])]
    return fields | {"members": members}, tensors


def _network(fields: Fields, tensors: dict[str, Array], prefix: str) -> Fields:
    """Its stages followed from the arrays' shapes. Its tensors are renamed in place."""
    stages: list[Fields] = []
    for index, activation in enumerate(fields["activations"]):
        inputs, outputs = tensors[f"{prefix}weights.{index}"].shape
        stages += [
            {"kind": "dense", "inputs": inputs, "outputs": outputs, "activation": activation}
        ]
    if fields.get("training"):
        _split_moments(len(stages), tensors)
    if "anchors" in fields:
        tables, width = [], stages[0]["inputs"]
        for index, anchor in enumerate(fields["anchors"]):
            name = f"{prefix}tables.{index}"
            tensors[name] = tensors[name].reshape(-1, TABLE_WIDTH)
            tables.append([len(tensors[name]), anchor])
        tensors[f"{prefix}scales.0"] = tensors.pop(f"{prefix}scale")
        inputs = width - (TABLE_WIDTH - 1) * len(tables)
        embedding = {"kind": "embedding", "inputs": inputs, "tables": tables}
        stages = [embedding, {"kind": "scale", "inputs": width}, *stages]
    return {"stages": stages, "training": fields.get("training")}


def _split_moments(depth: int, tensors: dict[str, Array]) -> None:
    """Each kind was one vector, in the order of the groups."""
    groups = [f"{role}.{index}" for index in range(depth) for role in ("weights", "biases")]
    for kind in ("first", "second"):
        if (rest := tensors.pop(f"moments.{kind}", None)) is not None:
            for group in groups:
                shape = tensors[group].shape
                part, rest = rest[: math.prod(shape)], rest[math.prod(shape) :]
                tensors[f"optimizer.{group}.{kind}_moment"] = part.reshape(shape)
