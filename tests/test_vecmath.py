"""The vectorised functions against libm in higher precision."""

import numpy as np
import pytest
from scipy import special

from fastmlp import reference
from fastmlp._core import builds
from support import ACTIVATIONS


def apply(name, x):
    return builds.build_for(x.dtype).apply(name, x[None])[0]


def whole_range(dtype, rng):
    """Every binade equally, subnormals included, and the usual range more densely."""
    patterns = rng.integers(0, 256, 200_000 * dtype.itemsize, np.uint8).view(dtype)
    limit = 1.2 * np.log(np.finfo(dtype).max)
    dense = [rng.uniform(-limit, limit, 100_000), rng.uniform(-3, 3, 200_000)]
    return np.concatenate([patterns[np.isfinite(patterns)], *dense]).astype(dtype)


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_within_four_ulp_over_the_whole_range(name, dtype, isa, rng):
    x = whole_range(dtype, rng)
    x = np.abs(x) if name == "log" else x
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
    found, finite = apply(name, x), np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    ulps = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert ulps.max() <= 4


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_special_values(name, dtype, isa):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(name, x), getattr(np, name)(x))


def test_sin_of_any_angle(dtype, isa, rng):
    x = np.concatenate([whole_range(dtype, rng), rng.uniform(-4e4, 4e4, 10_000).astype(dtype)])
    error = apply("sin", x) - np.sin(x.astype(np.float64))
    assert np.abs(error).max() <= 3 * np.finfo(dtype).eps


def test_gelu_is_accurate_in_its_lower_tail(dtype, isa):
    x = np.linspace(-12, 0, 1000, dtype=dtype)
    exact = x * special.ndtr(x.astype(np.float64))
    np.testing.assert_allclose(apply("gelu", x), exact, rtol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "exp"])
def test_activations_hold_for_huge_inputs(name, dtype, isa):
    x = np.array([1e-30, 1, 19, 21, 50, 200, 1e4, 1e30], dtype)
    x = np.concatenate([x, -x])
    expected = reference.activate(name, x.astype(np.float64))
    np.testing.assert_allclose(apply(name, x), expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "softmax"])
def test_no_activation_hides_a_nan(name, dtype, isa):
    assert np.isnan(apply(name, np.array([np.nan, 1], dtype))[0])
