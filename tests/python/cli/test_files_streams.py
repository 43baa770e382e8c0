"""The command sends folders, globs, large files and pipes, and receives streams."""

import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import barge
from support.programs import cli, environment, report, rest_of


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def piped(node, *words, given=b"", status=0):
    variables = environment(BARGE_SOCKET=node.socket)
    done = subprocess.run(["barge", *words], input=given, capture_output=True, env=variables)
    assert done.returncode == status, done.stderr
    return done


def test_a_folder_keeps_its_order_and_its_partitions(cluster, rx, name, tmp_path):
    for path, x in ("day=1/part-2", 1), ("day=1/part-10", 2), ("day=a%2Fb/part-1", 3):
        file = tmp_path / name / f"{path}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [x]}), file)
    (tmp_path / name / "_SUCCESS").touch()
    sent = report(cluster[0], "send", f"{tmp_path / name}/", "--to", rx.name)
    assert (sent["name"], sent["stream"], sent["rows"]) == (name, True, 3)
    assert piped(cluster[1], "recv", name, "-o", "-", "--format=csv").stdout == (
        b"x,day\n1,1\n2,1\n3,a/b\n"
    )
    assert rx.list(name) == []


@pytest.mark.parametrize("operands", [["*.barge"], ["1.barge", "2.barge"]])
def test_a_glob_and_several_files(cluster, name, tmp_path, operands):
    for number in 1, 2:
        barge.save({"x": np.array([number])}, tmp_path / f"{number}.barge")
    cli(cluster[0], "send", *operands, "--name", name, cwd=tmp_path)
    assert report(cluster[0], "recv", name, "-o", tmp_path / "out.barge")["rows"] == 2
    assert pa.table(barge.open(tmp_path / "out.barge"))["x"].to_pylist() == [1, 2]


def test_files_that_differ_fail_both_commands_and_leave_no_file(cluster, name, tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    (tmp_path / "b.jsonl").write_text('{"x": "one"}\n')
    cause = 'the stream\'s schema changed: column "x": it was int64'
    assert f"b.jsonl: {cause}" in cli(cluster[0], "send", tmp_path, "--name", name, status=1).stderr
    assert cause in cli(cluster[0], "recv", name, "-o", tmp_path / "out.parquet", status=1).stderr
    assert not (tmp_path / "out.parquet").exists()


def test_a_file_larger_than_the_daemons_shows_its_percentage(site, tmp_path):
    a, b = site.linked(2, host_memory="8M")
    table = pa.table({"x": np.arange(3 << 20)})
    pq.write_table(table, tmp_path / "big.parquet", row_group_size=len(table))
    ours, theirs = pty.openpty()
    command = ["barge", "send", tmp_path / "big.parquet", "--to", b.name]
    variables = environment(BARGE_SOCKET=a.socket, TERM="xterm")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(report, b, "recv", "big", "-o", tmp_path / "out.parquet")
        with subprocess.Popen(command, stderr=theirs, env=variables) as sender:
            os.close(theirs)
            assert f"sending [{'#' * 30}] 100%" in rest_of(ours).decode()
        assert (sender.returncode, received.result()["rows"]) == (0, len(table))
    assert pq.read_table(tmp_path / "out.parquet") == table


@pytest.mark.parametrize("format", ["arrows", "arrow", "parquet", "json", "npy"])
def test_a_stream_goes_out_of_one_pipe_and_into_another(cluster, tx, name, format):
    kind = pa.dictionary("int8", "string") if format.startswith("arrow") else pa.string()
    batches = [pa.table({"n": [n], "word": pa.array([w], kind)}) for n, w in enumerate("ab")]
    tx.send_stream(batches, name)
    flag = [] if format == "arrows" else [f"--format={format}"]
    out = piped(cluster[0], "recv", name, "-o", "-", *flag).stdout
    piped(cluster[0], "send", "-", "--name", name, *flag, given=out)
    assert pa.table(tx.recv(name)).to_pydict() == {"n": [0, 1], "word": ["a", "b"]}


def test_a_failed_stream_does_not_pass_for_whole_through_a_pipe(cluster, tx, name):
    with pytest.raises(barge.InvalidInput):
        tx.send_stream([{"x": np.arange(3)}, {"y": np.arange(3)}], name)
    out = piped(cluster[0], "recv", name, "-o", "-", status=1).stdout
    refused = piped(cluster[0], "send", "-", "--name", name, given=out, status=1)
    assert b"no end marker" in refused.stderr and tx.list(name) == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["send", "-"], 2, "standard input needs a --name"),
        (["send", "*.csv"], 2, "*.csv matches no file"),
        (["send", "."], 2, "the folder . has no file"),
        (["send", "a.barge", "--stream", "--durable"], 1, "a stream takes no --keep"),
        (["recv", "t", "-o", "-", "--json"], 2, "cannot share standard output"),
    ],
)
def test_wrong_calls(cluster, tmp_path, words, status, cause):
    assert cause in cli(cluster[0], *words, cwd=tmp_path, status=status).stderr
