"""Submits batches to a running farm, which compiles them in the background."""

import tempfile
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Unpack, cast

from hlofarm._compile import BuildOptions, FarmOptions, check_compile_options, check_names
from hlofarm._errors import CompileError
from hlofarm._locations import compile_error
from hlofarm._program import run_command
from hlofarm._stages import Lowered, default_target


class SubmitOptions(BuildOptions, total=False):
    name: str
    priority: Literal["low", "normal", "high"]


class Batch:
    """A batch on a running farm. Its id is all that another process needs."""

    def __init__(self, id: str, **farm: Unpack[FarmOptions]) -> None:
        check_names(farm, FarmOptions.__annotations__)
        self.id = id
        self._farm = farm
        self._text_of: Callable[[str], str] = lambda name: ""

    def status(self) -> dict[str, Any]:
        """Returns the object that `hlofarm status --json` prints."""
        return run_command("status", self._farm, self.id)[0]

    def wait(self) -> dict[str, Any]:
        """Returns the status once the batch has finished, or raises CompileError for the models that failed."""
        status = run_command("wait", self._farm, self.id)[0]
        failed = [(Path(each["model"]).stem, each["error"]) for each in status["models"] if each["state"] == "failed"]
        if errors := {name: compile_error(error, name, self._text_of(name)) for name, error in failed}:
            first = next(iter(errors.values()))
            message = "\n".join(f"the model {name!r} failed:\n{error}" for name, error in errors.items())
            raise CompileError(message, first.filename, first.lineno)
        return status

    def fetch(self, folder: str | PathLike[str]) -> dict[str, Path]:
        """Writes NAME.hfx for each model that is done, and returns those files by name."""
        fetched = run_command("fetch", {**self._farm, "output": folder}, self.id)
        return {Path(each["model"]).stem: Path(each["artifact"]) for each in fetched if each["ok"]}

    def cancel(self) -> None:
        """Cancels the models that have not finished."""
        run_command("cancel", self._farm, self.id)


def submit(models: Mapping[str, Lowered], /, **options: Unpack[SubmitOptions]) -> Batch:
    """Sends the models to a running farm, and returns once the batch is durable.

    Only the options of this call apply to the batch, and not those given to `hlofarm.jit`.
    """
    check_compile_options(options, SubmitOptions.__annotations__)
    target = options.get("target") or default_target()
    with tempfile.TemporaryDirectory(prefix="hlofarm-") as folder:
        for name, lowered in models.items():
            if not name or "/" in name:
                raise ValueError(f"the model's name {name!r} cannot name a file")
            Path(folder, f"{name}.mlir").write_text(lowered.as_text(target), encoding="utf-8")
        files = (Path(folder, f"{name}.mlir") for name in models)
        [submitted] = run_command("submit", {**options, "target": target}, *files)
    farm = {key: value for key, value in options.items() if key in FarmOptions.__annotations__}
    batch = Batch(submitted["id"], **cast(FarmOptions, farm))
    kept = dict(models)
    batch._text_of = lambda name: kept[name].as_text(target)
    return batch
