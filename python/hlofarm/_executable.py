import functools
import sys
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jax

from hlofarm._artifact import load_artifact
from hlofarm._errors import ArtifactError
from hlofarm._jax_call import call_in_jax
from hlofarm._numpy_call import call_with_numpy
from hlofarm._signature import ArrayType


class Executable:
    """An artifact that is loaded on its device. Threads may share it."""

    def __init__(self, data: bytes) -> None:
        self._artifact = load_artifact(data)

    @property
    def target(self) -> str:
        return self._artifact.native.target

    @property
    def parameters(self) -> tuple[ArrayType, ...]:
        return self._artifact.parameters

    @property
    def results(self) -> tuple[ArrayType, ...]:
        return self._artifact.results

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        """Runs the artifact on the leaves of the arguments, and returns a flat tuple of results.

        The results are PyTorch, JAX or NumPy arrays, like the arguments. Inside `jax.jit` the call is one op.
        It never writes to an argument, not even a donated one.
        """
        return tuple(self._call(jax.tree.leaves(arguments), donate=False))

    def _call(self, leaves: Sequence[Any], donate: bool) -> Sequence[Any]:
        kinds = {type(leaf) for leaf in leaves}
        if (torch := sys.modules.get("torch")) and any(issubclass(kind, torch.Tensor) for kind in kinds):
            from hlofarm._torch_call import run_op

            results: Sequence[Any] = run_op([torch.as_tensor(leaf) for leaf in leaves], self._artifact.name)
            return results
        if any(isinstance(leaf, jax.Array) for leaf in leaves):
            return (self._donating_jax_call if donate else self._jax_call)(leaves)
        return call_with_numpy(self._artifact, leaves)

    def _jit(self, donated: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        artifact = self._artifact

        def run_artifact(*arrays: Any) -> Any:
            return call_in_jax(artifact, arrays)

        jitted = jax.jit(run_artifact, donate_argnums=tuple(donated))
        return lambda leaves: jitted(*leaves)

    @functools.cached_property
    def _jax_call(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        return self._jit(())

    @functools.cached_property
    def _donating_jax_call(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        return self._jit(list(self._artifact.result_of_donor))


def load(path: str | PathLike[str]) -> Executable:
    """Loads a .hfx file. If this host lacks the file's CPU or GPU, raises an ArtifactError that names it."""
    try:
        return Executable(Path(path).read_bytes())
    except ArtifactError as error:
        raise ArtifactError(f"{path}: {error}") from None
