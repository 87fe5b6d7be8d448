"""Writes a model and its inputs as the files that the `hlofarm` program reads."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hlofarm._weights import ModelSource


def as_saved(array: NDArray[Any]) -> NDArray[Any]:
    """Views an array of ml_dtypes as raw bytes, since a .npz file has no names for those types."""
    return array.view(f"V{array.itemsize}") if hasattr(ml_dtypes, array.dtype.name) else array


def write_model(
    source: ModelSource, arguments: Sequence[Any], model: str | PathLike[str], inputs: str | PathLike[str]
) -> None:
    if Path(model).resolve() == Path(inputs).resolve():
        raise ValueError(f"the model and its inputs cannot both be written to {model}")
    arrays = [*map(np.asarray, arguments), *(weight.read() for weight in source.weights)]
    Path(model).write_text(source.text, encoding="utf-8")
    # Given a name, NumPy would append .npz to it.
    with Path(inputs).open("wb") as file:
        np.savez(file, *map(as_saved, arrays))
