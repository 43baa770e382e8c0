"""`__cuda_array_interface__` on Barge's tensors."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import run_python

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def read(tensor):
    """What a consumer finds by following the interface, and nothing else."""
    interface = tensor.__cuda_array_interface__
    assert (interface["version"], interface["stream"], interface["data"][1]) == (3, None, False)
    shape, dtype = interface["shape"], np.dtype(interface["typestr"])
    blank = barge.pack({"bytes": np.zeros(np.prod(shape, dtype=int) * dtype.itemsize, np.uint8)})
    raw = {"shape": (blank.nbytes,), "typestr": "|u1", "data": interface["data"]}
    table = barge.unpack(
        blank.manifest, SimpleNamespace(__cuda_array_interface__=raw), device=tensor.device
    )
    return np.ndarray(shape, dtype, bytes(table["bytes"]), strides=interface["strides"])


def test_every_numpy_type_is_described(gpu):
    arrays = {name: (np.arange(256) % 5).astype(name).reshape(4, 64) for name in TYPES}
    table = barge.pack(arrays, device=gpu)
    for name, array in arrays.items():
        assert table[name].__cuda_array_interface__["strides"] is None
        np.testing.assert_array_equal(read(table[name]), array, strict=True)


def test_a_permutation_becomes_strides_in_bytes(gpu):
    cube = np.arange(64, dtype=np.int32).reshape(2, 4, 8).transpose(0, 2, 1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(cube)
    np.testing.assert_array_equal(read(barge.pack({"x": column}, device=gpu)["x"]), cube)


def test_rank_0_and_no_elements(gpu):
    table = barge.pack({"one": np.float32(2), "none": np.zeros((0, 3))}, device=gpu)
    assert table["one"].__cuda_array_interface__["shape"] == ()
    empty = table["none"].__cuda_array_interface__
    assert (empty["shape"], empty["data"], empty["strides"]) == ((0, 3), (0, False), None)


def test_a_tensor_outlives_its_table(gpu):
    with barge.pack({"x": np.arange(32)}, device=gpu) as table:
        tensor = table["x"]
    barge.pack({"x": np.zeros(32, int)}, device=gpu)
    assert read(tensor).tolist() == list(range(32))


def assert_absent(tensor, cause):
    with pytest.raises(AttributeError, match=cause):
        _ = tensor.__cuda_array_interface__


@pytest.mark.parametrize("other", ["cpu", "test:0"])
def test_it_is_absent_off_a_gpu(other):
    table = barge.pack({"x": np.arange(3)}, device=other)
    for tensor in (table["x"], table.data):
        assert_absent(tensor, f"is on {other}")


def test_it_is_absent_where_only_dlpack_or_arrow_can_describe_a_column(gpu):
    columns = {"holes": [1, None], "text": ["a", "b"], "bits": [True, False]}
    table = barge.pack(pa.table(columns), device=gpu)
    assert_absent(table["holes"], "null")
    assert_absent(table["text"], "text")
    assert_absent(table["bits"], "a copy")
    assert_absent(table["holes"].validity, "a copy")
    assert table["text"].offsets.__cuda_array_interface__["shape"] == (3,)


def test_it_is_absent_for_a_type_that_numpy_lacks(gpu):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert_absent(barge.pack({"x": np.ones(2, bfloat16)}, device=gpu)["x"], "no name")


def test_it_is_absent_on_a_read_only_table(tx, name, gpu):
    tx.send({"x": np.arange(32)}, name, device=gpu).wait()
    assert_absent(tx.get(name)["x"], "read-only")
    assert read(tx.get(name, copy=True)["x"]).tolist() == list(range(32))


def test_unpack_still_learns_the_gpu_from_a_tensor(gpu):
    last = f"cuda:{barge.gpu_count() - 1}"
    packed = barge.pack({"x": np.arange(3)}, device=last)
    assert barge.unpack(packed.manifest, packed.data).device == last


def test_jax_gets_a_copy_and_not_a_bare_address(gpu, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    code = """
        import barge, jax.numpy as jnp, numpy as np
        for device in ("cpu", "cuda:0"):
            print(jnp.asarray(barge.pack({"x": np.arange(3)}, device=device)["x"]))
    """
    assert run_python(code).splitlines() == ["[0 1 2]"] * 2
