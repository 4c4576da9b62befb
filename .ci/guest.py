"""Copy this Python and what the kernel tests import into an empty root directory, for .ci/bochs."""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


def installed(name: str) -> Iterator[Path]:
    """The top-level files and folders of a distribution and of those that it requires."""
    package = metadata.distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        yield Path(package.locate_file(top))
    for needed in map(Requirement, package.requires or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            yield from installed(needed.name)


def copy(source: Path, target: Path, *without: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(*without))
    else:
        shutil.copy2(source, target)


root = Path(sys.argv[1])
python, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib")).resolve()
copy(stdlib, root / stdlib.relative_to("/"), "site-packages", "test*", "config-*", "*.opt-?.pyc")
names = ["fastmlp", "pytest", "hypothesis", "joblib"]
for path in {path for name in names for path in installed(name)}:
    # Under any other name, Hypothesis takes these for our code and parses them all.
    copy(path, root / "site-packages" / path.name, "tests")
for name in ["tests", "pyproject.toml"]:
    copy(Path(name), root / "project" / name)

# The interpreter and the system's libraries keep their paths, by which they find each other.
linked = subprocess.run(["ldd", python, *root.rglob("*.so")], capture_output=True, text=True).stdout
for path in {python, *map(Path, re.findall(r"(/\S+) \(0x", linked))}:
    if not path.is_relative_to(root):
        copy(path, root / path.relative_to("/"))
(root / "python").symlink_to(python)

# Bytecode that takes seconds to compile here takes minutes in the guest.
compileall.compile_dir(root, stripdir=root, quiet=2)
