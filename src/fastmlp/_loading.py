"""Open a model file of any kind."""

import os
from typing import Any

import fastmlp
from fastmlp._model.state import State
from fastmlp.network import MLP


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. No code in the file runs.

    Args:
        path: A file of this release or of any earlier one.

    Returns:
        An `MLP`, a `Surrogate` or a tabular estimator, whichever was saved.

    Raises:
        ValueError: If the file is truncated, altered, foreign or from a newer release.

    Examples:
        >>> fm.MLP([2, 8, 1]).save("net.safetensors")
        >>> fm.load("net.safetensors")
        MLP([2, 8, 1], activation='relu', output='identity', dtype='float32')
    """
    from fastmlp.io.archive import read

    path = os.fspath(path)
    try:
        kind, settings, arrays, _ = archive = read(path)
        if kind == "MLP":
            return MLP.from_state(State.restore(settings, arrays))
        if kind == "Surrogate":
            return fastmlp.Surrogate.restore(settings, arrays)
        if kind in ("TabularClassifier", "TabularRegressor"):
            return getattr(fastmlp, kind).restore(archive)  # imports scikit-learn
        raise ValueError(f"it holds an unknown kind of model, {kind!r:.40}")
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"cannot load {path}: its contents are malformed ({error!r})") from error
