"""Turn the caller's arrays into `Data`: check them, weigh the rows, and hold some out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fastmlp._checks import arrays, labels, settings
from fastmlp._core.records import Array, Data, Objective
from fastmlp._model.state import State
from fastmlp.losses import Loss

ClassWeight = Mapping[int, float] | Sequence[float] | Array | Literal["balanced"]


def prepare(
    state: State,
    loss: Loss,
    X: Any,
    y: Any,
    sample_weight: Any,
    threads: int | None,
    jacobians: Any = None,
) -> Data:
    inputs, outputs, dtype = state.n_inputs, state.n_outputs, state.dtype
    # Derivatives by the inputs are dense anyway.
    X = X if jacobians is None else arrays.as_numbers("X", X)
    X = arrays.finite_rows(X, inputs, dtype, threads)
    rows = X.shape[0]
    if not rows:
        raise ValueError("X has no rows; at least one is needed")
    y = loss.targets(y, rows, outputs, dtype, threads)
    if sample_weight is not None:
        sample_weight = arrays.row_weights("sample_weight", sample_weight, rows, dtype)
    if jacobians is not None:
        jacobians = arrays.jacobians(jacobians, (rows, outputs, inputs), dtype)
    return Data(X, y, sample_weight, None, jacobians)


def objective_of(state: State, loss: Loss, data: Data) -> Objective:
    """The loss, plus the mean squared error of the derivatives if there are any."""
    objective = loss.objective(state.n_outputs)
    if data.jacobians is None:
        return objective
    entries = state.n_inputs * state.n_outputs
    return objective._replace(jacobian_weight=1 / (entries * objective.scale))


def recheck(state: State, loss: Loss, parts: Iterable[Data | None], threads: int | None) -> None:
    """The caller's code can change the arrays that training reads, as they are not copies."""
    for data in filter(None, parts):
        try:
            arrays.still_sound(data.X)
            loss.targets(data.y, len(data.y), state.n_outputs, state.dtype, threads)
            if data.weights is not None:
                arrays.row_weights("sample_weight", data.weights, len(data.y), state.dtype)
        except ValueError as error:
            raise ValueError(f"the data changed during training: {error}") from None


def split(
    state: State,
    loss: Loss,
    data: Data,
    class_weight: ClassWeight | None,
    validation: Any,
    threads: int | None,
) -> tuple[Data, Data | None]:
    """The training and validation data that `MLP.fit`'s arguments describe, weighted by class."""
    held_out = None
    if isinstance(validation, tuple | list):
        if len(validation) not in (2, 3):
            raise ValueError("validation must be (X, y), (X, y, sample_weight) or a fraction")
        X, y, weights = (*validation, None)[:3]
        try:
            held_out = prepare(state, loss, X, y, weights, threads)
        except ValueError as error:
            raise ValueError(f"in the validation data, {error}") from None
    if class_weight is not None:
        by_class = class_weights(state, class_weight, data)
        data = weigh_by_class(state, data, by_class)
        held_out = held_out and weigh_by_class(state, held_out, by_class)
    if validation is None or held_out:
        return data, held_out
    return hold_out(state, data, settings.positive("validation", validation, below=1))


def weighted_mean(objective: Objective, data: Data) -> Objective:
    """Scale an objective so that its mean over the rows is Σ w·loss / Σ w."""
    if data.weights is None:
        return objective
    mean = float((data.weights if data.rows is None else data.weights[data.rows]).mean())
    if not mean:
        raise ValueError("all the rows' weights are zero, so there is no loss to measure")
    return objective._replace(scale=objective.scale / mean)


def class_count(state: State) -> int:
    """How many classes the network tells apart; 0 for regression or multilabel."""
    output, outputs = state.output, state.n_outputs
    return outputs if output == "softmax" else 2 if output == "sigmoid" and outputs == 1 else 0


def labels_of(y: Array) -> Array:
    """The likeliest class of each row of labels, probabilities or one-hot targets."""
    return np.asarray(y.argmax(axis=1) if y.shape[1] > 1 else np.rint(y[:, 0]), np.intp)


def class_weights(state: State, given: Any, data: Data) -> Array:
    """One weight for each class."""
    classes = class_count(state)
    if not classes:
        raise ValueError("class_weight needs a softmax output, or a single sigmoid output")
    if hasattr(given, "items"):  # a mapping, or a pandas Series, which goes by its index
        given = dict(given.items())
        if unknown := [label for label in given if label not in range(classes)]:
            raise ValueError(
                f"class_weight names {unknown}, but the classes are 0 to {classes - 1}"
            )
    elif not isinstance(given, str):
        given = dict(enumerate(arrays.shaped("class_weight", given, (classes,))))
    return labels.class_weights(given, np.arange(classes), labels_of(data.y), data.weights)


def weigh_by_class(state: State, data: Data, by_class: Array) -> Data:
    """Multiply each row's weight by its class's; for soft targets, by the expected one."""
    if data.y.shape[1] > 1:
        weights = np.einsum("ij,j", data.y, by_class)
    elif state.output == "sigmoid":
        weights = np.interp(data.y[:, 0], [0, 1], by_class)
    else:
        weights = by_class[labels_of(data.y)]
    return data._replace(weights=weights if data.weights is None else weights * data.weights)


def hold_out(state: State, data: Data, share: float) -> tuple[Data, Data]:
    """Split off a share of the rows, evenly across classes. Neither part is a copy.

    The split depends on the network's seed alone, so that further calls hold out the same rows.
    """
    rows = data.size
    shuffled = np.random.default_rng(state.seed).permutation(rows)
    if class_count(state):
        codes = labels_of(data.y)[shuffled]
        by_class = np.argsort(codes, kind="stable")
        # Every class keeps its first row for training.
        candidates = shuffled[by_class][1:][np.diff(codes[by_class]) == 0]
    else:
        candidates = shuffled[1:]
    if not len(candidates):
        raise ValueError(f"{rows} rows are too few to hold any out and still train on every class")
    wanted = min(max(1, round(share * rows)), len(candidates))
    held = np.zeros(rows, bool)
    held[candidates[(2 * np.arange(wanted) + 1) * len(candidates) // (2 * wanted)]] = True
    return data._replace(rows=np.flatnonzero(~held)), data._replace(rows=np.flatnonzero(held))
