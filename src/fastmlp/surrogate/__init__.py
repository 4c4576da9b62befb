"""A fast, differentiable stand-in for a simulator. See docs/surrogates.md."""

from ._surrogate import Surrogate

__all__ = ["Surrogate"]
