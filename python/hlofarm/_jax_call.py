"""Runs an artifact on JAX arrays, as one op of a JAX program. JAX then owns the buffers and orders the streams."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import mlir

from hlofarm import _native
from hlofarm._artifact import Artifact
from hlofarm._devices import check_lowering_for_one_device
from hlofarm._signature import ArrayType, check_arguments

_unregistered = {"cpu": ("cpu", _native.CPU_HANDLERS), "cuda": ("CUDA", _native.CUDA_HANDLERS)}
_registering = threading.Lock()


def register_handlers(platform: str) -> None:
    with _registering:
        if platform in _unregistered:
            # Start the backend first. Until then JAX queues registrations, and replays them in the wrong order.
            jax.devices(platform)
            xla_name, (instantiate, execute, type_id, type_info) = _unregistered.pop(platform)
            name = f"hlofarm_{platform}"
            jax.ffi.register_ffi_type(f"{name}_state", {"type_id": type_id, "type_info": type_info}, xla_name)
            jax.ffi.register_ffi_target(name, {"instantiate": instantiate, "execute": execute}, xla_name)


def check_platform(artifact: Artifact, context: Any) -> None:
    if (platforms := list(context.platforms or context.module_context.platforms)) != [artifact.platform]:
        raise ValueError(
            f"the artifact is for {artifact.native.target}, and the arrays are on {' and '.join(platforms)};"
            " move them with jax.device_put, or compile for that target"
        )


def lower_call(context: Any, *operands: Any, get_artifact: Callable[[], Artifact]) -> Any:
    artifact = get_artifact()
    check_lowering_for_one_device(context, "the artifact")
    check_platform(artifact, context)
    register_handlers(artifact.platform)
    # The artifact must stay loaded until XLA has compiled the program, which owns it from then on.
    context.module_context.add_keepalive(artifact)
    artifact.native.publish(artifact.name)
    scratch = [ArrayType((artifact.native.scratch_bytes,), np.dtype(np.uint8))] if artifact.platform == "cuda" else []
    call = jax.ffi.ffi_call(
        f"hlofarm_{artifact.platform}",
        [jax.ShapeDtypeStruct(*array) for array in (*artifact.results, *scratch)],
        input_output_aliases=artifact.result_of_donor,
        # XLA would otherwise merge equal calls, and move one out of a loop.
        has_side_effect=artifact.native.uses_rng,
    )

    def without_scratch(*arrays: Any) -> Any:
        return call(*arrays, artifact=artifact.name)[: len(artifact.results)]

    return mlir.lower_fun(without_scratch, multiple_results=True)(context, *operands)


def result_types(*arguments: Any, get_artifact: Callable[[], Artifact]) -> list[Any]:
    artifact = get_artifact()
    check_arguments(artifact.parameters, arguments)
    return [jax.core.ShapedArray(*array) for array in artifact.results]


artifact_call = jax.extend.core.Primitive("hlofarm_artifact")
artifact_call.multiple_results = True
artifact_call.def_abstract_eval(result_types)
mlir.register_lowering(artifact_call, lower_call)


def as_stored(array: Any) -> Any:
    """Converts an array as JAX's lowering does: a random key to integers, and an integer's tangent to booleans."""
    if array.dtype == jax.dtypes.float0:
        return np.zeros(array.shape, bool)
    return jax.random.key_data(array) if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else array


def call_in_jax(artifact: Artifact, arguments: Sequence[Any]) -> Any:
    """Adds a call of the artifact to the program that JAX is tracing."""
    # JAX's caches hold a parameter weakly only if it is a function, and would otherwise keep the artifact loaded.
    return artifact_call.bind(*map(as_stored, arguments), get_artifact=lambda: artifact)
