"""What the Python tests share."""

import ctypes
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import barge

SETTINGS = {"host_memory": "1G", "gpu_memory": "512M", "test_device": "yes", "spill_dir": "none"}

HAS_GPU = any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"]))

_DEFAULT_DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
_DATA = Path(os.environ.get("BARGE_TEST_DATA") or _DEFAULT_DATA)
_NO_DATA = "the public test files are absent; see BARGE_TEST_DATA"


def data_file(relative):
    """One public test file. The test is skipped without it."""
    if not (_DATA / relative).exists():
        pytest.skip(_NO_DATA)
    return _DATA / relative


def data_files(pattern):
    """Public test files as parameters, or one that is skipped."""
    found = [pytest.param(path, id=path.stem) for path in sorted(_DATA.glob(pattern))]
    return found or [pytest.param(None, marks=pytest.mark.skip(reason=_NO_DATA))]


class ArrowArray(ctypes.Structure):
    pass


ArrowArray._fields_ = [
    ("length", ctypes.c_int64),
    ("null_count", ctypes.c_int64),
    ("offset", ctypes.c_int64),
    ("n_buffers", ctypes.c_int64),
    ("n_children", ctypes.c_int64),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(ArrowArray))),
    ("dictionary", ctypes.POINTER(ArrowArray)),
]

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


def capsule_struct(capsule, struct):
    """A view of what a capsule holds, which lasts as long as the capsule."""
    return struct.from_address(_pointer(capsule, capsule_name(capsule)))


class Edited:
    """Exports `source` as a device array, after `edit` has changed its ArrowArray."""

    def __init__(self, source, edit=lambda array: None):
        self.source, self.edit = source, edit

    def __arrow_c_device_array__(self, requested_schema=None, **options):
        schema, array = self.source.__arrow_c_device_array__()
        self.edit(capsule_struct(array, ArrowArray))
        return schema, array


def on_device(table, device, start=0, length=None):
    """A producer's Arrow table in `device` memory, with its columns sliced by their offsets."""
    if length is None:
        length = table.num_rows - start
    if device == "cpu":
        return table.slice(start, length)

    def cut(root):
        root.length = length
        for index in range(root.n_children):
            column = root.children[index].contents
            column.offset += start
            column.length = length
            column.null_count = -1 if column.null_count else 0

    return Edited(barge.pack(table, device=device), cut)


def through_c(table):
    """The table after a trip through Arrow's C interface, on which pyarrow renames map fields."""
    return pa.RecordBatchReader.from_stream(table).read_all()


def assert_same(actual, expected):
    """Equal in schema, metadata and values. Dictionaries may be encoded differently."""
    actual, expected = through_c(actual), through_c(expected)
    actual.validate(full=True)
    assert actual.schema.equals(expected.schema, check_metadata=True), (
        f"{actual.schema}\n-- is not --\n{expected.schema}"
    )
    assert actual.num_rows == expected.num_rows
    if not actual.equals(expected):
        for field, got, wanted in zip(actual.schema, actual.columns, expected.columns, strict=True):
            # Through repr, NaN equals NaN.
            assert got.equals(wanted) or repr(got.to_pylist()) == repr(wanted.to_pylist()), field


def address(tensor):
    return np.from_dlpack(tensor).ctypes.data


def eventually(condition, timeout=20):
    """Waits for something that another process does in its own time."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def libraries_first(folder):
    """A value for LD_LIBRARY_PATH."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def start_python(code, *arguments):
    """Runs `code` in a new interpreter, with pipes for its input and output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    search = os.pathsep.join(str(Path(file).parents[1]) for file in (barge.__file__, __file__))
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": search},
    )


def run_python(code, *arguments):
    """What `code` prints in a new interpreter, which must end well."""
    with start_python(code, *arguments) as process:
        try:
            output, _ = process.communicate(timeout=50)
        finally:
            process.kill()
    assert process.returncode == 0, output
    return output
