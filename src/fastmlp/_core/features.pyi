from enum import IntEnum

from fastmlp._core.records import Array

MATCH: float
SOFT_LIMIT: float

class Reading(IntEnum):
    POSITION = 0
    EXACT_VALUE = 1
    CODE = 2
    SCALED = 3
    FLAG = 4
    SIGN = 5

def encode(numbers: Array, codes: Array, plan: Array, constants: Array, out: Array) -> None: ...
