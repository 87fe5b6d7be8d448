"""Compiles a function ahead of time, from shapes alone."""

import contextvars
import functools
import os
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, Unpack

import jax
from jax.extend import source_info_util

from hlofarm._compile import Options, check_compile_options, compile_model
from hlofarm._executable import Executable
from hlofarm._weights import ModelSource, split_weights

T = TypeVar("T")

# Keeps this package out of source locations, which errors quote and the digest of a model covers.
source_info_util.register_exclusion(str(Path(__file__).parent))

# This is set while JAX works on a program for hlofarm. A `hlofarm.jit` inside that program is a plain call.
for_hlofarm = contextvars.ContextVar("for_hlofarm", default=False)


def within_hlofarm(work: Callable[[], T]) -> T:
    token = for_hlofarm.set(True)
    try:
        return work()
    finally:
        for_hlofarm.reset(token)


def platform_of(target: str) -> str:
    platform = target.partition(":")[0]
    if platform not in ("cpu", "cuda"):
        raise ValueError(f"the target {target!r} is none of cpu, cpu:NAME, cuda and cuda:sm_NN")
    return platform


def lower_for(traced: Any, platform: str) -> Any:
    return within_hlofarm(lambda: traced.lower(lowering_platforms=(platform,)))


class Lowered:
    """A function traced for one signature. It needs no device."""

    def __init__(self, traced: Any, options: Options) -> None:
        self._traced = traced
        self._options = options
        self._wide_types = jax.enable_x64.value

    def as_text(self, target: str = "cpu") -> str:
        """Returns the function as StableHLO text, with source locations."""
        text: str = self._lower_for(target).as_text(debug_info=True)
        return text

    def _lower_for(self, target: str) -> Any:
        with jax.enable_x64(self._wide_types):
            return lower_for(self._traced, platform_of(target))

    def _source(self, target: str) -> ModelSource:
        return split_weights(self._lower_for(target))

    def compile(self, **options: Unpack[Options]) -> "Compiled":
        """Compiles with these options on top of those of `hlofarm.jit`. The default target is JAX's default device."""
        check_compile_options(options, Options.__annotations__)
        chosen: Options = {**self._options, **options}
        target = chosen["target"] = chosen.get("target") or default_target()
        return Compiled(*compile_model(self._source(target), self._traced.fun_name, chosen), Signature(self._traced))


def default_target() -> str:
    return os.environ.get("HLOFARM_TARGET") or ("cuda" if jax.default_backend() == "gpu" else "cpu")


class Signature:
    """The pytrees that give structure to an artifact's flat arguments and results."""

    def __init__(self, traced: Any) -> None:
        self.arguments = jax.tree.structure(traced.args_info)
        results, self.results = jax.tree.flatten(traced.out_info)
        self.key_types = {
            index: result.dtype
            for index, result in enumerate(results)
            if jax.dtypes.issubdtype(result.dtype, jax.dtypes.prng_key)
        }


class Compiled:
    """An artifact with its function's pytrees. It is loaded when first called, so it may be for another host."""

    def __init__(self, data: bytes, report: dict[str, Any], signature: Signature) -> None:
        self._data = data
        self._signature = signature
        self.report = report
        """The counts and times of `hlofarm compile --json`."""

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the .hfx file, for `hlofarm.load`, `hlofarm run` or the C runtime."""
        Path(path).write_bytes(self._data)

    @functools.cached_property
    def executable(self) -> Executable:
        return Executable(self._data)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the artifact on the function's arguments. Leave out the static ones."""
        leaves, tree = jax.tree.flatten((args, kwargs))
        if tree != self._signature.arguments:
            raise TypeError(f"the function was compiled for {self._signature.arguments}, and was given {tree}")
        results = list(self.executable._call(leaves, donate=True))
        for index, key_type in self._signature.key_types.items():
            results[index] = jax.random.wrap_key_data(results[index], dtype=key_type)
        return self._signature.results.unflatten(results)
