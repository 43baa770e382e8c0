"""The command sends folders, globs, large files and pipes, and receives streams."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import barge
from support.network import Switch
from support.programs import cli, environment, report, rest_of
from support.service import link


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


@contextlib.contextmanager
def on_a_terminal(node, *words):
    """Runs the command, and gives a function that waits for all that it shows."""
    ours, theirs = pty.openpty()
    variables = environment(BARGE_SOCKET=node.socket, TERM="xterm")
    with subprocess.Popen(["barge", *words], stderr=theirs, env=variables) as command:
        os.close(theirs)
        yield lambda: rest_of(ours).decode()
    assert command.returncode == 0


@pytest.mark.parametrize("num_peers", [1, 2], ids=["one peer", "by relay"])
def test_both_ends_of_a_slow_link_show_a_percentage(site, tmp_path, num_peers):
    if not all(map(shutil.which, ["ip", "tc", "nsenter", "unshare"])):
        pytest.skip("ip, tc, nsenter or unshare is missing")
    barge.save({"x": np.arange(3 << 20)}, tmp_path / "t.barge")
    with contextlib.ExitStack() as stack:
        switch = Switch(stack, 1 + num_peers)
        sender, *peers = link(
            *(
                site.one(
                    prefix=node.prefix,
                    listen=f"{host}:7477",
                    ucx_transports="tcp",
                    compression="off",
                )
                for node, host in zip(switch.nodes, switch.hosts, strict=True)
            )
        )
        switch.limit(0, 200)
        to = [f"--to={peer.name}" for peer in peers]
        with (
            on_a_terminal(peers[-1], "recv", "t", "-o", tmp_path / "out.barge") as received,
            on_a_terminal(sender, "send", tmp_path / "t.barge", *to) as sent,
            ThreadPoolExecutor() as pool,
        ):
            shown = {"sending": pool.submit(sent), "receiving": pool.submit(received)}
        for stage, screen in shown.items():
            shares = [*map(int, re.findall(rf"{stage} \[[# ]+\] +(\d+)%", screen.result()))]
            assert shares == sorted(shares) and any(0 < share < 100 for share in shares), stage


@pytest.mark.parametrize("file", ["t.arrow", "t.arrows", "t.npy", "t.csv.gz", "t.jsonl"])
def test_each_format_is_written_and_read_under_a_percentage(cluster, tx, name, tmp_path, file):
    tx.send({"x": np.arange(1000)}, name).wait()
    with on_a_terminal(cluster[0], "recv", name, "-o", tmp_path / file) as shown:
        assert f"writing [{'#' * 30}] 100%" in shown()
    if file != "t.npy":  # which is mapped, and not read
        with on_a_terminal(cluster[0], "send", tmp_path / file, "--name", name) as shown:
            assert re.search(r"reading \[[# ]+\] ( 99|100)%", shown())


# With blocks of 1 MiB, it prints by how many KiB the command has grown the process at its peak.
SEND_AND_MEASURE = """
import re, sys, pyarrow as pa
from barge.files import arguments, blocks, commands, text
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
text.BLOCK = blocks._IN_MEMORY = 1 << 20
pa.set_cpu_count(2)
before = peak()
commands.send(arguments.parse(sys.argv[1:]))
print(peak() - before)
"""


@pytest.mark.parametrize(
    ("format", "start", "row", "end"),
    [
        ("csv", "n,text\n", '1,"%s"\n', "0.5,last\n"),
        ("jsonl", "", '{"n": 1, "text": "%s"}\n', '{"n": 0.5}\n'),
        ("json", "[", '{"n": 1, "text": "%s"},', '{"n": 0.5}]'),
    ],
    ids=["csv", "jsonl", "json"],
)
def test_text_from_a_pipe_streams_in_bounded_memory(cluster, tx, name, format, start, row, end):
    size, count = 128 << 20, 16 << 10
    given = start + row % ("x" * (size // count)) * count + end
    words = ["send", "-", "--stream", f"--format={format}", "--name", name]
    variables = environment(BARGE_SOCKET=cluster[0].socket, ARROW_DEFAULT_MEMORY_POOL="system")
    with ThreadPoolExecutor() as pool:
        parts = pool.submit(lambda: [pa.array(t["n"]).to_pylist() for t in tx.recv_stream(name)])
        command = [sys.executable, "-c", SEND_AND_MEASURE, *words]
        done = subprocess.run(command, input=given.encode(), capture_output=True, env=variables)
        assert done.returncode == 0, done.stderr
    assert repr([n for part in parts.result() for n in part]) == repr([1.0] * count + [0.5])
    assert int(done.stdout.split()[-1]) << 10 < size * 3 // 4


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
