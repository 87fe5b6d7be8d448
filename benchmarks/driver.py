"""Runs the hlofarm program for the benchmarks."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = os.environ.get("HLOFARM", str(Path(__file__).resolve().parent.parent / "build" / "bin" / "hlofarm"))


@dataclass
class Compiled:
    """The report of one compile, and the resources that it used."""

    report: dict[str, Any]  # What `compile --json` printed.
    process_seconds: float
    peak_megabytes: float  # The peak resident memory of the largest process.
    store_megabytes: float


def compile_cold(model: Path, artifact: Path, *flags: str) -> Compiled:
    """Compiles on an empty store."""
    with tempfile.TemporaryDirectory() as store:
        command = [PROGRAM, "compile", str(model), "-o", str(artifact), "--store", store, "--json", *flags]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            report = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        if not report["ok"]:
            raise SystemExit(report["error"])
        stored = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
    return Compiled(report, seconds, usage.ru_maxrss * 1024 / 1e6, stored / 1e6)


def inspect(artifact: Path) -> list[dict[str, Any]]:
    """Returns the artifact's distinct computations."""
    return list(json.loads(subprocess.check_output([PROGRAM, "inspect", str(artifact), "--json"]))["computations"])


def run_seconds(artifact: Path) -> float:
    """Returns the median time of a few runs on random inputs."""
    output = subprocess.check_output([PROGRAM, "run", str(artifact), "--repeat", "5", "--json"])
    return float(json.loads(output)["median_seconds"])
