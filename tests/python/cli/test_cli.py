"""The barge command, against real daemons."""

import json
import os
import pty
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import barge
from support import eventually
from support.programs import cli, environment, report, run
from support.service import Site

TRIPS = pa.table({"id": [1, 2, None], "city": ["Oslo", None, "東京"], "stops": [[1], [], None]})
HOSTILE = '../a"b\\\x1b[31m\n\u202e'


@pytest.fixture(scope="module")
def pair():
    with Site(sees_gpus=True) as site:
        yield site.linked(2, spill_dir="none")


@pytest.fixture
def name(request):
    """Replaces the shared fixture, which would start the shared daemons."""
    return request.node.originalname


@pytest.fixture
def trips_file(tmp_path):
    barge.save(TRIPS, tmp_path / "trips.barge")
    return tmp_path / "trips.barge"


def put(node, name, table=TRIPS):
    with node.connect() as client:
        client.send(table, name).wait(10)


def test_a_file_crosses_to_a_peer_and_comes_out_equal(pair, trips_file, tmp_path):
    a, b = pair
    sent = report(a, "send", trips_file, "--to", b.name)
    assert (sent["name"], sent["version"], sent["rows"], sent["columns"]) == ("trips", 1, 3, 3)
    assert sent["path"] not in ("", "local")
    out = tmp_path / "out.barge"
    assert report(b, "recv", "trips", "-o", out)["file"] == str(out)
    assert pa.table(barge.open(out)).equals(TRIPS)
    assert report(b, "ls", "trips") == []


def test_send_keeps_the_newest_versions(pair, trips_file, name):
    for _ in range(3):
        cli(pair[0], "send", trips_file, f"--name={name}", "--keep", "2")
    assert [row["version"] for row in report(pair[0], "ls", name)] == [2, 3]


def test_a_damaged_file_is_not_sent(pair, tmp_path, name):
    path = tmp_path / "damaged.barge"
    barge.save(pa.table({"text": ["a marker in the data"]}), path)
    path.write_bytes(path.read_bytes().replace(b"a marker", b"A MARKER"))
    assert "checksum" in cli(pair[0], "send", path, "--name", name, status=1).stderr
    assert report(pair[0], "ls", name) == []


def test_recv_keeps_the_table_when_the_file_cannot_be_written(pair, tmp_path, name):
    put(pair[0], name)
    result = cli(pair[0], "recv", name, "-o", tmp_path / "absent/out.barge", status=1)
    assert "stays with the daemon" in result.stderr
    cli(pair[0], "recv", name, "-o", tmp_path / "out.barge")
    assert pa.table(barge.open(tmp_path / "out.barge")).equals(TRIPS)


def test_recv_of_nothing_times_out_and_writes_nothing(pair, tmp_path, name):
    assert name in cli(pair[0], "recv", name, "--timeout", "50ms", cwd=tmp_path, status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_names_are_data(pair, tmp_path):
    a = pair[0]
    put(a, HOSTILE)
    put(a, HOSTILE, TRIPS.rename_columns(["\x1b[2J", "b", "c"]))
    assert [row["name"] for row in report(a, "ls", HOSTILE)] == [HOSTILE] * 2
    for arguments in (["ls"], ["show", HOSTILE], ["top", "-n1"]):
        text = cli(a, *arguments).stdout
        assert "\\u001b[31m\\n\\u202e" in text
        assert not re.search("[\x1b\u202e]", text)
    for _ in range(2):
        cli(a, "recv", HOSTILE, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "_._a_b___31m____.2.barge",
        "_._a_b___31m____.barge",
    ]
    assert "\x1b" not in cli(a, "rm", HOSTILE, status=1).stderr


def test_show_and_rm_choose_versions(pair, name):
    a = pair[0]
    put(a, name)
    put(a, name, pa.table({"fare": [1.5]}))
    assert [column["name"] for column in report(a, "show", name)["schema"]] == ["fare"]
    assert re.search(r"^city +string +3 +1 ", cli(a, "show", name, "--version", "1").stdout, re.M)
    assert "no version 7" in cli(a, "show", name, "--version", "7", status=1).stderr
    cli(a, "rm", name, "--version", "0", status=2)
    assert report(a, "rm", name, "--version", "2") == {"removed": 1}
    assert report(a, "show", name)["rows"] == 3
    assert report(a, "rm", name) == {"removed": 1}
    assert "no table named" in cli(a, "show", name, status=1).stderr


def test_status_reports_the_daemon_and_its_peers(pair):
    a, b = pair
    status = json.loads(run("barge", "--socket", a.socket, "status", "--json").stdout)
    assert (status["name"], status["pid"], status["state"]) == (a.name, a.pid, "serving")
    assert [(peer["name"], peer["up"]) for peer in status["peer_list"]] == [(b.name, True)]
    text = cli(a, "status").stdout
    assert "of 64 MiB" in text
    assert re.search(f"^{b.name} +{b.address} +up", text, re.M)


def test_top_prints_a_line_of_json_a_round(pair):
    lines = cli(pair[0], "top", "--json", "--count", "3", "--interval", "10ms").stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == [pair[0].name] * 3


def test_top_quits_on_q_and_restores_the_terminal(pair):
    ours, theirs = pty.openpty()
    command = ["barge", "top", "--socket", pair[0].socket]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as top:
        screen = b""
        while b"NAME" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, b"q")
        while b"\x1b[?1049l" not in screen:
            screen += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert top.returncode == 0


def test_bench_delivers_and_leaves_one_small_table(pair):
    a, b = pair
    before = report(b, "status")["bytes_received_total"]
    result = report(a, "bench", b.name, "--size", "1M", "--count", "2", "--device", "cpu")
    assert (result["peer"], result["bytes"], result["rounds"]) == (b.name, 1 << 20, 2)
    assert 0 < result["pack_seconds"] < result["total_seconds"]
    assert report(b, "status")["bytes_received_total"] - before >= 2 << 20
    assert [row["rows"] for row in report(b, "ls", "barge-bench")] == [1]
    assert (
        "nobody" in cli(a, "bench", "nobody", "--size", "1K", "--timeout", "0.1", status=1).stderr
    )


def test_drain_refuses_tables_until_resumed(site, trips_file):
    a = site.one(spill_dir="none")
    assert report(a, "drain") == {"drained": True}
    assert "drain" in cli(a, "send", trips_file, status=1).stderr
    cli(a, "drain", "--resume")
    cli(a, "send", trips_file)


def test_doctor_finds_a_dead_peer_and_an_open_key(site):
    def failures(node):
        return {
            row["check"]: row for row in report(node, "doctor", status=1) if row["result"] == "fail"
        }

    a, b = site.linked(2, spill_dir="none")
    checks = {row["check"] for row in report(a, "doctor")}
    assert checks == {
        "driver",
        "gpu",
        "ucx",
        "gpudirect",
        "daemon",
        "space",
        "memlock",
        "key",
        "peer",
    }
    b.kill()
    site.key_file.chmod(0o644)
    eventually(lambda: report(a, "status")["peers_up"] == 0)
    found = failures(a)
    assert found.keys() == {"key", "peer"}
    assert b.name in found["peer"]["detail"]
    assert all(row["fix"] for row in found.values())
    assert b.socket in failures(b)["daemon"]["detail"]


def test_a_full_output_is_a_failure(pair):
    with open("/dev/full", "w") as full:
        command = ["barge", "status", "--socket", pair[0].socket]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment())
    assert result.returncode == 1
    assert b"cannot write" in result.stderr


def test_without_the_files_extra_the_message_has_the_install_command(pair, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = tmp_path / "bare/bin/python"
    result = cli(pair[0], "send", "trips.csv", BARGE_PYTHON=python, status=1)
    assert f"{python} -m pip install 'barge-tables[files]'" in result.stderr
    result = cli(pair[0], "recv", "x", "-o", "x.csv", BARGE_PYTHON=tmp_path / "absent", status=1)
    assert "absent was not found" in result.stderr
