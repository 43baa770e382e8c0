"""`barge send FILE` and `barge recv -o FILE`, through the command and real daemons."""

import datetime
import gzip
import os
import pty
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import barge
from barge.files import arguments, commands
from support.programs import cli, environment, report, rest_of, run

TRIPS = pa.table({"id": [1, 2, None], "city": ["Oslo", None, "東京"], "fare": [7.5, 1.0, 0.25]})
RICH = (
    TRIPS.append_column("stops", pa.array([[1], [], None], pa.list_(pa.field("element", "int8"))))
    .append_column("kind", pa.array(["a", "b", "a"]).dictionary_encode())
    .replace_schema_metadata({"source": "meter"})
)
CSV = "id,city,fare\n1,Oslo,7.5\n2,,1.0\n,東京,0.25\n"
JSONL = (
    '{"id":1,"city":"Oslo","fare":7.5}\n'
    '{"id":2,"city":null,"fare":1.0}\n'
    '{"id":null,"city":"東京","fare":0.25}\n'
)


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


@pytest.fixture
def cross(cluster, name, tmp_path):
    """cross(path) sends a file to the other daemon, and gives the file that comes out there."""

    def send_and_receive(path, suffix=None):
        a, b = cluster
        sent = report(a, "send", path, "--to", b.name, "--name", name)
        out = tmp_path / f"out{suffix or path.suffix}"
        received = report(b, "recv", name, "-o", out)
        assert (sent["rows"], str(out)) == (received["rows"], received["file"])
        assert report(b, "ls", name) == []
        return out

    return send_and_receive


def test_parquet(cross, tmp_path):
    pq.write_table(RICH, tmp_path / "in.parquet", row_group_size=2)
    table = pq.read_table(cross(tmp_path / "in.parquet"))
    assert table.schema.equals(RICH.schema)
    assert (table.to_pylist(), table.schema.metadata) == (RICH.to_pylist(), RICH.schema.metadata)


@pytest.mark.parametrize("start", [pa.ipc.new_file, pa.ipc.new_stream], ids=["file", "stream"])
def test_arrow_in_either_form(cross, tmp_path, start):
    with start(tmp_path / "in.arrow", RICH.schema) as writer:
        writer.write_table(RICH, 2)
    if start is pa.ipc.new_file:
        reader = pa.ipc.open_stream(cross(tmp_path / "in.arrow", ".arrows"))
    else:
        reader = pa.ipc.open_file(cross(tmp_path / "in.arrow"))
    assert reader.read_all().equals(RICH, check_metadata=True)


@pytest.mark.parametrize(
    ("given", "wanted"), [(".csv", ".jsonl"), (".jsonl", ".tsv"), (".barge", ".csv")]
)
def test_one_format_comes_out_as_another(cross, tmp_path, given, wanted):
    texts = {".csv": CSV, ".tsv": CSV.replace(",", "\t"), ".jsonl": JSONL}
    path = tmp_path / f"in{given}"
    if given == ".barge":
        barge.save(TRIPS, path)
    else:
        path.write_text(texts[given])
    assert cross(path, wanted).read_text() == texts[wanted]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=">f4").reshape(2, 3, 4).T,
        np.array([(1, "é", [0.5, 2])], [("id", "i2"), ("word", "U1"), ("at", "f8", 2)]),
    ],
    ids=["tensor", "records"],
)
def test_npy(cross, tmp_path, array):
    np.save(tmp_path / "in.npy", array)
    arrived = np.load(cross(tmp_path / "in.npy"))
    assert arrived.dtype == array.dtype.newbyteorder("=")
    assert np.array_equal(arrived, array)


def test_npy_times_in_a_multiple_of_a_unit(cross, tmp_path):
    array = np.array([("2025-06-01T08:00:00", 3), ("NaT", "NaT")], "M8[30s], >m8[2h]")
    np.save(tmp_path / "in.npy", array)
    arrived = np.load(cross(tmp_path / "in.npy"))
    assert arrived.dtype == np.dtype("M8[s], m8[s]")
    assert arrived.tolist() == array.tolist()


def test_a_file_gives_the_table_its_name_and_takes_options(cluster, tx, name, tmp_path):
    path = tmp_path / f"{name}.csv"
    path.write_bytes("city;fare\nKöln;1.250\n".encode("cp1252"))
    assert "--encoding cp1252" in cli(cluster[0], "send", path, status=1).stderr
    assert tx.list(name) == []
    result = cli(cluster[0], "send", "--encoding", "cp1252", path, "--decimal=comma")
    assert re.search(r'"city" +string\n +"fare" +int64', result.stderr)
    assert "\x1b" not in result.stderr
    assert pa.table(tx.recv(name)).to_pylist() == [{"city": "Köln", "fare": 1250}]


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_hidden_files_first_dot_starts_no_extension(cluster, tx, name, tmp_path, ending):
    path = tmp_path / f".{name}{ending}"
    path.write_bytes(gzip.compress(b"id\n7\n") if ending else b"id\n7\n")
    cli(cluster[0], "send", path, "--format", "csv")
    assert pa.table(tx.recv(f".{name}", 0)).to_pylist() == [{"id": 7}]


def test_every_option_of_a_format_reaches_the_reader(cluster, tx, name, tmp_path):
    path = tmp_path / f"{name}.dat.gz"
    rows = "Trips\nid:day:word:fare\nno.:date:text:EUR\n1:01/02/2024:' a:b ':1,5\n\n2:-\nend\n"
    path.write_bytes(gzip.compress(rows.encode()))
    options = "--format csv --delimiter : --quote single --skip 1 --header-rows 2 --footer 1 --pad"
    options += " --keep-blank-rows --null - --trim --text --type day=date --type fare=float32"
    cli(cluster[0], "send", path, *options.split(), "--dates", "mdy", "--decimal", "comma")
    assert pa.table(tx.recv(name)).to_pydict() == {
        "id": ["1", None, "2"],
        "day": [datetime.date(2024, 1, 2), None, None],
        "word": ["a:b", None, None],
        "fare": [1.5, None, None],
    }


@pytest.mark.parametrize("command", [["barge"], [sys.executable, "-m", "barge.files"]])
def test_a_dry_run_needs_no_daemon_and_escapes_what_the_file_holds(command, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a\\u001b[2J": "b\\u202e"}\n')
    result = run(*command, "send", "t.jsonl", "--dry-run", cwd=tmp_path, BARGE_SOCKET="absent")
    assert result.stdout == '1 rows, 1 columns\na\\u001b[2J: [["b\\u202e"]]\n'
    assert result.stderr == '  "a\\u001b[2J"  string\n'


def test_a_pipe_is_read_as_a_file(cluster, tx, name):
    command = ["barge", "send", "/dev/stdin", "--format", "csv", "--name", name]
    variables = environment(BARGE_SOCKET=cluster[0].socket)
    subprocess.run(command, input=CSV.encode(), env=variables, check=True)
    assert pa.table(tx.recv(name)).equals(TRIPS)


def test_a_replaced_file_keeps_its_mode_and_may_be_compressed(cluster, tx, name, tmp_path):
    path = tmp_path / "out.csv.gz"
    path.touch(0o600)
    tx.send(TRIPS, name).wait()
    cli(cluster[0], "recv", name, "-o", path)
    assert (path.stat().st_mode & 0o777, gzip.decompress(path.read_bytes())) == (
        0o600,
        CSV.encode(),
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_send_says_so(tmp_path, number):
    os.mkfifo(tmp_path / "t.csv")
    command = ["barge", "send", tmp_path / "t.csv", "--dry-run"]
    with subprocess.Popen(
        command,
        env=environment(),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        with open(tmp_path / "t.csv", "wb"):  # returns once the command has opened it
            process.send_signal(number)
        assert process.stderr.read() == b"barge: interrupted\n"
    assert process.returncode == 1


def test_an_interrupted_recv_stops_waiting_and_leaves_no_file(cluster, name, tmp_path):
    ours, theirs = pty.openpty()
    command = ["barge", "recv", name, "-o", tmp_path / "t.csv", "--timeout", "inf"]
    variables = environment(BARGE_SOCKET=cluster[0].socket, TERM="xterm")
    with subprocess.Popen(command, env=variables, stderr=theirs) as process:
        os.close(theirs)
        assert b"waiting" in os.read(ours, 4096)
        process.terminate()
        assert b"barge: interrupted" in rest_of(ours)
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])


def test_the_package_sends_and_receives_without_the_barge_program(cluster, name, tmp_path):
    (tmp_path / "t.csv").write_text(CSV)
    variables = {"cwd": tmp_path, "PATH": tmp_path, "BARGE_SOCKET": cluster[0].socket}
    command = [sys.executable, "-m", "barge.files"]
    assert run(*command, "send", "t.csv", "--name", name, **variables).stdout.startswith("sent ")
    run(*command, "recv", name, "-o", "t.parquet", **variables)
    assert pq.read_table(tmp_path / "t.parquet").equals(TRIPS)
    assert "--header-rows" in run(*command, "send", "--help", **variables).stdout


def test_the_commands_can_be_called_as_functions(cluster, tx, name, tmp_path):
    (tmp_path / "t.csv").write_text(CSV)
    socket = f"--socket={cluster[0].socket}"
    commands.send(arguments.parse(["send", f"{tmp_path}/t.csv", "--name", name, socket]))
    call = arguments.parse(["recv", name, "-o", f"{tmp_path}/u.csv", "--timeout=0", socket])
    commands.recv(call)
    assert (tmp_path / "u.csv").read_text() == CSV
    with pytest.raises(barge.Timeout):
        commands.recv(call)


def shown_on_a_terminal(node, *words):
    ours, theirs = pty.openpty()
    variables = environment(BARGE_SOCKET=node.socket, TERM="xterm")
    with subprocess.Popen(["barge", *words], stderr=theirs, env=variables) as command:
        os.close(theirs)
        shown = rest_of(ours)
    assert command.returncode == 0, shown
    assert shown.endswith(b"\r\x1b[K")
    return shown.decode()


@pytest.mark.parametrize("file", ["trips.parquet", "trips.barge"])
def test_a_terminal_shows_a_progress_bar(cluster, tx, name, tmp_path, file):
    full, sweeping = r"\[#{30}\] 100%", r"\[ *### *\] \d+ s"
    tx.send(TRIPS, name).wait()
    shown = shown_on_a_terminal(cluster[0], "recv", name, "-o", tmp_path / file)
    assert re.search(f"waiting {sweeping}.*writing {full}", shown, re.DOTALL)
    shown = shown_on_a_terminal(cluster[0], "send", tmp_path / file, "--name", name)
    assert re.search(f"reading {full}.*sending {sweeping}", shown, re.DOTALL)


def test_a_damaged_file_is_not_sent(cluster, tx, name, tmp_path):
    pq.write_table(TRIPS, tmp_path / "whole.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "whole.parquet").read_bytes()[:-9])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for file in ("cut.parquet", "objects.npy", "absent.arrow"):
        result = cli(cluster[0], "send", file, "--name", name, cwd=tmp_path, status=1)
        assert re.fullmatch(f"barge: {file}: .+\n", result.stderr)
    assert tx.list(name) == []


def test_wrong_calls(cluster):
    for words, cause in [
        (["send", "t.xyz"], "--format"),
        (["send", "t.parquet", "--skip", "1"], "--skip does not apply"),
        (["send", "t.csv", "--encoding", "klingon"], 'unknown encoding "klingon"'),
        (["recv", "t", "-o", "t.csv", "--nonsense"], "--nonsense"),
    ]:
        assert cause in cli(cluster[0], *words, status=2).stderr


def test_a_format_that_cannot_hold_the_table_loses_nothing(cluster, tx, name, tmp_path):
    tx.send(RICH, name).wait()
    (tmp_path / "out.csv").write_text("as it was")
    result = cli(cluster[0], "recv", name, "-o", tmp_path / "out.csv", status=1)
    assert re.search('column "stops".*stays with the daemon', result.stderr)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("out.csv", "as it was")
    ]
    assert pa.table(tx.recv(name, timeout=10)).equals(RICH)


def test_parquet_that_could_not_be_read_back_is_not_written(cluster, tx, name, tmp_path):
    tx.send({"hollow": pa.array([None, []], pa.list_(pa.int8(), 0))}, name).wait()
    result = cli(cluster[0], "recv", name, "-o", tmp_path / "out.parquet", status=1)
    assert 'column "hollow"' in result.stderr
    assert tx.recv(name, timeout=10).num_rows == 2


@pytest.mark.parametrize("suffix", [".barge", ".parquet", ".csv", ".npy"])
def test_a_full_disk_leaves_no_file_and_keeps_the_table(cluster, tx, name, tmp_path, suffix):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    values = np.random.default_rng(0).random(20_000)
    tx.send({"x": values}, name).wait()
    result = subprocess.run(
        ["barge", "recv", name, "-o", tmp_path / f"out{suffix}"],
        env=environment(BARGE_SOCKET=cluster[0].socket),
        preexec_fn=allow_only_small_files,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (1, []), result.stderr
    assert "stays with the daemon" in result.stderr
    assert np.array_equal(tx.recv(name, timeout=10)["x"], values)


def test_a_killed_recv_leaves_no_file_and_keeps_the_table(cluster, tx, name, tmp_path):
    """The command is held in the midst of its write, since nobody reads its standard error."""
    table = pa.table({f"{index:060}": [index] for index in range(100)})
    tx.send(table, name).wait()
    command = ["barge", "recv", name, "-o", tmp_path / "out.csv"]
    variables = environment(BARGE_SOCKET=cluster[0].socket)
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, pipesize=4096) as process:
        os.read(process.stderr.fileno(), 1)
        process.kill()
    assert list(tmp_path.iterdir()) == []
    assert pa.table(tx.recv(name, timeout=10)).equals(table)


@pytest.mark.parametrize("module", ["pyarrow", "duckdb"])
def test_a_missing_extra_gets_the_command_that_installs_it(cluster, tmp_path, module):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules[{module!r}] = None\n")
    search = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    variables = {"BARGE_PYTHON": sys.executable, "PYTHONPATH": search}
    result = cli(cluster[0], "send", "t.csv", status=1, **variables)
    assert f"{sys.executable} -m pip install 'barge-tables[files]'" in result.stderr
