import argparse
import io
import pickle
import struct
import sys
from collections import OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest

from advisor_rl.errors import InputError
from advisor_rl.pickles import InertUnpickler, Record, load_inert

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
ARRAYS = [
    np.arange(600, dtype=np.float32).reshape(2, 300),
    np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    np.arange(4, dtype=">i4"),
    np.array([True, False]),
    np.array(["a", "bcd"]),
    np.array([{"a": 1}, None], dtype=object),
    np.asfortranarray(np.array([[1, "a", None], [2, "b", 3.0]], dtype=object)),
    np.zeros((0, 3)),
    np.array(2.5),
]


class Reduces:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_come_back_as_pickle_itself_gives_them(protocol):
    raw = pickle.dumps(ARRAYS, protocol)
    for ours, theirs in zip(load_inert(raw), pickle.loads(raw), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_scalars_and_containers_come_back(protocol):
    value = [np.float32(1.5), np.bool_(True), np.str_(""), np.dtype("f2"), b"", b"\xff", {1, 2}]
    value += [OrderedDict(b=1, a=2), deque([1], 5), defaultdict(list, a=[1]), frozenset([(1, 2)])]
    value += [bytearray(b"ab")]
    assert load_inert(pickle.dumps(value, protocol)) == value


def test_numpy_1_names_are_read():
    raw = pickle.dumps(np.arange(3), 2).replace(b"numpy._core", b"numpy.core")
    assert load_inert(raw).tolist() == [0, 1, 2]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_object_becomes_a_record_of_its_attributes(protocol):
    space = argparse.Namespace(rate=0.1, kind=Path)
    space.owner = space
    record = load_inert(pickle.dumps(space, protocol))
    assert record.name == "argparse.Namespace"
    assert record.attributes["rate"] == 0.1
    assert record.attributes["kind"].args is None
    assert record.attributes["owner"] is record


def test_a_named_function_is_neither_imported_nor_called(tmp_path, monkeypatch):
    (tmp_path / "named_by_pickle.py").write_text("def run(*args): pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_inert(b"cnamed_by_pickle\nrun\n(I7\ntR.").args == (7,)
    assert "named_by_pickle" not in sys.modules
    marker = tmp_path / "called"
    assert isinstance(load_inert(pickle.dumps(Reduces(open, (str(marker), "w")))), Record)
    assert not marker.exists()


def test_a_subclass_supplies_its_own_builders():
    class Summing(InertUnpickler):
        def find_class(self, module, name):
            return sum if name == "total" else super().find_class(module, name)

        def persistent_load(self, pid):
            return [int(pid), 1]

    assert Summing(io.BytesIO(b"cm\ntotal\n(P41\ntR.")).load() == 42


def array_with_state(*state):
    return pickle.dumps(Reduces(*np.empty(0).__reduce__()[:2], (1, *state)))


def doubled(levels):
    value = [0.0]
    for _ in range(levels):
        value = [value, value]
    return pickle.dumps(value)


REFUSED = {
    "objects from raw bytes": (array_with_state((1,), np.dtype("O"), False, b"A" * 8), "damaged"),
    "too few objects": (array_with_state((9,), np.dtype("O"), False, [1]), "damaged"),
    "huge shape": (array_with_state((2**40,), np.dtype("f8"), False, b""), "damaged"),
    "huge bytearray": (b"\x80\x05\x96" + struct.pack("<Q", 2**40) + b"a.", "damaged"),
    "bytearray by length": (pickle.dumps(Reduces(bytearray, (2**40,))), "damaged"),
    "cut off": (pickle.dumps(ARRAYS)[:200], "cut off"),
    "deep lists": (b"]" * 5000 + b"a" * 4999 + b".", "nested"),
    "deep key": (b"})" + b"\x85" * 5000 + b"Ns.", "nested"),
    "shared lists": (doubled(60), "far more than its own size"),
    "named fields": (pickle.dumps(np.zeros(2, "f4,O")), "named fields"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_unsound_pickles_are_refused(case):
    raw, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        load_inert(raw)
