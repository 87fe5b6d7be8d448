"""Compares the levels of tuning on each model, and shows how often tuning again picks another winner.

A model's artifacts run in alternation, several times, and each keeps its lowest median. Noise is the gap between the
untuned artifact's two lowest medians.
"""

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver import compile_cold, inspect, run_seconds

LEVELS = ("off", "fast", "full")
CLEAR_LOSS = 1.05  # A candidate that takes this many times the winner's time was clearly slower.


@dataclass
class Agreement:
    """Counts the computations for which two tunings of a model chose different winners."""

    tuned: int = 0
    changed: int = 0
    changed_much: int = 0  # In these, the first tuning had found the second one's winner clearly slower.

    def add(self, first: list[dict[str, Any]], second: list[dict[str, Any]]) -> None:
        for one, other in zip(first, second, strict=True):
            if one["seconds"] is None:
                continue
            self.tuned += 1
            for trial in one["others"]:
                if (trial["backend"], trial["config"]) == (other["backend"], other["config"]):
                    self.changed += 1
                    self.changed_much += trial["seconds"] is None or trial["seconds"] > CLEAR_LOSS * one["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    print("| Model | Fast, s | Full, s | Untuned run, ms | Noise | Fast / untuned | Fast / full | Other winner |")
    print("|---" * 8 + "|")
    gains, gaps, total = [], [], Agreement()
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            artifacts = {name: Path(folder, f"{name}.hfx") for name in (*LEVELS, "again")}
            took = {}
            for name, artifact in artifacts.items():
                flags = ("--target", options.target, "--tune", name if name in LEVELS else "fast")
                took[name] = compile_cold(model, artifact, *flags).report["seconds"]
            turns = [{level: run_seconds(artifacts[level]) for level in LEVELS} for _ in range(options.turns)]
            own = Agreement()
            for agreement in (own, total):
                agreement.add(inspect(artifacts["fast"]), inspect(artifacts["again"]))
        off, fast, full = (sorted(turn[level] for turn in turns) for level in LEVELS)
        gains.append(fast[0] / off[0])
        gaps.append(fast[0] / full[0])
        print(
            f"| {model.stem} | {took['fast']:.1f} | {took['full']:.0f} | {1000 * off[0]:.0f} "
            f"| {off[1] / off[0] - 1:.0%} | {gains[-1]:.2f} | {gaps[-1]:.2f} | {own.changed} of {own.tuned} |",
            flush=True,
        )
    print(
        f"| All | | | | | {statistics.geometric_mean(gains):.2f} | {statistics.geometric_mean(gaps):.2f} "
        f"| {total.changed} of {total.tuned} |"
    )
    print(f"\n{total.changed_much} of the other winners had been over 5% behind in the first tuning.")


if __name__ == "__main__":
    main()
