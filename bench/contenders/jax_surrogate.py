"""Three layers of 64 SiLU units in JAX, trained by Adam or SOAP in jitted scans."""

import itertools
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_cpu_enable_async_dispatch", False)

BATCH_SIZES = {"Adam": 128, "SOAP": 256}
_CHUNK, _REFRESH, _WARM_UP = 200, 10, 0.03
_BETA1, _BETA2 = 0.95, 0.99


def _forward(layers: Any, Z: jax.Array) -> jax.Array:
    """Each layer has its biases as a last row."""
    for layer in layers[:-1]:
        Z = jax.nn.silu(Z @ layer[:-1] + layer[-1])
    return Z @ layers[-1][:-1] + layers[-1][-1]


_gradient = jax.grad(lambda layers, X, y: jnp.square(_forward(layers, X) - y).mean())


@partial(jax.jit, donate_argnums=0)
def _adam(state: Any, X: jax.Array, y: jax.Array, batches: jax.Array, rates: jax.Array) -> Any:
    def step(state: Any, given: Any) -> Any:
        (layers, moments), (rows, rate) = state, given
        moves, moments = optax.scale_by_adam().update(_gradient(layers, X[rows], y[rows]), moments)
        return ([W - rate * move for W, move in zip(layers, moves, strict=True)], moments), None

    return jax.lax.scan(step, state, (batches, rates))[0]


def _soap_update(W: jax.Array, G: jax.Array, own: Any, size: jax.Array) -> Any:
    first, second, L, R, P, Q = own
    turned = P.T @ G @ Q
    first = _BETA1 * first + (1 - _BETA1) * turned
    second = _BETA2 * second + (1 - _BETA2) * turned**2
    W -= size * (P @ (first / (jnp.sqrt(second) + 1e-8)) @ Q.T)
    return W, (first, second, _BETA2 * L + G @ G.T, _BETA2 * R + G.T @ G, P, Q)


def _soap_refresh(own: Any) -> Any:
    first, second, L, R, P, Q = own
    first, bases = P @ first @ Q.T, []
    for axis, (covariance, basis) in enumerate([(L, P), (R, Q)]):
        grown = covariance @ basis
        order = jnp.argsort(-(basis * grown).sum(axis=0))
        second = second.take(order, axis)
        bases.append(jnp.linalg.qr(grown[:, order])[0])
    return bases[0].T @ first @ bases[1], second, L, R, *bases


@partial(jax.jit, donate_argnums=0)
def _soap(state: Any, X: jax.Array, y: jax.Array, batches: jax.Array, rates: jax.Array) -> Any:
    def step(state: Any, given: Any) -> Any:
        (layers, memory, t), (rows, rate) = state, given
        size = rate * jnp.sqrt(1 - _BETA2**t) / (1 - _BETA1**t)
        gradients = _gradient(layers, X[rows], y[rows])
        moved = [_soap_update(*each, size) for each in zip(layers, gradients, memory, strict=True)]
        return ([W for W, _ in moved], [own for _, own in moved], t + 1), None

    def steps_and_refresh(state: Any, given: Any) -> Any:
        layers, memory, t = jax.lax.scan(step, state, given)[0]
        return (layers, list(map(_soap_refresh, memory)), t), None

    grouped = batches.reshape(-1, _REFRESH, batches.shape[1]), rates.reshape(-1, _REFRESH)
    return jax.lax.scan(steps_and_refresh, state, grouped)[0]


class Run:
    """Compiled, and ready for its first step."""

    def __init__(self, X: Any, y: Any, optimizer: str) -> None:
        self.data = jnp.asarray(X, jnp.float32), jnp.asarray(y, jnp.float32)
        self.optimizer, self.rng = optimizer, np.random.default_rng(0)
        self.queue = np.empty(0, np.int32)
        self._start()
        self.advance(np.zeros(_CHUNK, np.float32))
        self._start()

    def _start(self) -> None:
        X, y = self.data
        layers = [
            jnp.asarray(np.r_[self.rng.normal(0, m**-0.5, (m, n)), np.zeros((1, n))], jnp.float32)
            for m, n in itertools.pairwise([X.shape[1], 64, 64, 64, y.shape[1]])
        ]
        if self.optimizer == "Adam":
            self.state: Any = layers, optax.scale_by_adam().init(layers)
            return
        memory = []
        for G in _gradient(layers, X[:256], y[:256]):
            sides = G @ G.T, G.T @ G
            bases = (jnp.linalg.eigh(side)[1] for side in sides)
            memory.append((jnp.zeros_like(G), jnp.zeros_like(G), *sides, *bases))
        self.state = layers, memory, jnp.float32(1)

    def advance(self, rates: Any) -> None:
        rows, needed = len(self.data[0]), len(rates) * BATCH_SIZES[self.optimizer]
        while len(self.queue) < needed:
            self.queue = np.r_[self.queue, self.rng.permutation(rows).astype(np.int32)]
        batches, self.queue = self.queue[:needed].reshape(len(rates), -1), self.queue[needed:]
        scan = _adam if self.optimizer == "Adam" else _soap
        self.state = jax.block_until_ready(scan(self.state, *self.data, batches, rates))

    def train(self, seconds: float, rate: float) -> None:
        """Warm up and then decay linearly, by the clock."""
        started, done, stride = time.perf_counter(), 0.0, 0.02 / seconds
        while done + stride / 2 < 1:
            progress = np.linspace(done, done + stride, _CHUNK, dtype=np.float32)
            ramp = np.minimum(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            self.advance(rate * ramp.clip(0))
            now = (time.perf_counter() - started) / seconds
            done, stride = now, now - done

    def predict(self, X: Any) -> Any:
        return np.asarray(_forward(self.state[0], jnp.asarray(X, jnp.float32)))
