"""Short ways to describe a program and its random arguments."""

from op_cases import Case, Function, Operand

KEY = Operand((2,), "uint32", 0, 1000)


def floats(*shape: int, dtype: str = "float32", limit: float = 1) -> Operand:
    return Operand(shape, dtype, -limit, limit)


def integers(*shape: int, below: int, dtype: str = "int32") -> Operand:
    return Operand(shape, dtype, 0, below)


def program(function: Function, *operands: Operand) -> Case:
    return Case(function.__name__, function, operands)
