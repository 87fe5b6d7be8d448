"""Refuses work that is spread over several devices, since an artifact runs on one."""

import math
from typing import Any

import jax

from hlofarm._errors import Error


def several_devices(what: str, count: int) -> Error:
    return Error(
        f"{what} is sharded or replicated over {count} devices, and hlofarm runs on one;"
        " use jax.jit, or move the arrays to one device with jax.device_put"
    )


def count_devices(sharding: Any) -> int:
    if isinstance(sharding, jax.core.Tracer):
        return max(jax.typeof(sharding).sharding.mesh.size, 1)
    if isinstance(sharding, jax.sharding.PartitionSpec):
        return max(jax.sharding.get_abstract_mesh().size, 1)
    return getattr(getattr(sharding, "sharding", sharding), "num_devices", 1)


def check_one_device(tree: Any, name: str) -> None:
    """Raises an error if a leaf spans several devices. The leaves may be arrays, shapes or shardings."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        if (count := count_devices(leaf)) > 1:
            raise several_devices(name + jax.tree_util.keystr(path), count)


def check_arguments_on_one_device(args: Any, kwargs: Any) -> None:
    check_one_device(args, "args")
    check_one_device(kwargs, "kwargs")


def check_closed_over(closed_jaxpr: Any) -> None:
    for array in closed_jaxpr.consts:
        check_one_device(array, "an array that the function closes over")


def check_lowering_for_one_device(context: Any, name: str) -> None:
    """Checks the mesh at lowering, since a traced array's type may not show its devices.

    The axes of `jax.shard_map` do not count, because each device makes its own call there.
    """
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        count = math.prod(size for axis, size in axes.mesh.shape.items() if axis not in axes.manual_axes)
    else:
        count = axes.num_devices
    if count > 1:
        raise several_devices(f"an array in the program that calls {name}", count)
