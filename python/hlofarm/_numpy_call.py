"""Runs an artifact on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlofarm._artifact import Artifact
from hlofarm._signature import check_arguments, check_count


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Views the array as bytes, since NumPy cannot export ml_dtypes. It is copied unless it is dense and row-major."""
    return array.ravel().view(np.uint8)


def call_with_numpy(artifact: Artifact, leaves: Sequence[Any]) -> list[NDArray[Any]]:
    check_count(artifact.parameters, leaves)
    arguments = [
        # As in NumPy's own functions, a Python number takes the parameter's type if both are of the same kind.
        np.asarray(leaf, np.result_type(leaf, parameter.dtype) if type(leaf) in (int, float, complex) else None)
        for leaf, parameter in zip(leaves, artifact.parameters, strict=True)
    ]
    check_arguments(artifact.parameters, arguments)
    results = [np.empty(shape, dtype) for shape, dtype in artifact.results]
    artifact.native.run([as_bytes(array) for array in arguments], [as_bytes(array) for array in results])
    return results
