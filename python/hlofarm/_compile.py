"""Turns a model's text into an artifact."""

import tempfile
from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from hlofarm._locations import compile_error
from hlofarm._program import compile_option_names, run_command
from hlofarm._weights import ModelSource


class FarmOptions(TypedDict, total=False):
    coordinator: str
    keys: str | PathLike[str]
    connect_timeout: int


class BuildOptions(FarmOptions, total=False):
    target: str
    tune: Literal["off", "fast", "full"]
    prefer: str
    matmul_precision: Literal["default", "highest"]
    deadline: int
    lock: str | PathLike[str]
    locked: bool


class Options(BuildOptions, total=False):
    """The flags of `hlofarm compile` as keywords. A missing one comes from the environment, such as HLOFARM_TUNE.

    Every compile option of the program is accepted at run time. This class gives types to the common ones.
    """

    store: str | PathLike[str]
    workers: int


def check_names(options: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(options) - set(known)):
        raise TypeError(f"hlofarm has no option {unknown[0]!r}; it has {', '.join(sorted(known))}")


def check_compile_options(options: Collection[str], typed: Iterable[str]) -> None:
    """Accepts the `typed` names and the program's compile options. The program is asked only if a name is untyped."""
    if not set(options) <= set(typed):
        check_names(options, {*typed, *compile_option_names()})


def compile_model(source: ModelSource, name: str, options: Mapping[str, object]) -> tuple[bytes, dict[str, Any]]:
    """Returns the artifact, and the counts and times of `hlofarm compile --json`."""
    with tempfile.TemporaryDirectory(prefix="hlofarm-") as folder:
        model, artifact = Path(folder, "model.mlir"), Path(folder, "model.hfx")
        model.write_text(source.text, encoding="utf-8")
        [report] = run_command("compile", {**options, "output": artifact}, model)
        if not report["ok"]:
            raise compile_error(report["error"], name, source.text)
        counts = {key: value for key, value in report.items() if key not in ("model", "artifact", "ok", "error")}
        if source.weights:
            files = [Path(folder, f"{index}.bin") for index in range(len(source.weights))]
            for file, weight in zip(files, source.weights, strict=True):
                file.write_bytes(weight.read().tobytes())
            counts["peak_bytes"] = run_command("embed", {}, artifact, *files)[0]["peak_bytes"]
        return artifact.read_bytes(), counts
