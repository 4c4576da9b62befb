"""JAX with optax: everything jitted, and a whole epoch in one ``lax.scan``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial

# Handing a call to another thread only adds latency when its result is wanted at once.
jax.config.update("jax_cpu_enable_async_dispatch", False)

ACTIVATIONS = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "sin": jnp.sin,
    "exp": jnp.exp,
}


def _activate(name: str, A: jax.Array) -> jax.Array:
    return (ACTIVATIONS.get(name) or getattr(jax.nn, name))(A)


def _parameters(problem: Problem) -> Any:
    jax.config.update("jax_enable_x64", problem.dtype == "float64")
    return jax.device_put(problem.parameters())


def _scores(problem: Problem, parameters: Any, Z: jax.Array, key: Any = None) -> jax.Array:
    """Return the last layer before its activation. Dropout needs a random ``key``."""
    weights, biases = parameters
    for i, (W, b) in enumerate(zip(weights[:-1], biases[:-1], strict=True)):
        Z = _activate(problem.activation, Z @ W + b)
        if key is not None:
            kept = jax.random.bernoulli(jax.random.fold_in(key, i), 1 - problem.dropout, Z.shape)
            Z = jnp.where(kept, Z / (1 - problem.dropout), 0)
    return Z @ weights[-1] + biases[-1]


def _losses(problem: Problem, A: jax.Array, y: jax.Array) -> jax.Array:
    match problem.loss:
        case "mse":
            return jnp.square(A - y)
        case "mae":
            return jnp.abs(A - y)
        case "huber":
            return optax.huber_loss(A, y)
        case "quantile":
            return ((y < A) - jnp.array(problem.quantiles, A.dtype)) * (A - y)
        case "poisson":
            return jnp.exp(A) - y * A
        case "binary_cross_entropy":
            return optax.sigmoid_binary_cross_entropy(A, y)
    return optax.softmax_cross_entropy_with_integer_labels(A, y)


def train(problem: Problem) -> Trial:
    parameters, (X, y) = _parameters(problem), problem.data()
    optimizer = optax.adam(problem.learning_rate)

    @partial(jax.jit, donate_argnums=0)
    def scan_epoch(state: Any, X: jax.Array, y: jax.Array, batches: jax.Array) -> Any:
        def batch_loss(parameters: Any, rows: jax.Array, key: Any) -> jax.Array:
            return _losses(problem, _scores(problem, parameters, X[rows], key), y[rows]).mean()

        def update(state: Any, rows: jax.Array) -> Any:
            parameters, moments, key = state
            key, batch_key = jax.random.split(key) if problem.dropout else (None, None)
            loss, gradients = jax.value_and_grad(batch_loss)(parameters, rows, batch_key)
            changes, moments = optimizer.update(gradients, moments)
            return (optax.apply_updates(parameters, changes), moments, key), loss

        return jax.lax.scan(update, state, batches)

    moments = jax.jit(optimizer.init)(parameters)
    state = (parameters, moments, jax.random.key(0) if problem.dropout else None)
    data = jax.device_put((X, y))
    rng, order = np.random.default_rng(0), np.arange(problem.rows, dtype=np.int32)

    def epoch(shuffle: bool = True) -> None:
        nonlocal state
        if shuffle:
            rng.shuffle(order)  # far quicker than jax.random.permutation, which sorts
        state, losses = scan_epoch(state, *data, order.reshape(-1, problem.batch_size))
        losses.block_until_ready()

    epoch(shuffle=False)
    return Trial(epoch, problem.progress(X, *jax.tree.map(np.array, state[0])))


def _network(problem: Problem) -> Callable[[jax.Array], jax.Array]:
    # The weights are constants, so the compiler may lay them out as it likes.
    parameters = _parameters(problem)
    return lambda X: _activate(problem.output, _scores(problem, parameters, X))


def _numpy_to_numpy(function: Callable[[jax.Array], jax.Array], problem: Problem) -> Trial:
    jitted, X = jax.jit(function), problem.inputs()
    return repeatable(lambda: np.asarray(jitted(X)))


def predict(problem: Problem) -> Trial:
    return _numpy_to_numpy(_network(problem), problem)


def jacobian(problem: Problem) -> Trial:
    differentiate = jax.jacrev if problem.sizes[-1] <= problem.sizes[0] else jax.jacfwd
    return _numpy_to_numpy(jax.vmap(differentiate(_network(problem))), problem)


def hessian(problem: Problem) -> Trial:
    return _numpy_to_numpy(jax.vmap(jax.hessian(_network(problem))), problem)


def derivative_gradient(problem: Problem) -> Trial:
    parameters, data = _parameters(problem), jax.device_put((*problem.data(), problem.jacobians()))
    differentiate = jax.jacrev if problem.sizes[-1] <= problem.sizes[0] else jax.jacfwd

    def loss(parameters: Any, X: jax.Array, y: jax.Array, J: jax.Array) -> jax.Array:
        def twice(x: jax.Array) -> Any:
            return (_scores(problem, parameters, x),) * 2

        slopes, values = jax.vmap(differentiate(twice, has_aux=True))(X)
        return jnp.square(values - y).mean() + jnp.square(slopes - J).mean()

    gradient = jax.jit(jax.value_and_grad(loss))

    def call() -> Any:
        return jax.block_until_ready(gradient(parameters, *data))

    return Trial(call, np.asarray(call()[1][0][0]))


def bfgs(problem: Problem, iterations: int) -> Trial:
    """With the update in its O(n²) form and one evaluation a step, as JAX's own has neither."""
    (start, unravel), (X, y) = ravel_pytree(_parameters(problem)), problem.data()
    evaluate = jax.value_and_grad(
        lambda flat: jnp.square(_scores(problem, unravel(flat), X) - y).mean()
    )

    def iterate(_: int, state: Any) -> Any:
        flat, loss, gradient, H, size = state
        s = -size * (H @ gradient)
        tried, its_gradient = evaluate(flat + s)
        change = its_gradient - gradient
        accepted = (tried < loss) & (s @ change > 0)
        rho, moved = jnp.where(accepted, 1 / (s @ change), 0), H @ change
        half = rho * ((1 + rho * (change @ moved)) / 2 * s - moved)
        H += jnp.outer(s, half) + jnp.outer(half, s)
        new, old = (flat + s, tried, its_gradient, 1.0), (flat, loss, gradient, size / 4)
        flat, loss, gradient, size = jax.tree.map(partial(jnp.where, accepted), new, old)
        return flat, loss, gradient, H, size

    @jax.jit
    def fit(flat: jax.Array) -> jax.Array:
        state = flat, *evaluate(flat), jnp.eye(len(flat)), 0.1
        return jax.lax.fori_loop(0, iterations, iterate, state)[0]

    learned = np.asarray(_scores(problem, unravel(fit(start)), X))
    return Trial(lambda: fit(start).block_until_ready(), learned)
