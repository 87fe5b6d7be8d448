"""Times every case of op_cases.py under hlofarm.jit and jax.jit, and prints the worst ratios as a Markdown table.

It runs on JAX's default device. The exit status is 1 if a case fails, or if the two sides' results differ by more than
rounding explains.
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
MAX_RUNS = 9
SECONDS_FOR_RUNS = 0.05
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


def check(ours: Any, theirs: Any) -> None:
    step = max(theirs.size // COMPARED_ELEMENTS, 1) | 1
    actual, expected = (np.asarray(array).ravel()[::step].astype(np.complex128) for array in (ours, theirs))
    error = np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), sys.float_info.min)
    if not error <= MAX_ERROR.get(theirs.dtype.name, 0):
        raise ValueError(f"the results differ by {error:.1e}")


def prepare(case: Case, tune: Literal["off", "fast", "full"]) -> list[Function] | Exception:
    """Returns JAX's function and ours, compiled and checked. A store of its own keeps compiles from taking turns."""
    try:
        with tempfile.TemporaryDirectory() as store:
            sides = [jax.jit(case.function), hlofarm.jit(case.function, tune=tune, store=store)]
            theirs, ours = (jax.tree.leaves(side(*arguments_of(case)))[: case.unique_results] for side in sides)
        for pair in zip(ours, theirs, strict=True):
            check(*pair)
    except (hlofarm.Error, RuntimeError, ValueError) as error:
        return error
    return sides


def median_seconds(function: Function, arguments: list[Any]) -> float:
    times: list[float] = []
    while len(times) < MAX_RUNS and (len(times) < 2 or sum(times) < SECONDS_FOR_RUNS):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median_low(times)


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
                rows.append(Row(case.name, *(median_seconds(side, arguments_of(case)) for side in sides)))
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
