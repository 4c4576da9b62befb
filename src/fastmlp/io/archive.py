"""The model file: safetensors with a JSON description and a checksum. See docs/format.md."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from fastmlp._core.records import Array
from fastmlp.io import migration
from fastmlp.io._atomic import replacing

FORMAT_VERSION = 2


class Archive(NamedTuple):
    kind: str
    settings: dict[str, Any]
    arrays: dict[str, Array]
    version: int
    """Of the file. Its networks are already described as today's."""


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()


def write(
    path: str | os.PathLike[str],
    kind: str,
    settings: dict[str, Any],
    arrays: dict[str, Array],
    restore: Callable[[Archive], object] | None = None,
) -> None:
    """Write a file. Given `restore`, it replaces another only once that has read it back."""
    # safetensors stores a strided array wrongly without a word.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    description = json.dumps({"kind": kind, **settings})
    metadata = {
        "fastmlp_version": str(FORMAT_VERSION),
        "model": description,
        "sha256": _checksum(description, arrays),
    }
    with replacing(path) as draft:
        try:
            draft.write_bytes(safetensors.numpy.save(arrays, metadata))
            if restore:
                restore(read(draft))
        except (safetensors.SafetensorError, TypeError, ValueError) as error:
            raise ValueError(f"cannot save {path}, as it would not load: {error}") from error


def read(path: str | os.PathLike[str]) -> Archive:
    """Read and verify a file. The ValueError for a bad one completes "cannot load the file: "."""
    # Python's own errors name a missing file or a folder more clearly than safetensors does.
    Path(path).open("rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("fastmlp_version")
            if version is None:
                raise ValueError("it is a safetensors file, but not a fastmlp model")
            if version not in map(str, range(1, FORMAT_VERSION + 1)):
                raise ValueError(
                    f"it has format version {version!r:.20}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade fastmlp to open newer files"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, damaged or not a safetensors file ({error})") from error
    description = metadata.get("model", "")
    if metadata.get("sha256") != _checksum(description, arrays):
        raise ValueError("its checksum does not match, so it is damaged or has been altered")
    settings = json.loads(description)
    kind = settings.pop("kind")
    if version == "1":
        settings, arrays = migration.from_version_1(settings, arrays)
    return Archive(kind, settings, arrays, int(version))
