"""Times a call of hlofarm.jit against one of jax.jit, on functions that do almost no work.

    call_overhead.py [--rounds N]

The two alternate in short rounds, so that noise affects both equally. Each call waits for its results.
The exit status is 1 if hlofarm takes more than twice as long.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import hlofarm

MAX_RATIO = 2


def add_one(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf + 1, tree)


def seconds_per_call(function: Callable[[Any], Any], leaves: list[Any], calls: int, feed_back: bool) -> float:
    leaves = [jax.device_put(np.array(leaf)) for leaf in leaves] if feed_back else leaves
    jax.block_until_ready(leaves)
    start = time.perf_counter()
    for _ in range(calls):
        results = function(leaves)
        results[-1].block_until_ready()
        leaves = results if feed_back else leaves
    return (time.perf_counter() - start) / calls


def main() -> int:
    parser = argparse.ArgumentParser(description="Times the overhead of a call.")
    parser.add_argument("--rounds", type=int, default=201)
    rounds = parser.parse_args().rounds

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; medians of {rounds} rounds\n")
    print("| Leaves | Donated | `jax.jit` | `hlofarm.jit` | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for count, calls in ((1, 50), (500, 2)):
        leaves = [jax.device_put(np.full(16, index, np.float32)) for index in range(count)]
        for donated in ((), (0,)):
            sides = [jax.jit(add_one, donate_argnums=donated), hlofarm.jit(add_one, donate_argnums=donated, tune="off")]
            times = [
                [seconds_per_call(side, leaves, calls, bool(donated)) for side in sides] for _ in range(rounds + 1)
            ]
            theirs, ours = (statistics.median(side) for side in zip(*times[1:], strict=True))
            ratios.append(ours / theirs)
            cells = [count, "yes" if donated else "no", f"{theirs * 1e6:.1f} µs", f"{ours * 1e6:.1f} µs"]
            print("|", " | ".join(map(str, cells)), f"| {ratios[-1]:.2f} |")
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
