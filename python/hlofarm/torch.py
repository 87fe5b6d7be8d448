"""Compiles PyTorch modules. It needs the extra `hlofarm[torch]`."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Unpack

import jax
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from hlofarm._compile import Options
from hlofarm._executable import Executable
from hlofarm._jit import jit
from hlofarm._stages import Compiled
from hlofarm._torch_call import run_op

__all__ = ["CompiledModule", "as_op", "compile"]


def as_op(executable: Executable) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Returns a function that calls the custom op `hlofarm::run`, which `torch.compile` keeps as one node."""

    def op(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(run_op(list(tensors), name))

    name = executable._artifact.name
    op.__dict__["executable"] = executable  # This keeps the artifact loaded.
    return op


class CompiledModule:
    """A module's forward pass. The artifact's parameters are `weights`, and then the inputs."""

    def __init__(self, compiled: Compiled, program: Any) -> None:
        self._compiled = compiled
        self._call_spec = program.call_spec
        stored = {**program.state_dict, **program.constants}
        self.weights: list[torch.Tensor] = [
            stored[spec.target].detach()
            for spec in program.graph_signature.input_specs
            if spec.kind != InputKind.USER_INPUT
        ]
        """The module's parameters, buffers and constants. They share its memory, so in-place updates take effect."""

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the .hfx file. The weights are not in it, since they are parameters."""
        self._compiled.save(path)

    def __call__(self, *args: Any) -> Any:
        inputs, spec = pytree.tree_flatten((args, {}))
        if spec != self._call_spec.in_spec:
            raise TypeError("the arguments are not nested as the examples given to hlofarm.torch.compile were")
        return pytree.tree_unflatten(self._compiled.executable(self.weights, inputs), self._call_spec.out_spec)


def compile(module: torch.nn.Module, args: Sequence[Any], /, **options: Unpack[Options]) -> CompiledModule:
    """Compiles `module(*args)` for those shapes, by way of `torch.export` and torchax. It has no gradient.

    The default target is the device of the tensors.
    """
    # Importing torchax registers a device with PyTorch. Import it late, so that `as_op` alone does not do that.
    from hlofarm._torch_export import as_jax_function, export

    program = export(module, args)
    forward, arguments = as_jax_function(program, type(module).__name__)
    with jax.enable_x64(True):  # PyTorch's integers have 64 bits.
        lowered = jit(forward).lower(*arguments)
    on_gpu = any(tensor.is_cuda for tensor in (*pytree.tree_leaves(args), *module.parameters()))
    options.setdefault("target", "cuda" if on_gpu else "cpu")
    return CompiledModule(lowered.compile(**options), program)
