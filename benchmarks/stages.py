"""Prints the milliseconds that each stage of a cold compile takes, from the fastest of several compiles."""

import argparse
import tempfile
from pathlib import Path

from driver import compile_cold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    print(
        "| Model | Lines | Computations | Distinct | Read | Plan | Link | Kernels | LLVM / kernel | Total | Peak MB |"
    )
    print("|---" * 11 + "|")
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                compile_cold(model, Path(folder, "m.hfx"), "--target", options.target, "--tune", "off")
                for _ in range(options.repeat)
            ]
        best = min(runs, key=lambda run: run.report["seconds"]).report
        spent = {name: 1000 * seconds for name, seconds in best["timings"].items()}
        kernels = best["kernels_compiled"]
        with model.open("rb") as file:
            lines = sum(1 for _ in file)
        print(
            f"| {model.stem} | {lines} | {best['computations']} | {best['distinct']} | {spent['plan/read']:.0f} "
            f"| {spent['plan']:.0f} | {spent['link']:.1f} | {kernels} | {spent['build/llvm'] / max(kernels, 1):.1f} "
            f"| {1000 * best['seconds']:.0f} | {max(run.peak_megabytes for run in runs):.0f} |"
        )


if __name__ == "__main__":
    main()
