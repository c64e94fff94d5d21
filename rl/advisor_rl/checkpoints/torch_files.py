"""Reading what `torch.save` wrote without running any of it.

`torch.load(weights_only=True)` refuses ordinary checkpoints that also hold an array, a Namespace
or a whole module. Here those become arrays and inert records.
"""

import io
import math
import pickle
import zipfile
from collections.abc import Callable
from typing import IO, Any

import torch
from torch import Tensor

from advisor_rl.files import ZIP_MAGIC, check_unpacked_size, parsing
from advisor_rl.pickles import InertUnpickler

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_SHARING = 16
_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


def read_torch(content: bytes, name: object) -> Any:
    """The object in a torch file of either layout, or in a plain pickle, with CPU tensors."""
    with parsing(name, "a torch file"):
        reader = _read_archive if content.startswith(ZIP_MAGIC) else _read_stream
        return reader(content, name)


def _read_archive(content: bytes, name: object) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_unpacked_size(name, size)
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _TensorUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), name, size)
        value = unpickler.load()
        for key, storage in unpickler.storages.items():
            _fill(storage, archive.read(f"{root}/data/{key}"))
    return value


def _read_stream(content: bytes, name: object) -> Any:
    """Before torch 1.6: magic, protocol, system, object and storage keys, then the storages."""
    stream = io.BytesIO(content)
    first = _TensorUnpickler(stream, name, len(content)).load()
    if type(first) is not int or first != _LEGACY_MAGIC:
        return first
    for _ in range(2):
        InertUnpickler(stream, name).load()
    unpickler = _TensorUnpickler(stream, name, len(content))
    value = unpickler.load()
    for key in InertUnpickler(stream, name).load():
        stream.read(8)  # the length, which the pickle has given already
        _fill(unpickler.storages[key], stream.read(unpickler.storages[key].nbytes))
    return value


def _fill(storage: Tensor, raw: bytes) -> None:
    if len(raw) != storage.nbytes:
        raise EOFError
    if raw:
        storage.copy_(torch.frombuffer(bytearray(raw), dtype=storage.dtype))


class _TensorUnpickler(InertUnpickler):
    """Tensors are views of `storages`, which the caller fills afterwards."""

    def __init__(self, file: IO[bytes], name: object, size: int) -> None:
        super().__init__(file, name)
        self.storages: dict[str, Tensor] = {}
        self._bytes_left = size
        self._elements_left = _MAX_SHARING * size + 2**20

    def find_class(self, module: str, name: str) -> Any:
        builders: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_tensor": self._view,
            "torch._utils._rebuild_tensor_v2": self._view,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
            "torch.storage._load_from_bytes": lambda raw: _read_stream(
                bytes(self._bytes(raw)), self._name
            ),
        }
        return builders.get(f"{module}.{name}") or super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # old files keep a class's source beside its name
            return pid[1]
        _, kind, key, _, count, *_ = pid
        if key not in self.storages:
            dtype = _DTYPES[kind.name.rpartition(".")[2].removesuffix("Storage")]
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise pickle.UnpicklingError("storages larger than their file")
            self.storages[key] = torch.zeros(count, dtype=dtype, device="cpu")
        return self.storages[key]

    def _view(self, storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
        self._elements_left -= abs(math.prod(map(int, shape)))
        if self._elements_left < 0:
            raise self._refusal("would unpack to far more than its own size")
        return torch.as_strided(storage, shape, strides, offset)
