"""Runs an artifact on PyTorch tensors, as the custom op `hlofarm::run`."""

import functools
from collections.abc import Sequence

import torch

from hlofarm._artifact import Artifact, by_name
from hlofarm._signature import ArrayType, check_count, wrong_argument


@functools.cache
def torch_dtype(array: ArrayType) -> torch.dtype:
    if array.dtype.name.endswith("int4") or not hasattr(torch, array.dtype.name):
        raise TypeError(f"PyTorch has no tensors of {array.dtype}")
    return getattr(torch, array.dtype.name)


def device_of(artifact: Artifact, tensors: Sequence[torch.Tensor]) -> torch.device:
    """Returns the device for the results. It is the artifact's, unless all the arguments are on the CPU."""
    host = torch.device("cpu")
    own = torch.device("cuda", 0) if artifact.platform == "cuda" else host
    for index, tensor in enumerate(tensors):
        if tensor.device not in (own, host):
            raise ValueError(f"array {index} is on {tensor.device}, and the artifact runs on {own}")
    return own if any(tensor.device == own for tensor in tensors) else host


def empty_results(tensors: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    artifact = by_name[name]
    check_count(artifact.parameters, tensors)
    for index, (tensor, parameter) in enumerate(zip(tensors, artifact.parameters, strict=True)):
        if tensor.shape != parameter.shape or tensor.dtype != torch_dtype(parameter):
            raise wrong_argument(index, tensor, parameter)
    device = device_of(artifact, tensors)
    return [torch.empty(array.shape, dtype=torch_dtype(array), device=device) for array in artifact.results]


def run(tensors: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    native = by_name[name].native
    results = empty_results(tensors, name)
    arguments = [tensor.detach().resolve_conj().resolve_neg().contiguous() for tensor in tensors]
    if any(tensor.is_cuda for tensor in arguments):
        # The run is queued on the current stream, so PyTorch may reuse this memory as it does after its own ops.
        scratch = torch.empty(native.scratch_bytes, dtype=torch.uint8, device="cuda:0")
        native.run(arguments, results, scratch.data_ptr(), torch.cuda.current_stream(0).cuda_stream)
    else:
        native.run(arguments, results)
    return results


run_op = torch.library.custom_op("hlofarm::run", run, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
run_op.register_fake(empty_results)
