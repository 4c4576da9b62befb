# The interface of every engine_<instruction set>_<dtype> module.

from typing import Any

import numpy as np

from fastmlp._core.description import Stage
from fastmlp._core.platform.claims import Claims
from fastmlp._core.records import Array, Data, Objective, Placement, Rule

class Engine:
    stages: tuple[Stage, ...]
    dtype: np.dtype[Any]
    n_inputs: int
    n_outputs: int
    n_parameters: int
    parameters: Array
    layout: list[Placement]
    claims: Claims
    steps: int
    random_state: int
    def __init__(self, stages: tuple[Stage, ...], blas_speed: str) -> None: ...
    def new_block(self) -> Array: ...
    def split(self, flat: Array) -> list[Array]: ...
    def new_memory(self, method: str) -> tuple[Array, list[tuple[int, str, Placement, bool]]]: ...
    def predict(
        self,
        X: object,
        out: object,
        threads: object,
        rows: Array | None = None,
        raw: bool = False,
        /,
    ) -> Array | None: ...
    def differentiate(self, X: object, order: int, threads: object, /) -> Array | None: ...
    def measure(
        self,
        data: Data,
        objective: Objective,
        gradient: Array | None,
        input_gradient: Array | None,
        threads: int | None,
        /,
    ) -> float: ...

class Training:
    def __init__(
        self,
        engine: Engine,
        data: Data,
        objective: Objective,
        rule: Rule,
        memory: Array,
        rates: float | Array,
        batch_size: int,
        shuffled: Array | None,
        dropout: float,
        group_scales: Array | None = None,
        average: Array | None = None,
        average_rate: float = 0,
        /,
    ) -> None: ...
    def draw(self, batches: int, seconds: float) -> None: ...
    def run(self, threads: int | None) -> float: ...

class RowFunction:
    function: int
    job: int
    scratch_size: int
    lanes: int
    result: int
    def __init__(self, engines: tuple[Engine, ...]) -> None: ...

def run_side_by_side(trainings: list[Training], threads: int | None) -> list[float]: ...
def predict_ensemble(
    engines: tuple[Engine, ...], shares: Array, X: object, threads: object, /
) -> Array | None: ...
def single_layer(stage: Stage, W: Array, b: Array, blas_speed: str, borrow: bool) -> Engine: ...
def all_within(
    array: Array,
    threads: int | None,
    low: float | None = None,
    high: float | None = None,
    whole: bool = False,
) -> bool: ...
def apply(name: str, values: Array) -> Array: ...
