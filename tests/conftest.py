import signal

import numpy as np
import pytest
from hypothesis import settings

from fastmlp._core import builds
from fastmlp._core.platform.cpu import instruction_sets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def use_isa(monkeypatch):
    """A function after which new networks run on another instruction set."""

    def use(name):
        monkeypatch.setattr(builds, "instruction_set", name)
        builds.build_for.cache_clear()

    for name in ("float32", "float64"):
        builds.blas_speed(np.dtype(name))  # cached now, for the real instruction set
    yield use
    builds.build_for.cache_clear()


@pytest.fixture(params=instruction_sets())
def isa(request, use_isa):
    use_isa(request.param)
    return request.param


@pytest.fixture(params=["loop", "blas"])
def build(request, isa, monkeypatch):
    """Every instruction set with each way of multiplying, whichever this BLAS would get."""
    monkeypatch.setattr(
        builds, "blas_speed", lambda _: "faster" if request.param == "blas" else "slower"
    )
