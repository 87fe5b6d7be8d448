"""Compiles and runs the models of models.py with hlofarm and with JAX, and prints hlofarm's figures over JAX's.

JAX's compile leaves out Python's start and tracing; hlofarm's is its whole process, on an empty store. A run is the
median of 10. The last columns are the roofline's time over each side's, and the distance between their results.
Exits with 1 if that is more than rounding explains.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from driver import PROGRAM, compile_cold
from models import MODELS, Maker, Model, parse_arguments

RUNS = 10
MOST_DISTANCE = {"cpu": 1e-4, "cuda": 5e-2}


@dataclass
class Side:
    compile_seconds: float
    run_seconds: float
    memory_bytes: int
    results: list[Any]
    roofline_seconds: float = 0


def measure_jax(model: Model) -> Side:
    lowered = model.lower()
    start = time.perf_counter()
    program = lowered.compile()
    compile_seconds = time.perf_counter() - start
    arguments = jax.device_put(model.arguments)
    results = jax.tree.leaves(jax.device_get(program(*arguments)))
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        jax.block_until_ready(program(*arguments))
        times.append(time.perf_counter() - start)
    sizes = program.memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Side(compile_seconds, statistics.median(times), memory, results)


def measure_hlofarm(model: Model, folder: Path, flags: list[str]) -> Side:
    text, inputs = model.export(folder, "model")
    artifact, outputs = folder / "model.hfx", folder / "outputs.npz"
    compiled = compile_cold(text, artifact, *flags)
    command = [PROGRAM, "run", str(artifact), "--inputs", str(inputs), "--outputs", str(outputs)]
    ran = json.loads(subprocess.check_output([*command, "--repeat", str(RUNS), "--profile", "--json"]))
    if ran["profile"]["no_roofline"]:
        raise SystemExit(ran["profile"]["no_roofline"])
    with np.load(outputs) as file:
        results = [file[f"arr_{index}"] for index in range(len(file))]
    memory, roofline = compiled.report["peak_bytes"], ran["profile"]["roofline_seconds"]
    return Side(compiled.process_seconds, ran["median_seconds"], memory, results, roofline)


def distance(ours: Any, theirs: Any) -> float:
    """Relative to the length of theirs."""
    actual, expected = (array.view(theirs.dtype).astype(np.float32) for array in (ours, theirs))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="fast")
    options = parse_arguments(parser)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Both sides need the GPU's memory.
    jax.config.update("jax_platforms", options.target)
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()

    print("| Model | Compile, s | / JAX | Run, ms | / JAX | Memory / JAX | Of roofline | JAX's | Distance |")
    print("|---" * 9 + "|")
    all_ratios, all_right = [], True
    for name in options.names:
        model = MODELS[name](Maker(options.target))
        theirs = measure_jax(model)
        with tempfile.TemporaryDirectory() as folder:
            ours = measure_hlofarm(model, Path(folder), ["--target", options.target, "--tune", options.tune])
        apart = np.max([distance(*pair) for pair in zip(ours.results, theirs.results, strict=True)])
        all_right &= bool(apart <= MOST_DISTANCE[options.target])
        ratios = (
            ours.compile_seconds / theirs.compile_seconds,
            ours.run_seconds / theirs.run_seconds,
            ours.memory_bytes / theirs.memory_bytes,
        )
        all_ratios.append(ratios)
        print(
            f"| {name} | {ours.compile_seconds:.2f} | {ratios[0]:.2f} | {1e3 * ours.run_seconds:.1f} | {ratios[1]:.2f} "
            f"| {ratios[2]:.2f} | {ours.roofline_seconds / ours.run_seconds:.0%} "
            f"| {ours.roofline_seconds / theirs.run_seconds:.0%} | {apart:.0e} |",
            flush=True,
        )
    compiling, running, memory = (statistics.geometric_mean(column) for column in zip(*all_ratios, strict=True))
    print(f"| Geometric mean | | {compiling:.2f} | | {running:.2f} | {memory:.2f} | | | |")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
