"""Compiles and runs the models of models.py with hlofarm and with JAX, and prints two Markdown tables.

The first has hlofarm's times divided by JAX's, for each level of tuning, and is the README's table. The second has
JAX's own times and more details for the first level. docs/users/performance.md explains the columns and the method.
The exit status is 1 if the two sides' results differ by more than rounding explains.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from driver import PROGRAM, compile_cold
from models import MODELS, ArrayFactory, Model, parse_arguments

RUNS = 10
MAX_ERROR = {"cpu": 1e-4, "cuda": 5e-2}
DEFAULT_LEVELS = ("fast", "off")


@dataclass
class Measurement:
    """The figures of one model under one compiler. The last two are set only for hlofarm."""

    compile_seconds: float
    run_seconds: float
    memory_bytes: int
    roofline_seconds: float = 0
    error: float = 0


@dataclass
class Comparison:
    """One model's measurements under JAX, and under hlofarm at each level of tuning."""

    name: str
    baseline: Measurement
    levels: list[Measurement]

    def time_ratios(self) -> list[float]:
        """Returns the compile ratio and the run ratio of each level in turn."""
        ratios = []
        for level in self.levels:
            ratios.append(level.compile_seconds / self.baseline.compile_seconds)
            ratios.append(level.run_seconds / self.baseline.run_seconds)
        return ratios

    def max_error(self) -> float:
        return float(np.max([level.error for level in self.levels]))  # Unlike max, np.max keeps a NaN.


def relative_error(ours: Any, theirs: Any) -> float:
    """Returns the norm of the difference, divided by the norm of `theirs`."""
    actual, expected = (array.view(theirs.dtype).astype(np.float32) for array in (ours, theirs))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure_jax(model: Model) -> tuple[Measurement, list[Any]]:
    """Returns JAX's figures and its results."""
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
    return Measurement(compile_seconds, statistics.median(times), memory), results


def measure_hlofarm(text: Path, inputs: Path, expected: list[Any], *flags: str) -> Measurement:
    """Writes the artifact and its outputs beside `text`."""
    artifact, outputs = text.with_suffix(".hfx"), text.with_name("outputs.npz")
    compiled = compile_cold(text, artifact, *flags)
    command = [PROGRAM, "run", str(artifact), "--inputs", str(inputs), "--outputs", str(outputs)]
    ran = json.loads(subprocess.check_output([*command, "--repeat", str(RUNS), "--profile", "--json"]))
    if ran["profile"]["no_roofline"]:
        raise SystemExit(ran["profile"]["no_roofline"])
    with np.load(outputs) as file:
        results = [file[f"arr_{index}"] for index in range(len(file))]
    return Measurement(
        compile_seconds=compiled.process_seconds,
        run_seconds=ran["median_seconds"],
        memory_bytes=compiled.report["peak_bytes"],
        roofline_seconds=ran["profile"]["roofline_seconds"],
        error=float(np.max([relative_error(*pair) for pair in zip(results, expected, strict=True)])),
    )


def compare(name: str, target: str, levels: Sequence[str]) -> Comparison:
    print(f"measuring {name}", file=sys.stderr)
    model = MODELS[name](ArrayFactory(target))
    baseline, expected = measure_jax(model)
    with tempfile.TemporaryDirectory() as folder:
        text, inputs = model.export(Path(folder), name)
        ours = [measure_hlofarm(text, inputs, expected, "--target", target, "--tune", level) for level in levels]
    return Comparison(name, baseline, ours)


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|")


def print_header(*titles: str) -> None:
    print_row(titles)
    print("|---" * len(titles) + "|")


def print_ratios(comparisons: Sequence[Comparison], levels: Sequence[str]) -> None:
    print_header("Model", *(f"{phase}, `--tune {level}`" for level in levels for phase in ("Compile", "Run")))
    rows = [(comparison.name, comparison.time_ratios()) for comparison in comparisons]
    means = [statistics.geometric_mean(column) for column in zip(*(ratios for _, ratios in rows), strict=True)]
    for name, ratios in [*rows, ("Geometric mean", means)]:
        print_row([name, *(f"{ratio:.2f}" for ratio in ratios)])


def print_details(comparisons: Sequence[Comparison]) -> None:
    print_header("Model", "JAX's compile, s", "JAX's run, ms", "Memory", "Roofline", "JAX's roofline", "Error")
    for comparison in comparisons:
        theirs, ours = comparison.baseline, comparison.levels[0]
        print_row(
            [
                comparison.name,
                f"{theirs.compile_seconds:.2f}",
                f"{1e3 * theirs.run_seconds:.1f}",
                f"{ours.memory_bytes / theirs.memory_bytes:.2f}",
                f"{ours.roofline_seconds / ours.run_seconds:.0%}",
                f"{ours.roofline_seconds / theirs.run_seconds:.0%}",
                f"{comparison.max_error():.0e}",
            ]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tune", choices=("off", "fast", "full"), action="append", help="may be repeated (default: fast and off)"
    )
    options = parse_arguments(parser)
    levels = options.tune or DEFAULT_LEVELS
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Both sides need the GPU's memory.
    jax.config.update("jax_platforms", options.target)
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()  # This keeps JAX's start-up out of the first compile time.

    comparisons = [compare(name, options.target, levels) for name in options.names]
    cores = len(os.sched_getaffinity(0))
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {cores} CPU cores\n")
    print_ratios(comparisons, levels)
    print()
    print_details(comparisons)
    return 0 if all(comparison.max_error() <= MAX_ERROR[options.target] for comparison in comparisons) else 1


if __name__ == "__main__":
    sys.exit(main())
