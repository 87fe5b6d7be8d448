"""Describes and checks the types of an artifact's parameters and results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    "s4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": np.dtype(f"complex{bits}") for bits in (64, 128)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{
        f"f8{form}": np.dtype(getattr(ml_dtypes, f"float8_{form}"))
        for form in ("e5m2", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz", "e3m4", "e8m0fnu")
    },
}


class ArrayType(NamedTuple):
    """The shape and element type of a parameter or a result."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def check_count(parameters: Sequence[ArrayType], arguments: Sequence[object]) -> None:
    if len(arguments) != len(parameters):
        raise TypeError(f"the artifact takes {len(parameters)} arrays, and was given {len(arguments)}")


def wrong_argument(index: int, argument: Any, parameter: ArrayType) -> TypeError:
    return TypeError(f"array {index} is {argument.dtype}{list(argument.shape)}, and the artifact takes {parameter}")


def check_arguments(parameters: Sequence[ArrayType], arguments: Sequence[Any]) -> None:
    check_count(parameters, arguments)
    for index, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        if (argument.shape, argument.dtype) != parameter:
            raise wrong_argument(index, argument, parameter)
