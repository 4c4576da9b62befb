"""The multilayer perceptron."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmlp import kernels, losses
from fastmlp._checks import arrays, settings
from fastmlp._core.description import Description
from fastmlp._core.records import Array, Data, Objective
from fastmlp._model import evaluation, initial
from fastmlp._model.state import State
from fastmlp._model.views import Views
from fastmlp.losses import Loss
from fastmlp.optimizers import BFGS, LBFGS, Adam, Optimizer
from fastmlp.training import data as datasets
from fastmlp.training import descent, driver, solvers
from fastmlp.training.data import ClassWeight
from fastmlp.training.history import History
from fastmlp.training.monitor import Monitor
from fastmlp.training.progress import Progress
from fastmlp.training.validation import Metric, Validator

Seed = int | np.random.Generator | None
Callback = Callable[["MLP", History], object]

_DEFAULT_OPTIMIZER = Adam()


class LayerTrace(NamedTuple):
    """One layer's values before and after its activation.

    Examples:
        >>> hidden, output = fm.MLP([2, 8, 1]).trace([1, 1])
        >>> hidden.A.shape, output.Z.shape
        ((8,), (1,))
    """

    A: Array
    Z: Array


class MLP:
    """A stack of layers Z' = h(Z·W + b), which does exactly the maths that it is told.

    Args:
        sizes: The number of inputs, of units in each hidden layer, and of outputs.
        activation: One name, or one for each hidden layer: identity, relu, leaky_relu, elu, selu,
            gelu, silu, mish, softplus, sigmoid, tanh, sin or exp.
        output: The last layer's activation: any of those, or softmax. It sets the default loss.
        dtype: float32 or float64, for the parameters and all arithmetic.
        seed: Fixes the initial weights, the shuffling and the dropout.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> net = fm.MLP([2, 32, 1], activation="tanh", seed=0)
        >>> history = net.fit(X, X[:, 0] * X[:, 1], epochs=100, optimizer=fm.SOAP(0.02))
        >>> history.loss[-1] < 0.01, net.predict(X).shape
        (True, (500, 1))
    """

    def __init__(
        self,
        sizes: Iterable[int],
        activation: str | Iterable[str] = "relu",
        output: str = "identity",
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        stages = settings.dense_stages(sizes, activation, output)
        self._adopt(State(stages, settings.dtype(dtype), _draw_seed(rng)))
        initial.initialize(self.state, rng)

    def _adopt(self, state: State) -> Self:
        self.state = state
        self._predict = state.engine.predict  # one attribute lookup less for every row
        return self

    @classmethod
    def from_state(cls, state: State) -> Self:
        """For fastmlp's own modules: the network around a stack of dense stages."""
        if any(stage.kind != "dense" for stage in state.stages):
            raise ValueError("an MLP has dense stages only")
        return cls.__new__(cls)._adopt(state)

    @classmethod
    def _from_description(cls, description: Description) -> Self:
        *hidden, output = (stage.activation for stage in description.stages)
        weights, biases = description.arrays[::2], description.arrays[1::2]
        return cls.from_weights(weights, biases, hidden, output)

    @classmethod
    def from_weights(
        cls,
        weights: Iterable[ArrayLike],
        biases: Iterable[ArrayLike],
        activation: str | Iterable[str] = "relu",
        output: str = "identity",
        dtype: DTypeLike | None = None,
        seed: Seed = None,
    ) -> Self:
        """A network with copies of these parameters.

        Args:
            weights: A matrix of shape (inputs, outputs) for each layer.
            biases: A vector for each layer.
            activation: As for `MLP`.
            output: As for `MLP`.
            dtype: By default that of the weights.
            seed: Fixes the shuffling and the dropout of later training.

        Returns:
            The network.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> net([1, 1])
            array([6.])
        """
        matrices = [arrays.as_numbers(f"weights[{i}]", W) for i, W in enumerate(weights)]
        if dtype is None:
            dtype = arrays.natural_dtype(*matrices)
        seed = _draw_seed(np.random.default_rng(seed))
        stages = settings.dense_stages(arrays.sizes_of(matrices), activation, output)
        net = cls.from_state(State(stages, settings.dtype(dtype), seed))
        net.weights[:] = matrices
        net.biases[:] = [arrays.as_numbers(f"biases[{i}]", b) for i, b in enumerate(biases)]
        return net

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, of units in each hidden layer, and of outputs."""
        return self.state.stages[0].inputs, *(stage.outputs for stage in self.state.stages)

    @property
    def activations(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return tuple(stage.activation for stage in self.state.stages[:-1])

    @property
    def output(self) -> str:
        """The last layer's activation."""
        return self.state.output

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the parameters and of all results."""
        return self.state.dtype

    @property
    def weights(self) -> list[Array]:
        """Live views of shape (inputs, outputs): writes take effect, and training changes them."""
        return Views("weights", list(self.state.lend().values())[::2], self.state)

    @property
    def biases(self) -> list[Array]:
        """Live views, like `weights`."""
        return Views("biases", list(self.state.lend().values())[1::2], self.state)

    @property
    def n_parameters(self) -> int:
        """How many weights and biases there are."""
        return self.state.size

    def get_parameters(self) -> Array:
        """A copy of all parameters as one vector: each layer's weights by rows, then its biases.

        Returns:
            A vector of `n_parameters`.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> net.get_parameters()
            array([2., 3., 1.])
        """
        with self.state.reading():
            return self.state.get_flat()

    def set_parameters(self, flat: ArrayLike) -> None:
        """The inverse of `get_parameters`.

        Args:
            flat: A finite vector of `n_parameters`.

        Examples:
            >>> net = fm.MLP([2, 1])
            >>> net.set_parameters([2, 3, 1])
            >>> net.biases
            [array([1.], dtype=float32)]
        """
        state = self.state
        flat = arrays.parameters("the parameter vector", flat, (state.size,), state.dtype)
        with state.writing():
            state.set_flat(flat)

    def predict(self, X: Any, out: Array | None = None, threads: int | None = None) -> Array:
        """The outputs after their activation: (n, p) → (n, q), or (p,) → (q,) for one row.

        Args:
            X: Anything array-like of a real dtype, or a SciPy sparse matrix.
            out: A C-contiguous array of the network's dtype to fill and return.
            threads: At most so many. By default all usable cores, when that pays.

        Returns:
            The outputs, in the network's dtype.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> net.predict([[1, 1], [0, 2]])
            array([[6.],
                   [7.]])
        """
        outputs = self._predict(X, out, threads)
        if outputs is None:
            return evaluation.predict(self.state.engine, X, out, threads)
        return outputs

    __call__ = predict

    def jacobian(self, X: Any, threads: int | None = None) -> Array:
        """The derivatives of the outputs by the inputs: (n, p) → (n, q, p), or (p,) → (q, p).

        Args:
            X: Inputs, as for `predict`.
            threads: As for `predict`.

        Returns:
            For each row, a matrix with a row for each output.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> net.jacobian([1, 1])
            array([[2., 3.]])
        """
        return evaluation.derivatives(self.state.engine, X, 1, threads)

    def hessian(self, X: Any, threads: int | None = None) -> Array:
        """The second derivatives by the inputs: (n, p) → (n, q, p, p), or (p,) → (q, p, p).

        Args:
            X: Inputs, as for `predict`.
            threads: As for `predict`.

        Returns:
            For each row and output, a symmetric matrix. ReLU adds nothing to it.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[0.0]], output="exp")
            >>> net.hessian([0, 0])
            array([[[4., 6.],
                    [6., 9.]]])
        """
        return evaluation.derivatives(self.state.engine, X, 2, threads)

    def trace(self, X: Any) -> list[LayerTrace]:
        """Each layer's `A = Z·W + b` and `Z = h(A)`. The last `Z` is the prediction.

        Args:
            X: Inputs, as for `predict`.

        Returns:
            One pair `(A, Z)` for each layer.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]], output="relu")
            >>> net.trace([1, -2])
            [LayerTrace(A=array([-3.]), Z=array([0.]))]
        """
        state = self.state
        layers: list[LayerTrace] = []
        Z = X
        with state.reading():
            names = *self.activations, self.output
            for W, b, name in zip(self.weights, self.biases, names, strict=True):
                if layers and not np.isfinite(Z).all():
                    state.check_finite()
                    raise ValueError(f"the values of hidden layer {len(layers)} overflowed")
                if len(layers) < len(self.activations):
                    A = kernels.dense_forward(Z, W, b)
                else:  # from the whole network, as the kernel may add the terms in another order
                    A = evaluation.predict(state.engine, X, None, None, raw=True)
                Z = state.build.apply(name, np.atleast_2d(A)).reshape(A.shape)
                layers.append(LayerTrace(A, Z))
        return layers

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        epochs: int = 100,
        batch_size: int = 64,
        optimizer: Optimizer | BFGS | LBFGS | None = None,
        loss: Loss | str | None = None,
        jacobians: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        dropout: float = 0.0,
        shuffle: bool = True,
        validation: float | tuple[Any, ...] | None = None,
        patience: int | None = None,
        metric: str | Metric = "loss",
        callbacks: Callback | Sequence[Callback] | None = None,
        progress: bool | None = None,
        threads: int | None = None,
    ) -> History:
        """Train, going on from the present weights and optimizer state.

        Args:
            X: Inputs of shape (n, p), dense or sparse.
            y: Targets of shape (n, q) or (n,); for softmax, class indices or probabilities.
            epochs: Passes over the data, or iterations of `BFGS` or `LBFGS`.
            batch_size: Rows for each update.
            optimizer: `Adam()` by default. A different kind than last time starts fresh moments.
            loss: A name or a `Loss`. By default the one that suits the output activation.
            jacobians: Derivatives to fit too, of shape (n, q, p). Their mean squared error joins
                the loss. NaN marks one that is not known, which adds nothing.
            sample_weight: One for each row; the loss is Σ w·loss / Σ w.
            class_weight: "balanced", or a weight for each class as a list or a dict.
            dropout: The share of hidden units that each training row goes without.
            shuffle: Whether each epoch takes the rows in a new random order.
            validation: `(X, y)`, `(X, y, sample_weight)`, or a share of the rows to hold out.
                The network ends with the weights of its best epoch.
            patience: Stop after so many epochs without a new best.
            metric: What "best" means: "loss", "accuracy", "mae", "mse", or a function of
                `(y, predictions)` for which lower is better.
            callbacks: Called with `(network, history)` after each epoch; True stops the run.
            progress: Whether to show a bar. By default only for long fits that a person watches.
            threads: As for `predict`. The result does not depend on it.

        Returns:
            The losses of each epoch, and why the run stopped.

        Raises:
            ValueError: For bad input, before anything changes; or if training diverges.

        Examples:
            >>> X = np.random.default_rng(0).normal(size=(500, 2))
            >>> net = fm.MLP([2, 16, 1], output="sigmoid", seed=0)
            >>> y = X[:, 0] > X[:, 1]
            >>> history = net.fit(X, y, validation=0.2, metric="accuracy", patience=50)
            >>> max(history.validation_metric) > 0.95
            True
        """
        state, threads = self.state, settings.threads(threads)
        epochs = settings.count("epochs", epochs, 0)
        batch_size = settings.count("batch_size", batch_size)
        dropout = settings.number("dropout", dropout, below=1)
        optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
        solvers.check(optimizer, state, dropout)
        if validation is None and (patience is not None or metric != "loss"):
            raise ValueError("patience and metric need validation data, such as validation=0.1")
        wait = math.inf if patience is None else settings.count("patience", patience)
        given = [callbacks] if callable(callbacks) else callbacks or []
        calls: list[Callable[[History], object]] = [partial(callback, self) for callback in given]

        chosen = losses.resolve(loss, state.output)
        data = datasets.prepare(state, chosen, X, y, sample_weight, threads, jacobians)
        objective = datasets.objective_of(state, chosen, data)
        data, held_out = datasets.split(state, chosen, data, class_weight, validation, threads)
        judge = held_out and Validator(state, held_out, objective, metric, threads)
        objective = datasets.weighted_mean(objective, data)
        if calls or callable(metric):
            calls.append(lambda _: datasets.recheck(state, chosen, [data, held_out], threads))

        with state.writing():
            solver = solvers.for_optimizer(
                optimizer, state, data, objective, epochs, batch_size, shuffle, dropout, threads
            )
            bar = Progress(epochs, progress)
            return driver.train(solver, Monitor([state.engine.parameters], judge, wait, calls, bar))

    def step(
        self,
        X: Any,
        y: ArrayLike,
        *,
        optimizer: Optimizer | None = None,
        loss: Loss | str | None = None,
        jacobians: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        dropout: float = 0.0,
        threads: int | None = None,
    ) -> float:
        """Make one update on one batch or row.

        Args:
            X: A batch, or one row.
            y: Its targets.
            optimizer: A mini-batch optimizer with a constant rate; `Adam()` by default.
            loss: As for `fit`.
            jacobians: As for `fit`.
            sample_weight: They count as they are, so that a single row's matters: the loss is the
                mean of w·loss.
            class_weight: As for `fit`.
            dropout: As for `fit`.
            threads: As for `predict`.

        Returns:
            The loss before the update.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> [round(net.step([1, 1], 4, optimizer=fm.SGD(lr=0.1)), 2) for _ in range(2)]
            [4.0, 0.64]
        """
        state, threads = self.state, settings.threads(threads)
        optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"step needs a mini-batch optimizer such as Adam(), not {optimizer!r}")
        if callable(optimizer.lr):
            raise ValueError("step has no progress to give a schedule; pass lr=schedule(progress)")
        dropout = settings.number("dropout", dropout, below=1)
        data, objective = self._batch(X, y, loss, jacobians, sample_weight, class_weight, threads)
        with state.writing():
            return descent.take_step(
                state, data, objective, optimizer.rule, optimizer.lr, dropout, threads
            )

    def loss_and_gradients(
        self,
        X: Any,
        y: ArrayLike,
        *,
        loss: Loss | str | None = None,
        jacobians: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        threads: int | None = None,
    ) -> tuple[float, list[Array], list[Array]]:
        """The loss that `fit` minimises, and its gradients.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            loss: As for `fit`.
            jacobians: As for `fit`.
            sample_weight: As for `fit`.
            class_weight: As for `fit`.
            threads: As for `predict`.

        Returns:
            `(loss, weight_gradients, bias_gradients)`, the lists shaped like the parameters.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> loss, _, bias_gradients = net.loss_and_gradients([[1, 1]], [4])
            >>> loss, bias_gradients
            (4.0, [array([4.])])
        """
        threads = settings.threads(threads)
        data, objective = self._batch(X, y, loss, jacobians, sample_weight, class_weight, threads)
        objective = datasets.weighted_mean(objective, data)
        return evaluation.gradients(self.state.engine, data, objective, threads)

    def backward(
        self, X: Any, output_gradient: ArrayLike, threads: int | None = None
    ) -> tuple[Array, list[Array], list[Array]]:
        """The gradients of a loss of your own. Nothing is averaged.

        Args:
            X: Inputs, as for `predict`.
            output_gradient: That loss's derivative by `predict(X)`.
            threads: As for `predict`.

        Returns:
            `(input_gradient, weight_gradients, bias_gradients)`, the lists summed over the rows.

        Examples:
            >>> net = fm.MLP.from_weights([[[2.0], [3.0]]], [[1.0]])  # 2x₀ + 3x₁ + 1
            >>> net.backward([[1, 1]], [[10]])[0]
            array([[20., 30.]])
        """
        return evaluation.backward(self.state.engine, X, output_gradient, settings.threads(threads))

    def _batch(
        self,
        X: Any,
        y: ArrayLike,
        loss: Loss | str | None,
        jacobians: ArrayLike | None,
        sample_weight: ArrayLike | None,
        class_weight: ClassWeight | None,
        threads: int | None,
    ) -> tuple[Data, Objective]:
        state = self.state
        loss = losses.resolve(loss, state.output)
        data = datasets.prepare(state, loss, X, y, sample_weight, threads, jacobians)
        objective = datasets.objective_of(state, loss, data)
        if class_weight is not None:
            data, _ = datasets.split(state, loss, data, class_weight, None, threads)
        return data, objective

    # Each format's module is imported on use, as it brings a library with it.

    def save(self, path: str | os.PathLike[str], *, training_state: bool = True) -> None:
        """Write a safetensors file for `fastmlp.load`, replacing any old one only once it is whole.

        Args:
            path: Where to write.
            training_state: Whether the optimizer's memory and the random state go along, so that
                training resumes exactly. Without, the file is a third the size after Adam.

        Examples:
            >>> fm.MLP([2, 8, 1]).save("net.safetensors")
            >>> fm.load("net.safetensors").sizes
            (2, 8, 1)
        """
        from fastmlp.io.archive import write

        with self.state.reading():
            self.state.check_finite()
            write(path, "MLP", *self.state.export(training_state))

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model to `path`, from "input" (n, p) to "output" (n, q).

        It needs the `onnx` extra.

        Examples:
            >>> fm.MLP([3, 16, 2], "tanh").to_onnx("plant.onnx")
        """
        from fastmlp.io.onnx import to_onnx

        to_onnx([self.state.describe()], path)

    def to_c(self, path: str | os.PathLike[str], name: str = "model") -> None:
        """Write one C99 file with `NAME_predict(x, out)` and `NAME_jacobian(x, out)` for one row.

        Args:
            path: The file, which needs only libm. Its numbers have the network's dtype.
            name: A C identifier, with which every name in the file starts.

        Examples:
            >>> fm.MLP([3, 16, 2], "tanh").to_c("plant.c", name="plant")
        """
        from fastmlp.io.c import to_c

        to_c([self.state.describe()], path, name)

    def to_numba(self) -> Callable[[Array, Array], None]:
        """A snapshot of the network for `numba.njit` code. It needs the `numba` extra.

        Returns:
            `f(x, out)`, which writes one row's outputs without the GIL or any allocation.

        Examples:
            >>> f, out = fm.MLP([3, 16, 2], output="softmax").to_numba(), np.empty(2, "float32")
            >>> f(np.zeros(3, "float32"), out)
            >>> out.tolist()
            [0.5, 0.5]
        """
        from fastmlp._model.snapshot import Snapshot
        from fastmlp.io.numba import to_numba

        return to_numba(Snapshot([self.state.describe()]))

    def to_torch(self) -> Any:
        """A `torch.nn.Sequential` with a copy of the parameters.

        Examples:
            >>> len(fm.MLP([3, 16, 2], "tanh").to_torch())
            3
        """
        from fastmlp.io.torch import to_torch

        return to_torch(self.state.describe())

    @staticmethod
    def from_torch(module: Any) -> "MLP":
        """A copy of `module`, a `torch.nn.Sequential` of linear layers and activations.

        Raises:
            ValueError: Naming any layer or hook that `MLP` cannot express.

        Examples:
            >>> from torch import nn
            >>> fm.MLP.from_torch(nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))).sizes
            (3, 8, 1)
        """
        from fastmlp.io.torch import from_torch

        return MLP._from_description(from_torch(module))

    @staticmethod
    def from_sklearn(estimator: Any) -> "MLP":
        """A copy of the network inside `estimator`, a fitted MLP of scikit-learn.

        Examples:
            >>> from sklearn.neural_network import MLPRegressor
            >>> theirs = MLPRegressor(hidden_layer_sizes=8).partial_fit([[0, 1], [1, 0]], [0, 1])
            >>> fm.MLP.from_sklearn(theirs).sizes
            (2, 8, 1)
        """
        from fastmlp.io.sklearn import from_sklearn

        return MLP._from_description(from_sklearn(estimator))

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "_predict"}
        return others | {"state": self.state.export(training_state=True)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._adopt(State.restore(*attributes["state"]))

    def __repr__(self) -> str:
        names = set(self.activations)
        hidden = list(self.activations) if len(names) > 1 else next(iter(names), "relu")
        return (
            f"{type(self).__name__}({list(self.sizes)}, activation={hidden!r}, "
            f"output={self.output!r}, dtype={self.dtype.name!r})"
        )


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
