"""Files that other systems wrote cross two daemons unchanged."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import address, assert_same, data_file, data_files, on_device, run_python


def check_whole_and_sliced(table, ship, device):
    assert_same(ship(table, device=device, validate="full"), table)
    for start in (0, 1, 3, 8, 13, table.num_rows):
        if start <= table.num_rows:
            length = max(table.num_rows - start - 2, 0)
            arrived = ship(on_device(table, device, start, length))
            assert arrived.device == device
            assert_same(arrived, table.slice(start, length))


@pytest.mark.parametrize("path", data_files("arrow-gold/*.arrow_file"))
def test_arrow_integration_files(path, ship, device):
    check_whole_and_sliced(pa.ipc.open_file(path).read_all(), ship, device)


@pytest.mark.parametrize("path", data_files("parquet/*.parquet"))
def test_parquet_files(path, ship, device):
    check_whole_and_sliced(pq.ParquetFile(path).read(), ship, device)


def test_a_table_outlives_its_producer(tx, rx, name):
    path = data_file("parquet/alltypes_tiny_pages.parquet")
    producer = """
        import sys, barge, pyarrow.parquet as pq
        path, socket, name, peer = sys.argv[1:]
        table = pq.ParquetFile(path).read()
        client = barge.connect(socket)
        client.send(table, name, to=peer)
        client.send(table.slice(1237, 4001), name, to=peer)
    """
    run_python(producer, path, tx.socket, name, rx.name)
    table = pq.ParquetFile(path).read()
    assert_same(rx.get(name, version=2), table.slice(1237, 4001))
    first, second = rx.get(name, version=1), rx.get(name, version=1)
    assert_same(first, table)
    assert address(first["id"]) == address(second["id"])
