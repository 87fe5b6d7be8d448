"""Turns a PyTorch module into a JAX function of flat arrays, by way of torch.export and torchax."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import torch
import torchax.ops.jaten  # noqa: F401 (registers the ops)
from torch.export.graph_signature import OutputKind
from torchax.decompositions import DECOMPOSITIONS
from torchax.export import JaxInterpreter

from hlofarm._errors import CompileError

FRAME = re.compile(r'File "(.+)", line (\d+)')


def export(module: torch.nn.Module, args: Sequence[Any]) -> Any:
    program = torch.export.export(module, tuple(args)).run_decompositions().run_decompositions(DECOMPOSITIONS)
    for spec in program.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise CompileError(f"the module writes to `{spec.target}`, which an artifact cannot do; try `eval()`")
    return program


def array_type(node: Any) -> Any:
    value = getattr(node, "meta", {}).get("val")
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"the module's inputs and outputs must be tensors, and `{node}` is not one")
    return jax.ShapeDtypeStruct(tuple(value.shape), jax.numpy.dtype(str(value.dtype).removeprefix("torch.")))


def refusal_of(node: Any) -> CompileError:
    what = f"torchax cannot export {node.target}"
    for file, line in reversed(FRAME.findall(node.stack_trace or "")):
        if not Path(file).is_relative_to(Path(torch.__file__).parent):
            return CompileError(f"{file}:{line}: {what}", file, int(line))
    return CompileError(what)


class Interpreter(JaxInterpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        self.extra_traceback = False  # PyTorch would add the whole graph to the message.
        try:
            return super().run_node(node)
        except Exception as error:
            raise refusal_of(node) from error


def as_jax_function(program: Any, name: str) -> tuple[Callable[..., list[Any]], list[Any]]:
    """Returns the JAX function and the types of its arguments: first the weights, and then the inputs."""
    results = [array_type(node) for node in program.graph.output_node().args[0]]

    def forward(*arrays: Any) -> list[Any]:
        values = Interpreter(program.graph_module).run(*arrays, enable_io_processing=False)
        return [jax.numpy.asarray(value, result.dtype) for value, result in zip(values, results, strict=True)]

    forward.__name__ = name
    return forward, [array_type(node) for node in program.graph.find_nodes(op="placeholder")]
