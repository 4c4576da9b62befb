"""fastmlp beside its NumPy reference in one process: ``pytest bench/test_reference_speed.py``."""

from functools import partial
from types import ModuleType

import numpy as np
import pytest
from numpy.typing import ArrayLike
from pytest_benchmark.fixture import BenchmarkFixture

from bench.cases import TRAINING_TOLERANCE
from bench.contenders import fastmlp as fastmlp_tasks
from bench.contenders import reference as reference_tasks
from bench.problems import WORKLOADS
from fastmlp import kernels, reference
from fastmlp.reference import Array

# The warm-up outlasts the spinning of the other side's idle BLAS threads.
pytestmark = [
    pytest.mark.parametrize("workload", WORKLOADS),
    pytest.mark.benchmark(max_time=0.3, warmup=True),
]
each_kernel = pytest.mark.parametrize("module", [kernels, reference], ids=["fastmlp", "reference"])
each_network = pytest.mark.parametrize(
    "tasks", [fastmlp_tasks, reference_tasks], ids=["fastmlp", "reference"]
)


def assert_close(actual: ArrayLike, expected: ArrayLike, tolerance: float = 1e-4) -> None:
    assert np.linalg.norm(np.subtract(actual, expected)) <= tolerance * np.linalg.norm(expected)


def first_layer(workload: str) -> tuple[Array, Array, Array, str]:
    problem = WORKLOADS[workload]
    weights, biases = problem.parameters()
    return problem.with_rows(problem.batch_size).inputs(), weights[0], biases[0], problem.activation


@each_kernel
def test_dense_forward(benchmark: BenchmarkFixture, workload: str, module: ModuleType) -> None:
    layer = first_layer(workload)
    assert_close(module.dense_forward(*layer), reference.dense_forward(*layer))
    benchmark.group = f"dense_forward {workload}"
    benchmark(module.dense_forward, *layer)


@each_kernel
def test_dense_backward(benchmark: BenchmarkFixture, workload: str, module: ModuleType) -> None:
    layer = first_layer(workload)
    # This gradient vanishes at ReLU's kink, where rounding may pick either side.
    output_gradient = reference.dense_forward(*layer)
    backward = partial(module.dense_backward, *layer, output_gradient)
    expected = reference.dense_backward(*layer, output_gradient)
    for gradient, expected_gradient in zip(backward(), expected, strict=True):
        assert_close(gradient, expected_gradient)
    benchmark.group = f"dense_backward {workload}"
    benchmark(backward)


@each_network
def test_fit(benchmark: BenchmarkFixture, workload: str, tasks: ModuleType) -> None:
    problem = WORKLOADS[workload].with_short_epoch(fewest_steps=2)
    trial = tasks.train(problem)
    assert_close(trial.answer, reference_tasks.train(problem).answer, TRAINING_TOLERANCE)
    benchmark.group = f"fit {workload}"
    benchmark(trial.call)


@each_network
@pytest.mark.parametrize("rows", [1, 32, 2048])
def test_predict(benchmark: BenchmarkFixture, workload: str, rows: int, tasks: ModuleType) -> None:
    problem = WORKLOADS[workload].with_rows(rows)
    trial = tasks.predict(problem)
    assert_close(trial.answer, reference_tasks.predict(problem).answer)
    benchmark.group = f"predict {workload} × {rows}"
    benchmark(trial.call)
