from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_Array = TypeVar("_Array", bound=NDArray[Any])

LANES: int
BUFFER: int

class Law(IntEnum):
    WORDS = 0
    STATES = 1
    UNIFORM = 2
    NORMAL = 3
    EXPONENTIAL = 4
    GAMMA = 5

class XoshiroCore(np.random.BitGenerator):
    def __init__(self, seed: Any) -> None: ...
    def _get(self) -> tuple[list[list[int]], list[int]]: ...
    def _set(self, lanes: NDArray[np.uint64], unread: NDArray[np.uint64]) -> None: ...

class LCGCore(np.random.BitGenerator):
    def __init__(self, seed: Any) -> None: ...
    def _get(self) -> tuple[int, int, int, int]: ...
    def _set(self, a: int, increment: int, m: int, x: int) -> None: ...
    def _advance(self, steps: int) -> None: ...

class Stream:
    def __init__(self, source: np.random.BitGenerator) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
    def one(self, law: int, /) -> float: ...
    def one_gamma(self, shape: float, /) -> float: ...
    def fill(
        self,
        law: int,
        out: _Array,
        offset: float = 0,
        scale: float = 1,
        shape: float = 0,
        shapes: NDArray[np.float64] | None = None,
    ) -> _Array: ...
