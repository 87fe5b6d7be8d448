"""Measures the decoder of llama.py against the fastest ways to run it, and prints a Markdown table.

It runs on JAX's default device. On a GPU, the rivals are JAX with cuDNN's attention and torch.compile, which must be
installed. On a CPU, the rival is plain JAX. hlofarm always gets the plain program. The exit status is 1 if a side's
results differ from JAX's by more than rounding explains.
"""

import argparse
import dataclasses
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, Literal

import jax
import llama
import numpy as np

import hlofarm

SIZES = {
    "cpu": llama.Sizes(4, 8, 2, 64, hidden=1408, vocabulary=8191, batch=2, length=256, new_tokens=16),
    "gpu": llama.Sizes(8, 12, 4, 128, hidden=4096, vocabulary=50_257, batch=4, length=4096, new_tokens=32),
}
JOBS: dict[str, Callable[..., Any]] = {
    "forward": llama.losses,
    "gradient": llama.gradient,
    "generation": llama.generate,
}
RUNS = 10
SAMPLES = 1 << 16
MAX_ERROR = 5e-2


@dataclasses.dataclass
class Measurement:
    """One side's figures for one job."""

    compile_seconds: float
    run_seconds: float
    memory_bytes: int
    samples: list[Any]  # Of each result that holds floats.


def median_seconds(run: Callable[[], Any]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def sample(array: Any) -> Any:
    flat = np.asarray(array).ravel()
    return flat[:: flat.size // SAMPLES | 1].astype(np.float32)


def measure_lowered(
    lowered: Any, arguments: tuple[Any, ...], memory_of: Callable[[Any], int], **options: Any
) -> Measurement:
    start = time.perf_counter()
    program = lowered.compile(**options)
    compile_seconds = time.perf_counter() - start
    # Near ties make the sides choose different tokens, so those are not compared.
    samples = [sample(x) for x in jax.tree.leaves(program(*arguments)) if x.dtype.kind != "i"]
    run_seconds = median_seconds(lambda: jax.block_until_ready(program(*arguments)))
    return Measurement(compile_seconds, run_seconds, memory_of(program), samples)


def measure_jax(job: str, sizes: llama.Sizes, attention: llama.Attention, arguments: tuple[Any, ...]) -> Measurement:
    def memory_of(program: Any) -> int:
        used = program.memory_analysis()
        return int(used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes)

    lowered = jax.jit(functools.partial(JOBS[job], sizes, attention)).lower(*arguments)
    return measure_lowered(lowered, arguments, memory_of)


def measure_hlofarm(
    job: str, sizes: llama.Sizes, tune: Literal["off", "fast"], arguments: tuple[Any, ...]
) -> Measurement:
    lowered = hlofarm.jit(functools.partial(JOBS[job], sizes, "xla")).lower(*arguments)
    with tempfile.TemporaryDirectory() as store:
        return measure_lowered(lowered, arguments, lambda program: program.report["peak_bytes"], tune=tune, store=store)


def measure_torch(job: str, sizes: llama.Sizes, arguments: tuple[Any, ...]) -> Measurement:
    import llama_torch
    import torch

    def leaf(array: Any) -> Any:
        return torch.from_dlpack(array).clone().requires_grad_(job == "gradient")

    weights, text = arguments[0], torch.from_dlpack(arguments[1]).long()
    embedding = leaf(weights["embedding"])
    layers = [{name: leaf(stack[i]) for name, stack in weights["layers"].items()} for i in range(sizes.depth)]
    losses = torch.compile(functools.partial(llama_torch.losses, sizes))

    def run() -> Any:
        results = losses(embedding, layers, text)
        if job == "gradient":
            leaves = [embedding, *(layer[name] for name in sorted(layers[0]) for layer in layers)]
            results = torch.autograd.grad(results.mean(), leaves)
        torch.cuda.synchronize()
        return results

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        start = time.perf_counter()
        run()
        compile_seconds = time.perf_counter() - start
        torch.cuda.reset_peak_memory_stats()
        run_seconds = median_seconds(run)
        memory_bytes = torch.cuda.max_memory_allocated()
        results = run()
    if job == "gradient":
        stacks = (torch.stack(results[first : first + sizes.depth]) for first in range(1, len(results), sizes.depth))
        results = [results[0], *stacks]
    samples = [sample(x.detach().float().cpu()) for x in (results if job == "gradient" else [results])]
    return Measurement(compile_seconds, run_seconds, memory_bytes, samples)


def arguments_of(job: str, sizes: llama.Sizes, weights: Any) -> tuple[Any, ...]:
    text = jax.device_put(
        np.random.default_rng(2).integers(sizes.vocabulary, size=(sizes.batch, sizes.length + 1), dtype=np.int32)
    )
    return (weights, llama.make_cache(sizes), text[:, 0]) if job == "generation" else (weights, text)


def report(job: str, side: str, measured: Measurement, reference: Measurement) -> bool:
    """Prints a row, and returns whether the results are right."""
    pairs = zip(measured.samples, reference.samples, strict=True)
    error = np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs])
    figures = f"{measured.compile_seconds:.1f} | {1e3 * measured.run_seconds:.1f} | {measured.memory_bytes / 1e6:,.0f}"
    print(f"| {job} | {side} | {figures} | {error:.0e} |", flush=True)
    return bool(error <= MAX_ERROR)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, action="append", help="may be repeated (default: all)")
    parser.add_argument("--length", type=int, help="the tokens in a sequence; the batch shrinks to match")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # All sides need the GPU's memory.
    on_gpu = jax.default_backend() == "gpu"
    sizes = SIZES[jax.default_backend()]
    if options.length:
        sizes = dataclasses.replace(
            sizes, length=options.length, batch=max(sizes.batch * sizes.length // options.length, 1)
        )
    weights = llama.make_weights(sizes)

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {len(os.sched_getaffinity(0))} CPU cores\n")
    print("| Job | Compiler | Compile, s | Run, ms | Memory, MB | Error |\n|---|---|---|---|---|---|")
    right = True
    for job in options.job or JOBS:
        arguments = arguments_of(job, sizes, weights)
        reference = measure_jax(job, sizes, "cudnn" if on_gpu else "xla", arguments)
        right &= report(job, "JAX with cuDNN's attention" if on_gpu else "JAX", reference, reference)
        if on_gpu and job != "generation":
            right &= report(job, "`torch.compile`", measure_torch(job, sizes, arguments), reference)
        right &= report(job, "hlofarm", measure_hlofarm(job, sizes, "fast", arguments), reference)
        right &= report(job, "hlofarm, `--tune off`", measure_hlofarm(job, sizes, "off", arguments), reference)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
