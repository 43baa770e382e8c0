"""Tensors in, and DLPack out."""

import ctypes
import gc
import sys
import types
import weakref

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import address, capsule_name, capsule_struct, eventually, run_python

READ_ONLY, IS_COPIED = 1, 2
CUBE = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
SHAPES = {
    "scalar": np.array(2.5),
    "empty": np.zeros(0, np.int16),
    "empty_inside": np.zeros((3, 0, 2), np.float32),
    "one_column": np.ones((3, 1)),
    "cube": CUBE,
    "transposed": CUBE.transpose(2, 0, 1),
    "strided": CUBE[::2, 1:, ::3],
    "reversed": CUBE[::-1, :, ::-2],
    "broadcast": np.broadcast_to(np.arange(4), (3, 4)),
    "bool": CUBE % 3 == 0,
    "flat_bool": np.array([True, False, True]),
    "half": CUBE.astype(np.float16),
    "complex64": (CUBE * (1 + 2j)).astype(np.complex64).T,
    "complex128": np.array([1j, 2]),
    "uint64": np.array([2**64 - 1], np.uint64),
}


class VersionedHeader(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
    )


def flags(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    return capsule_struct(capsule, VersionedHeader).flags


def assert_tensor(tensor, expected):
    np.testing.assert_array_equal(tensor.to_numpy(), expected, strict=True)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype.name)
    assert (tensor.nbytes, bytes(tensor)) == (expected.nbytes, expected.tobytes())


def test_a_set_of_any_shapes(ship, device):
    arrived = ship(SHAPES, device=device, metadata={"step": "7"})
    assert (arrived.kind, arrived.device) == ("tensor_set", device)
    assert (arrived.column_names, arrived.metadata[b"step"]) == (list(SHAPES), b"7")
    again = ship({name: arrived[name] for name in SHAPES})
    for name, expected in SHAPES.items():
        assert_tensor(arrived[name], expected)
        assert_tensor(arrived.tensors()[name], expected)
        assert_tensor(again[name], expected)
        assert_tensor(arrived[name].copy(), expected)


@pytest.mark.parametrize("name", SHAPES)
def test_one_tensor_alone(name):
    assert_tensor(barge.pack({"x": SHAPES[name]})["x"], SHAPES[name])


def test_tensors_of_one_length_are_a_table(ship, device):
    arrived = ship({"image": CUBE, "label": np.arange(3), "path": ["a", "b", "c"]}, device=device)
    assert (arrived.kind, arrived.num_rows) == ("table", 3)
    image = pa.table(arrived)["image"].chunk(0)
    assert image.type.extension_name == "arrow.fixed_shape_tensor"
    np.testing.assert_array_equal(image.to_numpy_ndarray(), CUBE)
    assert_tensor(arrived.copy(rows=slice(1, None))["image"], CUBE[1:])


def test_an_arrow_tensor_column_is_one_tensor():
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE)})
    assert_tensor(barge.pack(table.slice(1))["x"], CUBE[1:])


def test_a_permuted_arrow_tensor_keeps_its_axes():
    permuted = CUBE.transpose(0, 2, 1)
    column = barge.pack({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(permuted)})["x"]
    assert_tensor(column, permuted)


def test_numpy_arrays_that_dlpack_cannot_describe():
    records = np.array([(1, 2.5), (3, 4.5)], "i1,f8")
    table = barge.pack(
        {
            "big_endian": np.array([1, 2], ">i4"),
            "odd_stride": records["f1"],
            "masked": np.ma.array([1, 2], mask=[True, False]),
            "text": np.array(["a", "bé"]),
            "bytes": np.array([b"a\0b", b""]),
            "objects": np.array(["a", None]),
            "day": np.array(["2024-01-01", "NaT"], "datetime64[D]"),
        }
    )
    assert {name: [*map(str, v)] for name, v in pa.table(table).to_pydict().items()} == {
        "big_endian": ["1", "2"],
        "odd_stride": ["2.5", "4.5"],
        "masked": ["None", "2"],
        "text": ["a", "bé"],
        "bytes": [r"b'a\x00b'", "b''"],
        "objects": ["a", "None"],
        "day": ["2024-01-01", "None"],
    }
    assert barge.pack({"x": np.float32(2)})["x"].shape == ()


def test_torch_types(ship, torch):
    base = torch.arange(12.0).reshape(3, 4)
    kinds = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.bool, torch.complex64)
    sent = {str(kind): base.to(kind).T for kind in kinds}
    sent["gradient"] = base.clone().requires_grad_()
    sent["conjugate"] = (base * 1j).conj()
    sent["negated"] = sent["conjugate"].imag
    for name, tensor in ship(sent).to_torch().items():
        assert tensor.dtype == sent[name].dtype
        assert torch.equal(tensor.to(torch.complex64), sent[name].to(torch.complex64))


def test_torch_does_not_take_a_column_for_raw_bytes(torch):
    column = barge.pack({"x": np.arange(3)})["x"]
    assert torch.asarray(column).tolist() == torch.as_tensor(column).tolist() == [0, 1, 2]


def test_jax_shares_a_table():
    code = """
        import barge, jax.numpy as jnp, numpy as np
        table = barge.pack({"x": jnp.arange(64, dtype=jnp.bfloat16), "y": np.arange(3, dtype="i4")})
        x, y = jnp.from_dlpack(table["x"]), jnp.from_dlpack(table["y"])
        is_shared = y.unsafe_buffer_pointer() == np.from_dlpack(table["y"]).ctypes.data
        print(x.dtype, int(x[63]), is_shared)
    """
    assert run_python(code).split() == ["bfloat16", "63", "True"]


def test_the_capsule_follows_max_version(device):
    column = barge.pack({"x": np.arange(3)}, device=device)["x"]
    assert capsule_name(column.__dlpack__()) == b"dltensor"
    assert capsule_name(column.__dlpack__(max_version=(0, 8))) == b"dltensor"
    for version in ((1, 0), (1, 3), (2, 0)):
        capsule = column.__dlpack__(max_version=version)
        assert capsule_name(capsule) == b"dltensor_versioned"
        assert capsule_struct(capsule, VersionedHeader).major == 1


def test_a_legacy_producer():
    class Legacy:
        def __dlpack__(self, stream=None):
            return CUBE.__dlpack__()

        def __dlpack_device__(self):
            return (1, 0)

    assert_tensor(barge.pack({"x": Legacy()})["x"], CUBE)


def test_streams(device):
    column = barge.pack({"x": np.arange(3)}, device=device)["x"]
    allowed = (None, -1) if device == "cpu" else (None, -1, 1, 2, 0x7000)
    for stream in (None, -1, 0, 1, 2, 0x7000, -2):
        if stream in allowed:
            assert capsule_name(column.__dlpack__(stream=stream)) == b"dltensor"
        else:
            with pytest.raises(ValueError, match="stream"):
                column.__dlpack__(stream=stream)


class GpuProducer:
    """Exports CUBE from a GPU, and keeps each stream that it is asked for."""

    def __init__(self, gpu):
        self.column = barge.pack({"x": CUBE}, device=gpu)["x"]
        self.streams = []

    def __dlpack_device__(self):
        return self.column.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.column.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize(("given", "asked"), [(None, 1), (-1, -1), (0, -1), (1, -1), (2, -1)])
def test_a_gpu_producer_is_asked_to_order_its_work(gpu, given, asked):
    producer = GpuProducer(gpu)
    assert_tensor(barge.pack({"x": producer}, stream=given)["x"], CUBE)
    assert producer.streams == [asked]


@pytest.mark.parametrize("given", [None, -1, 0, 2])
def test_jax_is_never_asked_for_no_stream(gpu, given, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=GpuProducer))
    producer = GpuProducer(gpu)
    assert_tensor(barge.pack({"x": producer}, stream=given)["x"], CUBE)
    assert producer.streams == [1]


def test_unpack_takes_the_cuda_array_interface(gpu):
    packed = barge.pack({"x": CUBE}, device=gpu)
    capsule = packed.data.__dlpack__(max_version=(1, 0))
    pointer = capsule_struct(capsule, VersionedHeader).data

    class DeviceBuffer:
        def __init__(self):
            self.__cuda_array_interface__ = {
                "shape": (packed.nbytes,),
                "typestr": "|u1",
                "data": (pointer, True),
                "version": 3,
            }

    buffer = DeviceBuffer()
    watcher = weakref.ref(buffer)
    table = barge.unpack(packed.manifest, buffer, device=gpu)
    del buffer
    assert (table.device, table.read_only, watcher() is None) == (gpu, True, False)
    assert_tensor(table["x"], CUBE)
    table.release()
    eventually(lambda: watcher() is None)


def test_copy_and_dl_device(device):
    table = barge.pack(pa.table({"x": [1, 2], "bits": [True, False]}), device=device)
    assert flags(table["x"]) == flags(table["x"], copy=False) == 0
    assert flags(table["x"], copy=True) == flags(table["bits"]) == IS_COPIED
    with pytest.raises(BufferError, match="copy=False"):
        table["bits"].__dlpack__(copy=False)
    with pytest.raises(BufferError):
        table["x"].__dlpack__(dl_device=(8, 0))
    np.from_dlpack(table["x"], device="cpu", copy=True)[0] = 9
    assert np.from_dlpack(table["x"], device="cpu").tolist() == [1, 2]
    if device != "cpu":
        with pytest.raises(BufferError, match="another device"):
            np.from_dlpack(table["x"], device="cpu", copy=False)
        with pytest.raises(BufferError, match="host memory"):
            memoryview(table.data)


def test_a_shared_table_is_flagged_read_only(tx, name):
    tx.send({"x": CUBE}, name).wait()
    column = tx.get(name)["x"]
    assert flags(column) == READ_ONLY
    assert not np.from_dlpack(column).flags.writeable
    assert memoryview(tx.get(name).data).readonly
    assert np.from_dlpack(column, copy=True).flags.writeable


def test_only_plain_columns_are_tensors():
    table = barge.pack(pa.table({"gaps": [1, None], "text": ["a", "b"], "list": [[1], []]}))
    for name in table.column_names:
        with pytest.raises(BufferError, match=name) as caught:
            np.from_dlpack(table[name])
        assert isinstance(caught.value, barge.InvalidInput)


def test_every_buffer_by_name(device):
    table = pa.table(
        {
            "id": [1, 2, 3],
            "flag": [True, None, False],
            "city": ["Oslo", None, "Rio"],
            "tags": [[1, 2], [], [3]],
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
        }
    )
    packed = barge.pack(table, device=device)
    found = {name: tensor.to_numpy().tolist() for name, tensor in packed.tensors().items()}
    assert found == {
        "id": [1, 2, 3],
        "flag.data": [True, False, False],
        "flag.validity": [1, 0, 1],
        "city.data": list(b"OsloRio"),
        "city.offsets": [0, 4, 4, 7],
        "city.validity": [1, 0, 1],
        "tags.offsets": [0, 2, 2, 3],
        "tags.item": [1, 2, 3],
        "kind.data": [0, 1, 0],
        "kind.dictionary.data": list(b"xy"),
        "kind.dictionary.offsets": [0, 1, 2],
    }
    assert packed["id"].validity.to_numpy().tolist() == [1, 1, 1]
    assert packed["id"].offsets is None
    assert packed["tags"].children[0].to_numpy().tolist() == [1, 2, 3]


def test_names_that_repeat_lose_no_tensor():
    table = barge.pack(pa.table([[1], [2], [3]], names=["a", "a", "b"]))
    assert [tensor.to_numpy()[0] for tensor in table.tensors().values()] == [1, 2, 3]
    assert table[1].to_numpy()[0] == 2
    with pytest.raises(barge.NoSuchColumn, match='"a"'):
        table["a"]


def test_exports_are_aligned_and_outlive_their_table():
    table = barge.pack({"a": np.arange(3, dtype=np.int8), "b": np.arange(3.0)})
    assert address(table["b"]) % 256 == 0
    views = np.from_dlpack(table["b"]), pa.array(table["b"])
    del table
    gc.collect()
    barge.pack({"a": np.ones(3, np.int8), "b": np.ones(3)})
    assert [view.tolist() for view in views] == [[0, 1, 2]] * 2


def test_the_source_is_let_go(tx, name):
    source = np.arange(1000)
    watcher = weakref.ref(source)
    kept = barge.pack({"x": source}), tx.send({"x": source}, name)
    with pytest.raises(barge.InvalidInput):
        barge.pack({"x": source, "y": object()})
    del source
    gc.collect()
    assert watcher() is None
    kept[1].wait()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_numpy_arrays_of_ml_dtypes(dtype, torch):
    array = np.arange(6.0).reshape(2, 3).astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    table = barge.pack({"transposed": array.T, "scalar": array[1, 1]})
    assert table["transposed"].dtype == table["scalar"].dtype == dtype
    assert torch.from_dlpack(table["transposed"]).float().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert torch.from_dlpack(table["scalar"]).item() == 4
