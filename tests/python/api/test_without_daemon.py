"""pack, unpack, pickles, files and partitions."""

import copy
import gc
import os
import pickle
import weakref

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import address, assert_same, data_file, run_python
from support.programs import ROOT

TABLE = pa.table(
    {"id": np.arange(1000), "city": ["Oslo", None, "Rio", ""] * 250}, metadata={"k": "v"}
)


def test_the_package_needs_no_other():
    code = """
        import sys
        before = set(sys.modules)
        import barge
        assert list(barge.pack({"w": ["a", "b"]})["w"]) == ["a", "b"]
        print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert run_python(code).strip() == "{'barge'}"


def test_what_a_table_says_of_itself():
    table = barge.pack(TABLE)
    assert (table.num_rows, len(table), table.num_columns) == (1000, 1000, 2)
    assert (table.kind, table.version, table.device) == ("table", 0, "cpu")
    assert (table.column_names, table.metadata) == (["id", "city"], {b"k": b"v"})
    assert ("city" in table, "town" in table) == (True, False)
    assert (table[-1].name, table[-1].format, table[-1].null_count) == ("city", "u", 250)
    assert table.nbytes == len(table.data) == memoryview(table.data).nbytes
    assert "1000 rows" in repr(table) and "city" in repr(table["city"])
    for key in ("town", 2, -3):
        with pytest.raises(KeyError, match=str(key)):
            table[key]


def test_every_arrow_protocol():
    table = barge.pack(TABLE)
    assert pa.schema(table).equals(TABLE.schema, check_metadata=True)
    assert pa.record_batch(table).equals(TABLE.to_batches()[0])
    assert pa.chunked_array(table["city"]).equals(TABLE["city"])
    assert pa.array(table["id"]).buffers()[1].address == address(table["id"])
    with pytest.raises(NotImplementedError, match="novel"):
        table.__arrow_c_device_array__(novel=1)


@pytest.mark.parametrize("method", ["array", "stream", "device_array", "device_stream"])
def test_each_protocol_alone_carries_a_table(device, method):
    name = f"__arrow_c_{method}__"
    export = getattr(barge.pack(TABLE, device=device), name)
    again = barge.pack(type("Producer", (), {name: export})())
    assert again.device == (device if "device" in method else "cpu")
    assert_same(again, TABLE)


def test_unpack_shares_aligned_memory(device):
    packed = barge.pack(TABLE, device=device)
    table = barge.unpack(packed.manifest, packed.data)
    assert table.device == device
    assert_same(table, TABLE)
    if device == "cpu":
        for data in (packed.data, memoryview(packed.data), np.from_dlpack(packed.data)):
            assert address(barge.unpack(packed.manifest, data)["id"]) == address(packed["id"])


def test_unpack_copies_misaligned_memory():
    packed = barge.pack(TABLE)
    table = barge.unpack(bytearray(packed.manifest), memoryview(b"." + bytes(packed.data))[1:])
    assert address(table["id"]) % 256 == 0
    assert_same(table, TABLE)


def test_unpack_keeps_its_memory_alive_and_read_only():
    packed = barge.pack(TABLE)
    data = np.from_dlpack(packed.data)
    data.flags.writeable = False
    watcher = weakref.ref(data)
    ids = np.from_dlpack(barge.unpack(packed.manifest, data)["id"])
    del data
    gc.collect()
    assert watcher() is not None and not ids.flags.writeable
    del ids
    assert watcher() is None


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles(device, protocol):
    packed = barge.pack(TABLE, device=device)
    table, column, offsets = pickle.loads(
        pickle.dumps((packed, packed["city"], packed["city"].offsets), protocol)
    )
    assert table.device == column.device == offsets.device == device
    assert_same(table, TABLE)
    assert pa.chunked_array(column).equals(TABLE["city"])
    assert offsets.to_numpy()[-1] == 7 * 250


def test_a_pickle_keeps_its_buffer_out_of_band():
    packed = barge.pack(TABLE)
    buffers = []
    stream = pickle.dumps(packed, 5, buffer_callback=buffers.append)
    assert len(stream) < len(packed.manifest) + 200
    assert address(pickle.loads(stream, buffers=buffers)["id"]) == address(packed["id"])
    assert address(copy.deepcopy(packed)["id"]) != address(packed["id"])


def test_copies_are_independent(device):
    packed = barge.pack(TABLE, device=device)
    part = packed.copy(columns=["city"], rows=range(5, 2000))
    assert_same(part, TABLE.select(["city"]).slice(5))
    assert part.nbytes < packed.nbytes
    assert packed["id"].copy("cpu").to_numpy().tolist() == list(range(1000))


def test_a_released_table_says_so():
    with barge.pack(TABLE) as table:
        column = table["city"]
    with pytest.raises(barge.InvalidInput, match="released"):
        table["id"]
    assert column[0] == "Oslo"


def test_files(tmp_path, device):
    path = tmp_path / "trips.barge"
    barge.save({"old": np.zeros(3)}, path)
    old = barge.open(path)
    barge.save(barge.pack(TABLE, device=device), path, mode=0o600)
    assert (os.listdir(tmp_path), path.stat().st_mode & 0o777) == (["trips.barge"], 0o600)
    barge.verify(path)
    assert barge.open(path).read_only
    table = barge.open(str(path), device=device, validate="full")
    assert table.device == device
    assert_same(table, TABLE)
    assert old["old"].to_numpy().tolist() == [0, 0, 0]


def test_damaged_files(tmp_path):
    path = tmp_path / "trips.barge"
    barge.save(TABLE, path)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"OsloRio", b"OsloRia", 1))
    assert barge.open(path).num_rows == 1000  # opening reads no data
    for check in (barge.verify, lambda path: barge.open(path, verify=True)):
        with pytest.raises(barge.DataLost, match="checksum"):
            check(path)
    path.write_bytes(content[:-100])
    with pytest.raises(barge.DataLost):
        barge.open(path)
    path.write_bytes(b"PAR1" * 2000)
    with pytest.raises(barge.InvalidInput, match=r"trips\.barge"):
        barge.open(path)
    with pytest.raises(barge.Error, match="absent"):
        barge.open(tmp_path / "absent")


def test_known_hashes(device):
    table = barge.pack({"n": np.array([1]), "w": ["天地"], "z": np.zeros(1, "i4")}, device=device)
    hashes = barge.hash_rows(table, ["n"])
    assert (hashes.dtype, hashes.device, hashes.to_numpy()[0]) == ("int32", device, -1712319331)
    assert barge.hash_rows(table, "w").to_numpy()[0] == -1899966402
    assert barge.hash_rows(table, "z", hash="cudf").to_numpy()[0] == 593689054


def test_hashes_that_spark_wrote(device):
    table = pa.ipc.open_file(data_file("spark-hash/vectors.arrow")).read_all()
    packed = barge.pack(table, device=device)
    for name in table.column_names:
        if name.startswith("hash:"):
            hashes = barge.hash_rows(packed, name.removeprefix("hash:").split(","))
            assert hashes.to_numpy().tolist() == table[name].to_pylist(), name


def test_partitions_keep_their_rows_in_order(device):
    packed = barge.pack(TABLE, device=device)
    ids = barge.hash_rows(TABLE, ["city", "id"]).to_numpy() % 7
    by_keys = barge.partition(packed, ["city", "id"], 7)
    by_ids = barge.partition(packed, partitions=7, partition_ids=ids)
    for number, parts in enumerate(zip(by_keys, by_ids, strict=True)):
        for part in parts:
            assert part.device == device
            assert_same(part, TABLE.filter(ids == number))
    assert len(by_keys) == 7


def test_a_pickle_of_the_released_version_loads():
    table, column, tensor = pickle.loads((ROOT / "tests/fixtures/table-v1.pickle").read_bytes())
    assert pa.table(table).to_pydict() == {"city": ["Oslo", None], "fare": [7.5, 12.0]}
    assert (list(column), tensor.to_numpy().tolist()) == (["Oslo", None], [7.5, 12.0])
