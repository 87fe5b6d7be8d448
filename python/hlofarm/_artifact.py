import hashlib
import warnings
import weakref

from hlofarm import _native
from hlofarm._signature import DTYPES, ArrayType


class Artifact:
    """An artifact that is loaded on its device. The JAX, NumPy and PyTorch callers all use this class."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self.native = _native.Loaded(data)
        if self.native.warning:
            warnings.warn(f"hlofarm loaded an artifact, but {self.native.warning}", RuntimeWarning, stacklevel=1)
        self.platform = self.native.target.partition(":")[0]
        self.parameters = tuple(ArrayType(tuple(dims), DTYPES[type]) for type, dims, _ in self.native.parameters)
        self.results = tuple(ArrayType(tuple(dims), DTYPES[type]) for type, dims, _ in self.native.results)
        self.result_of_donor = {donor: i for i, (_, _, donor) in enumerate(self.native.results) if donor >= 0}


by_name: weakref.WeakValueDictionary[str, Artifact] = weakref.WeakValueDictionary()


def load_artifact(data: bytes) -> Artifact:
    """Loads the artifact, or returns the loaded one that has the same bytes."""
    name = hashlib.sha256(data).hexdigest()
    return by_name.get(name) or by_name.setdefault(name, Artifact(data, name))
