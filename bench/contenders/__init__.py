"""Each library at its best: one module per library, one function per task.

Each function returns a `Trial`. ``train`` answers with its progress over one unshuffled epoch,
and is then timed on shuffled ones.
"""

from collections.abc import Callable

from bench.worker import Trial


def repeatable(call: Callable[[], object]) -> Trial:
    """Return the trial of a call whose result is its answer."""
    return Trial(call, call())
