"""Compiles JAX functions and PyTorch modules on a farm, and runs the artifacts. docs/users/python.md is the manual."""

from hlofarm._batch import Batch, submit
from hlofarm._compile import Options
from hlofarm._errors import ArtifactError, CompileError, Error, FarmError
from hlofarm._executable import Executable, load
from hlofarm._jit import Jitted, jit
from hlofarm._native import VERSION
from hlofarm._signature import ArrayType
from hlofarm._stages import Compiled, Lowered

__version__ = VERSION
__all__ = [
    "ArrayType",
    "ArtifactError",
    "Batch",
    "CompileError",
    "Compiled",
    "Error",
    "Executable",
    "FarmError",
    "Jitted",
    "Lowered",
    "Options",
    "jit",
    "load",
    "submit",
]
