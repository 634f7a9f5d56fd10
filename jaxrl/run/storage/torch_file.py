"""Reads a file written by `torch.save`, without PyTorch and without running anything in it.

The file is a zip of a pickle and raw buffers. A pickle may name any function to call; here the few
that describe tensors get our own stand-ins, and every other gets one that does nothing.
"""

import collections
import io
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl.support.errors import UserError

MAX_BYTES = 2**30
STORAGE_TYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": np.dtype(jnp.bfloat16),
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


def read_torch_file(path: Path) -> Any:
    """Tensors come back as NumPy arrays, and objects as dicts of their attributes."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to over 1 GB")
            return _Unpickler(archive).load()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        reason = str(error) or type(error).__name__
        raise UserError(
            f"{path} is not a whole file from PyTorch 1.6 or later ({reason})."
        ) from None


class _Inert(dict):
    def __new__(cls, *_: Any, **__: Any) -> "_Inert":
        return super().__new__(cls)

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive, self._root = archive, name.removesuffix("data.pkl")
        self._buffers: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGE_TYPES:
            return name
        # New objects each time, since a pickle can also set attributes on what it is given.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _tensor(*args[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        return type("Inert", (_Inert,), {})

    def persistent_load(self, record: Any) -> np.ndarray:
        _, storage_type, key, *_ = record
        if key not in self._buffers:
            self._buffers[key] = self._archive.read(f"{self._root}data/{key}")
        return np.frombuffer(self._buffers[key], STORAGE_TYPES[storage_type])


def _tensor(storage: np.ndarray, offset: int, shape: tuple, strides: tuple) -> np.ndarray:
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, *shape, *strides, 0) < 0 or max(last + 1, math.prod(shape)) > storage.size:
        raise ValueError("a tensor reaches outside its storage")
    steps = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, steps, writeable=False)
