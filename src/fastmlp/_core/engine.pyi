# The interface of every engine_<instruction set>_<dtype> module.

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp._core.claims import Claims
from fastmlp._core.records import Array, Data, Objective, Rule, Table

class Engine:
    sizes: tuple[int, ...]
    dtype: np.dtype[Any]
    parameters: Array
    n_parameters: int
    layout: list[tuple[int, tuple[int, ...], int]]
    claims: Claims
    steps: int
    random_state: int
    def __init__(
        self,
        sizes: Sequence[int],
        activations: Sequence[str],
        blas_is_fast: bool,
        tables: Sequence[Table] | None = None,
    ) -> None: ...
    def new_block(self, copies: int = 1) -> Array: ...
    def predict(
        self,
        X: object,
        out: object,
        threads: object,
        rows: Array | None = None,
        raw: bool = False,
        /,
    ) -> Array | None: ...
    def jacobian(self, X: object, threads: object, /) -> Array | None: ...
    def measure(
        self,
        data: Data,
        objective: Objective,
        gradient: Array | None,
        input_gradient: Array | None,
        threads: int | None,
        /,
    ) -> float: ...
    def train(
        self,
        data: Data,
        objective: Objective,
        rule: Rule,
        moments: Array,
        rates: float | Array,
        group_scales: Array | None,
        batch_size: int,
        shuffled: Array | None,
        dropout: float,
        threads: int | None,
        /,
    ) -> float: ...

def single_layer(
    W: Array, b: Array, activation: str, blas_is_fast: bool, borrow: bool
) -> Engine: ...
def all_within(
    array: Array,
    threads: int | None,
    low: float | None = None,
    high: float | None = None,
    whole: bool = False,
) -> bool: ...
def apply(name: str, values: Array) -> Array: ...
def spin_multipliers(rounds: int) -> float: ...
