"""Reading a pickle without importing or calling anything that it names."""

import io
import math
import pickle
import struct
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import numpy as np

from advisor_rl.errors import InputError
from advisor_rl.files import parsing

MAX_DEPTH = 200
"""How deeply containers may be nested."""

_MAX_GROWTH = 100
_SMALL = 2**24
_MAX_KEY_ITEMS = 100


@dataclass(eq=False, repr=False)
class Record:
    """What stands in for a class, a function or an object that a pickle names."""

    name: str
    """The module and qualified name, such as "torch.nn.modules.activation.ReLU"."""
    args: tuple[Any, ...] | None = None
    """What it would have been called with; None where it was only named."""
    state: Any = None
    items: list[Any] = field(default_factory=list)
    """The contents of a subclass of list."""
    entries: dict[Any, Any] = field(default_factory=dict)
    """The contents of a subclass of dict."""

    @property
    def attributes(self) -> dict[str, Any]:
        """The instance's attributes, or nothing where its state has a form of its own."""
        parts = self.state if isinstance(self.state, tuple) else (self.state,)
        return {k: v for part in parts if isinstance(part, dict) for k, v in part.items()}

    def __call__(self, *args: Any) -> Record:
        return Record(self.name, args)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    def __repr__(self) -> str:
        return f"Record({self.name!r})"


def load_inert(source: IO[bytes] | bytes, name: object = "The pickle") -> Any:
    """Rebuild a pickle's arrays and plain containers, with a `Record` for all else."""
    return InertUnpickler(io.BytesIO(source) if isinstance(source, bytes) else source, name).load()


class InertUnpickler(pickle._Unpickler):
    """Extend it through `find_class` (return a function of your own) and `persistent_load`.

    It builds on the Python unpickler because the C one hands a file's bytes straight to NumPy's
    `__setstate__`, which can be made to treat them as pointers.
    """

    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)

    def __init__(self, file: IO[bytes], name: object = "The pickle") -> None:
        super().__init__(file, encoding="latin1")  # how Python 2 stored an array's bytes
        self._file, self._name = file, name
        self._built = 0

    def load(self) -> Any:
        with parsing(self._name, "a pickle"):
            value = super().load()
            self.memo.clear()
            seen: dict[int, int] = {}
            if self._count(value, seen, 0) > _SMALL + _MAX_GROWTH * self._file.tell():
                raise self._refusal("would unpack to far more than its own size")
            return value

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}"
        known = qualified.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        builders: dict[str, Callable[..., Any]] = {
            "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
            "numpy._core.multiarray.scalar": lambda dtype, raw: self._array(raw, dtype, ())[()],
            "numpy._core.numeric._frombuffer": self._array,
            "numpy.dtype": _dtype,
            "_codecs.encode": lambda text, _: self._bytes(text),
            "builtins.bytes": lambda raw=b"": bytes(self._bytes(raw)),
            "builtins.bytearray": lambda raw=b"", *_: bytearray(self._bytes(raw)),
            "builtins.set": lambda items=(): set(self._keys(items)),
            "builtins.frozenset": lambda items=(): frozenset(self._keys(items)),
            "collections.OrderedDict": self._ordered,
            "collections.defaultdict": lambda *_: {},
            "collections.deque": lambda items=(), *_: deque(self._sized(items)),
            "copyreg._reconstructor": lambda cls, *_: cls(),
            "copy_reg._reconstructor": lambda cls, *_: cls(),
        }
        return builders.get(known) or Record(qualified)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._name} {cause}. Save its contents as plain arrays.")

    def _sized(self, items: Any) -> Any:
        """Count a copy, since a few bytes of pickle can ask for one again and again."""
        self._built += len(items)
        if self._built > _SMALL and self._built > _MAX_GROWTH * self._file.tell():
            raise self._refusal("would unpack to far more than its own size")
        return items

    def _bytes(self, raw: Any) -> bytes | bytearray | memoryview:
        if not isinstance(raw, str | bytes | bytearray | memoryview):
            raise TypeError("not a string of bytes")
        return self._sized(raw.encode("latin1") if isinstance(raw, str) else raw)

    def _keys(self, keys: Iterable[Any]) -> Iterable[Any]:
        """Hashing a tuple recurses with no check, so a deep one would crash the interpreter."""
        for key in self._sized(keys):
            pending = [key]
            for item in pending:
                if isinstance(item, tuple):
                    pending.extend(item)
                if len(pending) > _MAX_KEY_ITEMS:
                    raise self._refusal(f"has a key nested past {_MAX_KEY_ITEMS} items")
        return keys

    def _ordered(self, pairs: Any = ()) -> OrderedDict:
        self._keys([key for key, _ in pairs])
        return OrderedDict(pairs)

    def _array(self, raw: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> Any:
        if not isinstance(dtype, np.dtype):
            raise self._refusal("holds an array with named fields, dates or a custom type")
        if dtype.hasobject:
            if not isinstance(raw, list) or len(raw) != math.prod(shape):
                raise ValueError("an array of objects must list them")
            return np.fromiter(self._sized(raw), object, len(raw)).reshape(shape)
        flat = np.frombuffer(self._bytes(raw), dtype) if dtype.itemsize else np.zeros(1, dtype)
        if axes is not None:
            return flat.reshape(shape).transpose(axes)
        return flat.reshape(shape, order=order)

    def _count(self, value: Any, seen: dict[int, int], depth: int) -> int:
        """The items in `value` once its shared parts are written out. Checks the nesting too."""
        if id(value) in seen:
            return seen[id(value)]
        children = _children(value)
        if children is None:
            return value.size if isinstance(value, np.ndarray) else 1
        if depth > MAX_DEPTH:
            raise self._refusal(f"is nested more than {MAX_DEPTH} levels deep")
        seen[id(value)] = 1  # an object may refer back to its owner
        total = 1
        for child in children:
            total += 1 if type(child) is float else self._count(child, seen, depth + 1)
        seen[id(value)] = total
        return total

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Record):
            target.state = state
        elif isinstance(target, np.dtype):
            # Only the byte order is taken from the file: the rest describes memory.
            own: Any = target.__reduce__()[2]
            if state[1] in ("<", ">"):
                target.__setstate__((own[0], state[1], *own[2:]))  # type: ignore[attr-defined]
        elif isinstance(target, np.ndarray) and target.size == 0:
            shape, dtype, fortran, raw = state[-4:]
            array = self._array(raw, dtype, shape)
            data = raw if dtype.hasobject else raw if type(raw) is bytes else array.tobytes()
            target.__setstate__((1, array.shape, dtype, bool(fortran), data))  # type: ignore[arg-type]
        elif not isinstance(target, dict):  # a state dict carries attributes that nothing needs
            raise ValueError("state for an object that has none")

    def _load_newobj(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.stack[-1](*args)

    def _load_newobj_ex(self) -> None:
        self.stack.pop()
        self._load_newobj()

    def _load_bytearray(self) -> None:
        # The standard handler fills the stated length before it has read a byte.
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))

    def get_extension(self, code: int) -> None:
        raise ValueError("extension codes name real objects of this process")

    @staticmethod
    def _checking_keys(opcode: bytes, where: slice) -> Callable[[Any], None]:
        def load(self: InertUnpickler) -> None:
            self._keys(self.stack[where])
            pickle._Unpickler.dispatch[opcode[0]](self)  # type: ignore[arg-type]

        return load

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.NEWOBJ[0]] = _load_newobj
    dispatch[pickle.NEWOBJ_EX[0]] = _load_newobj_ex
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
    dispatch[pickle.SETITEM[0]] = _checking_keys(pickle.SETITEM, slice(-2, -1))
    dispatch[pickle.SETITEMS[0]] = _checking_keys(pickle.SETITEMS, slice(0, None, 2))
    dispatch[pickle.DICT[0]] = _checking_keys(pickle.DICT, slice(0, None, 2))
    dispatch[pickle.ADDITEMS[0]] = _checking_keys(pickle.ADDITEMS, slice(None))
    dispatch[pickle.FROZENSET[0]] = _checking_keys(pickle.FROZENSET, slice(None))


def _dtype(code: Any, *_: Any) -> np.dtype | Record:
    if isinstance(code, str) and code[:1] in "biufcSUO" and code[1:].isdigit():
        return np.dtype("O" if code[0] == "O" else code, copy=True)
    return Record("numpy.dtype", (code,))


def _children(value: Any) -> Iterable[Any] | None:
    if isinstance(value, list | tuple | deque | set | frozenset):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, Record):
        return value.args, value.state, value.items, value.entries
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.flat
    return None
