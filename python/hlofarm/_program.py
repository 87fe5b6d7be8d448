"""Runs the `hlofarm` program, through which this package talks to the farm."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hlofarm._errors import Error, FarmError

PROGRAM = Path(__file__).with_name("bin") / "hlofarm"
WRONG_USAGE = 2
FARM_AT_FAULT = 3
TUNED_LIBRARIES = ("libcublasLt.so", "libcudnn.so")


def flags_of(options: Mapping[str, object]) -> list[str]:
    """Spells each keyword as a flag: `matmul_precision="highest"` becomes `--matmul-precision=highest`."""
    flags = []
    for keyword, value in options.items():
        flag = "--" + keyword.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, list | tuple):
            flags.append(f"{flag}={','.join(map(str, value))}")
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags


def environment_with_our_libraries() -> dict[str, str]:
    """Makes the program tune with the cuBLASLt and cuDNN of this process, since JAX and PyTorch bring their own."""
    mappings = [line.split(maxsplit=5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()]
    files = dict.fromkeys(fields[-1] for fields in mappings)
    folders = [os.path.dirname(file) for file in files if os.path.basename(file).startswith(TUNED_LIBRARIES)]
    path = ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": path} if folders else dict(os.environ)


def run_command(command: str, options: Mapping[str, object], *operands: object) -> list[dict[str, Any]]:
    """Returns the JSON objects that the command prints, including those that report a failed model."""
    words = [str(PROGRAM), command, "--json", *flags_of(options), "--", *map(str, operands)]
    errors = ""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=environment_with_our_libraries(),
        )
        assert process.stderr is not None
        try:
            for line in process.stderr:
                # A note, such as that the farm lacks a worker, is only useful during the wait, so it is shown at once.
                if line.startswith("hlofarm: ") and not line.startswith("hlofarm: error"):
                    sys.stderr.write(line)
                else:
                    errors += line.removeprefix("hlofarm: error: ")
            process.wait()
        finally:
            process.terminate()
            process.wait()
            process.stderr.close()
        output.seek(0)
        objects = [json.loads(line) for line in output]
    errors = errors.strip()
    if process.returncode == WRONG_USAGE:
        raise ValueError(errors)
    if process.returncode == FARM_AT_FAULT:
        raise FarmError(errors)
    if process.returncode != 0 and not objects:
        raise Error(errors or f"`hlofarm {command}` ended with status {process.returncode}")
    return objects


@functools.cache
def compile_option_names() -> frozenset[str]:
    """Returns the keyword of each row in the program's table of compile options."""
    return frozenset(subprocess.check_output([PROGRAM, "options"], stdin=subprocess.DEVNULL, text=True).split())
