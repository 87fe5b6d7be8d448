"""Times every case of op_cases.py under hlofarm.jit and jax.jit, and prints the worst ratios as a Markdown table.

It runs on JAX's default device. The exit status is 1 if a case fails, or if the two sides' results differ by more than
rounding explains. JAX on the CPU settles such a difference on another device: if it agrees with hlofarm, the script
says so and goes on.
"""

import argparse
import functools
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from op_cases import Case, Function, Operand, all_cases

import hlofarm

ELEMENTS = {"cpu": 1 << 20, "gpu": 1 << 24}
MAX_RUNS = 25
SECONDS_FOR_RUNS = 0.1
# These catch gross faults. Either side may use TF32, and XLA adds long sums one term at a time.
MAX_ERROR = {"bfloat16": 5e-2, "float16": 5e-3, "float32": 5e-3, "complex64": 5e-3, "float64": 1e-8, "complex128": 1e-8}
COMPARED_ELEMENTS = 1 << 16


@dataclass
class Row:
    """The two sides' times for one case."""

    name: str
    jax_seconds: float
    our_seconds: float

    @property
    def ratio(self) -> float:
        return self.our_seconds / self.jax_seconds

    def __str__(self) -> str:
        return f"| `{self.name}` | {1e3 * self.jax_seconds:.3f} | {1e3 * self.our_seconds:.3f} | {self.ratio:.2f} |"


@functools.lru_cache(maxsize=64)
def array_of(operand: Operand, position: int) -> Any:
    random = np.random.default_rng(position)
    values: Any = random.uniform(operand.low, operand.high, operand.shape)
    if "complex" in operand.dtype:
        values = values + 1j * random.uniform(operand.low, operand.high, operand.shape)
    return jax.device_put(values.astype(jax.numpy.dtype(operand.dtype)))


def arguments_of(case: Case) -> list[Any]:
    return [array_of(operand, position) for position, operand in enumerate(case.operands)]


def difference(ours: list[Any], theirs: list[Any]) -> str | None:
    """Says how two lists of results differ, if rounding does not explain it."""
    for pair in zip(ours, theirs, strict=True):
        step = max(pair[1].size // COMPARED_ELEMENTS, 1) | 1
        actual, expected = (np.asarray(array).ravel()[::step].astype(np.complex128) for array in pair)
        error = np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), sys.float_info.min)
        if not error <= MAX_ERROR.get(pair[1].dtype.name, 0):
            return f"the results differ by {error:.1e}"
    return None


def results_of(case: Case, function: Function, arguments: list[Any]) -> list[Any]:
    return list(jax.tree.leaves(function(*arguments))[: case.unique_results])


def check(case: Case, their_function: Function, our_function: Function) -> None:
    theirs, ours = (results_of(case, function, arguments_of(case)) for function in (their_function, our_function))
    fault = difference(ours, theirs)
    if fault is None:
        return
    if difference(ours, results_of(case, their_function, jax.device_put(arguments_of(case), jax.devices("cpu")[0]))):
        raise ValueError(fault)
    print(f"{case.name}: {fault}, and JAX is the wrong side, since on the CPU it agrees with hlofarm", flush=True)


def prepare(case: Case, tune: Literal["off", "fast", "full"]) -> list[Function] | Exception:
    """Returns JAX's function and ours, compiled and checked. A store of its own keeps compiles from taking turns."""
    try:
        with tempfile.TemporaryDirectory() as store:
            sides = [jax.jit(case.function), hlofarm.jit(case.function, tune=tune, store=store)]
            check(case, *sides)
    except (hlofarm.Error, RuntimeError, ValueError) as error:
        return error
    return sides


def seconds_of(function: Function, arguments: list[Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def median_seconds(sides: list[Function], arguments: list[Any]) -> list[float]:
    """The sides take turns, so that a change in the machine's speed affects both."""
    rounds: list[list[float]] = []
    while len(rounds) < MAX_RUNS and (len(rounds) < 2 or sum(map(sum, rounds)) < SECONDS_FOR_RUNS):
        rounds.append([seconds_of(side, arguments) for side in sides])
    return [statistics.median_low(times) for times in zip(*rounds, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the cases whose names match")
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="off")
    parser.add_argument("--worst", type=int, default=30, metavar="N", help="how many rows to print (default: 30)")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    cases = [case for case in all_cases(ELEMENTS[jax.default_backend()]) if re.search(options.only, case.name)]
    if not cases:
        parser.error(f"no case matches {options.only}")

    rows = []
    cores = len(os.sched_getaffinity(0))
    # Tuning needs a quiet device.
    with ThreadPoolExecutor(cores if options.tune == "off" else 1) as pool:
        for first in range(0, len(cases), 2 * cores):
            group = cases[first : first + 2 * cores]
            prepared = list(pool.map(functools.partial(prepare, tune=options.tune), group))
            for case, sides in zip(group, prepared, strict=True):
                if isinstance(sides, Exception):
                    print(f"{case.name} failed: {sides}", flush=True)
                    continue
                rows.append(Row(case.name, *median_seconds(sides, arguments_of(case))))
                print(rows[-1], file=sys.stderr, flush=True)

    rows.sort(key=lambda row: -row.ratio)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {cores} CPU cores\n")
    print("| Case | `jax.jit`, ms | `hlofarm.jit`, ms | Ratio |\n|---|---|---|---|")
    print(*rows[: options.worst], sep="\n")
    if rows:
        mean = statistics.geometric_mean(row.ratio for row in rows)
        over = [sum(row.ratio > limit for row in rows) for limit in (1, 2)]
        print(f"\n{len(rows)} cases: geometric mean {mean:.2f}, {over[0]} over 1, {over[1]} over 2")
    return int(len(rows) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
