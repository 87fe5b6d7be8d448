"""Compiles and runs the whole programs of program_cases/ with hlofarm and with JAX, and prints a Markdown table.

It runs on JAX's default device. The exit status is 1 if a program fails, or if the two sides' results differ by more
than rounding explains.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any, Literal

import jax
from op_cases import Case
from ops import arguments_of, difference, median_seconds, results_of
from program_cases import all_cases

import hlofarm

SCALE = {"cpu": 1, "gpu": 64}


@dataclass
class Side:
    """One program as one compiler built it."""

    program: Any
    compile_seconds: float
    memory_bytes: int


def compile_both(case: Case, tune: Literal["off", "fast", "full"]) -> tuple[Side, Side]:
    """Returns JAX's side and ours. As for most users, JAX's 64-bit types are on only if an operand has one."""
    arguments = arguments_of(case)
    with jax.enable_x64(any(operand.dtype in ("float64", "int64") for operand in case.operands)):
        for_jax = jax.jit(case.function).lower(*arguments)
        for_us = hlofarm.jit(case.function).lower(*arguments)
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        theirs = for_jax.compile()
        middle = time.perf_counter()
        ours = for_us.compile(tune=tune, store=store)
        end = time.perf_counter()
    sizes = theirs.memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Side(theirs, middle - start, memory), Side(ours, end - middle, ours.report["peak_bytes"])


def compare(case: Case, tune: Literal["off", "fast", "full"]) -> list[float]:
    """Returns JAX's time in ms, and the ratios of the run time, the memory and the compile time."""
    theirs, ours = compile_both(case, tune)
    arguments = arguments_of(case)
    if fault := difference(*(results_of(case, side.program, arguments) for side in (ours, theirs))):
        raise ValueError(fault)
    their_seconds, our_seconds = median_seconds([theirs.program, ours.program], arguments)
    return [
        1e3 * their_seconds,
        our_seconds / their_seconds,
        ours.memory_bytes / theirs.memory_bytes,
        ours.compile_seconds / theirs.compile_seconds,
    ]


def print_row(name: str, figures: list[float], file: Any = None) -> None:
    print("|", " | ".join([name, *(f"{figure:.2f}" for figure in figures)]), "|", file=file, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the programs whose names match")
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="off")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    cases = [case for case in all_cases(SCALE[jax.default_backend()]) if re.search(options.only, case.op)]
    if not cases:
        parser.error(f"no program matches {options.only}")

    rows = {}
    for case in cases:
        try:
            rows[case.op] = compare(case, options.tune)
            print_row(case.op, rows[case.op], sys.stderr)
        except (hlofarm.Error, RuntimeError, ValueError) as error:
            print(f"{case.op} failed: {error}", flush=True)

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {len(os.sched_getaffinity(0))} CPU cores\n")
    print("| Program | JAX's run, ms | Run | Memory | Compile |\n|---|---|---|---|---|")
    for name in sorted(rows, key=lambda name: -rows[name][1]):
        print_row(f"`{name}`", rows[name])
    if rows:
        print_row("Geometric mean", [statistics.geometric_mean(column) for column in zip(*rows.values(), strict=True)])
    return int(len(rows) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
