"""Shows how a tuned compile on an empty store speeds up with more cores. Each time is the best of --turns compiles."""

import argparse
import os
import tempfile
from pathlib import Path

from driver import compile_cold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    print("| Cores | Compile, s | Speed-up | GPU held, s |\n|---|---|---|---|")
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "model.hfx")
        for count in (2**power for power in range(len(cores).bit_length())):
            os.sched_setaffinity(0, cores[:count])
            turns = [compile_cold(options.model, artifact, "--target", options.target) for _ in range(options.turns)]
            compiled = min(turns, key=lambda turn: turn.process_seconds)
            seconds.append(compiled.process_seconds)
            held = compiled.report["gpu_seconds"]
            print(f"| {count} | {seconds[-1]:.1f} | {seconds[0] / seconds[-1]:.1f} | {held:.1f} |", flush=True)


if __name__ == "__main__":
    main()
