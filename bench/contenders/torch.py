"""PyTorch without modules or data loaders: a bare loop with fused Adam."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial
from fastmlp.reference import Array

ACTIVATIONS = {
    "identity": lambda A: A,
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu_,
    "selu": functional.selu_,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "mish": functional.mish,
    "softplus": functional.softplus,
    "sin": torch.sin,
    "exp": torch.exp_,
    "softmax": partial(torch.softmax, dim=1),
}
LOSSES = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
    "poisson": functional.poisson_nll_loss,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "cross_entropy": functional.cross_entropy,
}


def _loss_function(problem: Problem) -> Callable[[Tensor, Tensor], Tensor]:
    if problem.loss != "quantile":
        return LOSSES[problem.loss]
    levels = torch.tensor(problem.quantiles, dtype=getattr(torch, problem.dtype))
    return lambda A, y: (torch.where(y < A, 1 - levels, -levels) * (A - y)).mean()


class _Network:
    def __init__(self, problem: Problem) -> None:
        weights, biases = problem.parameters()
        self.weights, self.biases = (
            list(map(torch.tensor, weights)),
            list(map(torch.tensor, biases)),
        )
        *self._hidden, self._last = zip(self.weights, self.biases, strict=True)
        self._activate = ACTIVATIONS[problem.activation]

    def scores(self, Z: Tensor) -> Tensor:
        """Return the last layer before its activation."""
        for W, b in self._hidden:
            Z = self._activate(torch.addmm(b, Z, W))
        W, b = self._last
        return torch.addmm(b, Z, W)


class _Learner(_Network):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._problem, self._loss = problem, _loss_function(problem)
        parameters = [tensor.requires_grad_() for tensor in self.weights + self.biases]
        self._optimizer = torch.optim.Adam(parameters, lr=problem.learning_rate, fused=True)

    def step(self, X: Tensor, y: Tensor) -> None:
        self._optimizer.zero_grad()
        self._loss(self.scores(X), y).backward()
        self._optimizer.step()

    def progress(self, X: Tensor) -> Array:
        weights, biases = [W.detach() for W in self.weights], [b.detach() for b in self.biases]
        return self._problem.progress(X.numpy(), weights, biases)


def train(problem: Problem) -> Trial:
    learner, (X, y) = _Learner(problem), map(torch.tensor, problem.data())

    def epoch(order: Callable[[int], Tensor] = torch.randperm) -> None:
        for rows in order(problem.rows).split(problem.batch_size):
            learner.step(X.index_select(0, rows), y.index_select(0, rows))

    epoch(order=torch.arange)
    return Trial(epoch, learner.progress(X))


def step(problem: Problem) -> Trial:
    learner, (X, y) = _Learner(problem), map(torch.tensor, problem.data())
    learner.step(X, y)
    return Trial(partial(learner.step, X, y), learner.progress(X))


def predict(problem: Problem) -> Trial:
    # No tensor asks for gradients, which is cheaper than entering inference mode on each call.
    network, output, X = _Network(problem), ACTIVATIONS[problem.output], problem.inputs()
    return repeatable(lambda: output(network.scores(torch.from_numpy(X))).numpy())
