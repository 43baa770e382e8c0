"""String columns as sequences and as tensors."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import address, run_python

WORDS = ["a", "", None, "天地", "nul\0inside", "a string too long to be inline"]
KINDS = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]


@pytest.mark.parametrize("source", [WORDS, *(pa.array(WORDS, kind) for kind in KINDS)])
def test_a_column_reads_like_a_list(source):
    column = barge.pack({"w": source})["w"]
    assert (len(column), list(column)) == (len(WORDS), WORDS)
    assert [column[row] for row in range(-6, 6)] == WORDS * 2
    assert column[np.int64(3)] == WORDS[3]
    for part in (slice(1, 4), slice(None, None, -2), slice(4, 99), slice(3, 1), slice(-9, -9, -1)):
        assert list(column[part]) == WORDS[part]
        assert column[part][1:] == WORDS[part][1:]
        assert pickle.loads(pickle.dumps(column[part])) == WORDS[part]
    for row in (6, -7):
        with pytest.raises(IndexError):
            column[row]


@pytest.mark.parametrize("length", [1, 1000])
@pytest.mark.parametrize("container", [list, tuple, type("Words", (list,), {})])
def test_short_and_long_strings_in_any_container(container, length):
    words = ["é" * length, None, np.str_("x")]
    assert list(barge.pack({"w": container(words)})["w"]) == words


def test_binary_comes_as_bytes():
    assert list(barge.pack({"b": pa.array([b"\xff", None])})["b"]) == [b"\xff", None]


def test_no_strings_and_only_nulls():
    assert list(barge.pack({"w": []})["w"]) == []
    assert list(barge.pack({"w": [None, None]})["w"]) == [None, None]


def test_other_columns_are_no_sequences():
    with pytest.raises(TypeError, match="holds no strings"):
        barge.pack({"x": np.arange(3)})["x"][0]


def test_device_strings_are_not_read_by_the_host():
    column = barge.pack({"w": WORDS}, device="test:0")["w"]
    with pytest.raises(barge.InvalidInput, match="host"):
        column[0]
    assert list(column.copy("cpu")) == np.asarray(column).tolist() == WORDS


def test_the_padded_form(device):
    column = barge.pack({"w": ["ab", None, "", "wxyz"]}, device=device)["w"]
    data, lengths = column.padded()
    assert data.device == device
    assert data.to_numpy().tobytes() == b"ab" + bytes(10) + b"wxyz"
    assert (data.shape, lengths.to_numpy().tolist()) == ((4, 4), [2, 0, 0, 4])
    assert column.padded(6)[0].shape == (4, 6)
    with pytest.raises(barge.InvalidInput, match='"w"'):
        column.padded(3)


def test_ragged_lists_become_nested_tensors(torch):
    rows = [[1.0, 2.0], [], [3.0, 4.0, 5.0]]
    table = barge.pack(pa.table({"x": rows, "w": ["ab", "", "c"], "gaps": [[1], None, []]}))
    nested = table["x"].to_nested()
    assert [row.tolist() for row in nested.unbind()] == rows
    assert nested.values().data_ptr() == address(table["x"].children[0])
    assert [bytes(row.tolist()) for row in table["w"].to_nested().unbind()] == [b"ab", b"", b"c"]
    with pytest.raises(barge.NotExportable, match="nulls"):
        table["gaps"].to_nested()


def test_forked_workers_share_strings_without_growing(tx, name):
    code = """
        import os, sys, barge

        def private_bytes():
            lines = open("/proc/self/smaps_rollup").read().splitlines()
            return 1024 * int(next(l for l in lines if l.startswith("Private_Dirty")).split()[1])

        def growth_of_worker(strings):
            sys.stdout.flush()
            if os.fork() == 0:
                before = private_bytes()
                total = sum(map(len, strings))
                print(total, private_bytes() - before, flush=True)
                os._exit(0)
            assert os.wait()[1] == 0

        paths = [f"/data/train/{i:012}.jpg" for i in range(500_000)]
        client = barge.connect(sys.argv[1])
        client.send({"path": paths}, sys.argv[2]).wait()
        shared = client.get(sys.argv[2])["path"]
        sum(map(len, shared))  # pages that one process alone has mapped count as its own
        growth_of_worker(paths)
        growth_of_worker(shared)
    """
    total, of_list, same_total, of_column = map(int, run_python(code, tx.socket, name).split())
    assert total == same_total == 500_000 * 28
    assert of_list > 30 << 20
    assert of_column < 1 << 20
