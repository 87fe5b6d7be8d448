"""Starts the `hlofarm` command. This file is outside the package so that it starts without importing JAX."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("hlofarm") / "bin" / "hlofarm"


def main() -> None:
    os.execv(PROGRAM, ["hlofarm", *sys.argv[1:]])
