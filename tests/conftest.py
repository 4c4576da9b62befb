import numpy as np
import pytest
from hypothesis import settings

from fastmlp import _engine
from fastmlp._core.cpu import instruction_sets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
        monkeypatch.setattr(_engine, "instruction_set", name)
        _engine.build_for.cache_clear()

    _engine.blas_is_fast()  # cached now, for the real instruction set
    yield use
    _engine.build_for.cache_clear()


@pytest.fixture(params=instruction_sets())
def isa(request, use_isa):
    use_isa(request.param)
    return request.param


@pytest.fixture(params=["loop", "blas"])
def build(request, isa, monkeypatch):
    """Every instruction set with each way of multiplying, whichever this BLAS would get."""
    monkeypatch.setattr(_engine, "blas_is_fast", lambda: request.param == "blas")
