"""Every public name explains itself, and its example runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import fastmlp as fm

# What fastmlp's own modules call on each other.
INTERNAL = {"from_state", "restore", "objective", "target_widths", "targets", "scipy_options"}
MODULES = [fm.kernels, fm.losses, fm.optimizers, fm.schedules]


def public_objects():
    found = [getattr(fm, name) for name in dir(fm) if not name.startswith("_")]
    found += [getattr(module, name) for module in MODULES for name in module.__all__]
    for owner in dict.fromkeys(found):
        if inspect.isfunction(owner) or (
            inspect.isclass(owner) and owner is not fm.schedules.Schedule
        ):
            yield owner
        for name, member in inspect.getmembers(owner, inspect.isroutine) * inspect.isclass(owner):
            is_ours = (getattr(member, "__module__", None) or "").startswith("fastmlp")
            if (
                is_ours
                and not (name.startswith(("_", "set_")) and name != "set_parameters")
                and name not in INTERNAL
            ):
                yield member


PUBLIC = {thing.__qualname__: thing for thing in public_objects()}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_are_explained(name):
    thing, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    arguments = set(inspect.signature(thing).parameters) - {"self"}
    if name == "MLPRegressor":
        text += fm.MLPClassifier.__doc__
    assert [one for one in arguments if not re.search(rf"\b{one}:|`{one}`", text)] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    if "torch" in name:
        pytest.importorskip("torch")
    text, names = inspect.getdoc(PUBLIC[name]), {"np": np, "fm": fm}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted
    assert not failed
