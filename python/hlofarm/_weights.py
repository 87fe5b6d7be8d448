"""Keeps large constants out of a model's text, where they take twice their size and soon pass the compiler's limit.

They become the last parameters of the model. JAX leaves a constant in the function that closed over it, so each one is
passed down through the calls that lead there.
"""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from numpy.typing import NDArray

from hlofarm._signature import DTYPES, ArrayType

MAX_BYTES_IN_TEXT = 64 << 20
MIN_WEIGHT_BYTES = 8 << 10


@dataclass(frozen=True)
class Weight:
    """A large constant of the model."""

    value: Any  # This is an MLIR attribute.
    type: ArrayType

    @property
    def size(self) -> int:
        return math.prod(self.type.shape) * self.type.dtype.itemsize

    def read(self) -> NDArray[Any]:
        # Only MLIR's printer gives the bytes of every element type, and it prints hex only for a whole op.
        with self.value.context, ir.Location.unknown():
            holder = ir.Operation.create("stablehlo.constant", [self.value.type], attributes={"value": self.value})
            digits = holder.get_asm(assume_verified=True).split('"')[1]
        return np.frombuffer(bytes.fromhex(digits[2:]), self.type.dtype).reshape(self.type.shape)


@dataclass(frozen=True)
class ModelSource:
    """A model's text, and the values of its last parameters if constants were taken out of it."""

    text: str
    weights: list[Weight]


def weight_of(op: Any) -> Weight | None:
    if op.name != "stablehlo.constant":
        return None
    name = re.sub("^i", "s", str(op.result.type.element_type).lower()).replace("ui", "u")
    # MLIR packs the types that are narrower than a byte, and its Python cannot read a complex constant.
    if name not in DTYPES or name in ("s4", "u4"):
        return None
    if not isinstance(value := op.attributes["value"], ir.DenseElementsAttr) or value.is_splat:
        return None
    weight = Weight(value, ArrayType(tuple(value.type.shape), DTYPES[name]))
    return weight if weight.size >= MIN_WEIGHT_BYTES else None


def ops_inside(op: Any) -> Iterator[Any]:
    for region in op.regions:
        for block in region:
            for inner in block:
                yield inner.operation
                yield from ops_inside(inner)


def add_parameters(function: Any, weights: list[Weight]) -> dict[Weight, Any]:
    block, attributes = function.regions[0].blocks[0], function.attributes
    added = {weight: block.add_argument(weight.value.type, function.location) for weight in weights}
    signature = ir.FunctionType.get(block.arguments.types, attributes["function_type"].value.results)
    attributes["function_type"] = ir.TypeAttr.get(signature)
    if "arg_attrs" in attributes:
        attributes["arg_attrs"] = ir.ArrayAttr.get([*attributes["arg_attrs"], *(ir.DictAttr.get() for _ in added)])
    return added


def replace(op: Any, values: Any) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def hoist_weights(module: Any) -> list[Weight]:
    """Turns the module's large constants into parameters if together they are too large, and returns their values."""
    functions = {op.name.value: op.operation for op in module.regions[0].blocks[0] if op.operation.name == "func.func"}
    constants: dict[str, list[tuple[Any, Weight]]] = {name: [] for name in functions}
    calls: dict[str, list[tuple[Any, str]]] = {name: [] for name in functions}
    for name, function in functions.items():
        for op in ops_inside(function):
            if weight := weight_of(op):
                constants[name].append((op, weight))
            elif op.name in ("func.call", "stablehlo.composite"):
                calls[name].append((op, op.attributes["callee" if op.name == "func.call" else "decomposition"].value))

    @functools.cache
    def needed_by(name: str) -> list[Weight]:
        passed_on = [weight for _, callee in calls[name] for weight in needed_by(callee)]
        return list(dict.fromkeys([weight for _, weight in constants[name]] + passed_on))

    if sum(weight.size for weight in needed_by("main")) <= MAX_BYTES_IN_TEXT:
        return []
    for name, function in functions.items():
        parameters = add_parameters(function, needed_by(name))
        for op, weight in constants[name]:
            replace(op, [parameters[weight]])
        for op, callee in calls[name]:
            if added := [parameters[weight] for weight in needed_by(callee)]:
                attributes = {key: op.attributes[key] for key in op.attributes}
                position = {"loc": op.location, "ip": ir.InsertionPoint(op)}
                call = ir.Operation.create(op.name, op.results.types, [*op.operands, *added], attributes, **position)
                replace(op, call.results)
    return needed_by("main")


def split_weights(lowered: Any) -> ModelSource:
    """Splits the result of JAX's `lower` into the model's text and its large constants."""
    original = lowered.compiler_ir()
    with original.context:
        # JAX caches the original. A clone shares its constants.
        module = original.operation.clone(ip=False).operation
        weights = hoist_weights(module)
        return ModelSource(module.get_asm(enable_debug_info=True), weights)
