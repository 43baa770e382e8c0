"""What barge and barged do with no daemon running."""

import json
import re
import stat

import pytest

import barge
from support.programs import ROOT, run

COMMANDS = [
    "send",
    "recv",
    "ls",
    "show",
    "rm",
    "status",
    "top",
    "bench",
    "doctor",
    "drain",
    "keygen",
]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "a command is missing"),
        (["stauts"], "did you mean status?"),
        (["ls", "--jsno"], "did you mean --json?"),
        (["ls", "--json=1"], "takes no value"),
        (["ls", "a", "b"], 'unexpected argument "b"'),
        (["ls", "--socket"], "needs a value"),
        (["rm"], "rm needs a NAME"),
        (["send"], "send needs a FILE"),
        (["send", "a.barge", "--delimiter", ";"], "unknown option"),
        (["send", "a.barge.gz"], "cannot be compressed"),
        (["send", "a.npy.gz"], "only CSV, TSV and JSON files may be compressed as .gz"),
        (["send", "a.csv", "--format", "xls"], "not one of parquet"),
        (["send", "a.csv", "--delimiter", ";;"], "one ASCII character"),
        (["send", "a.csv", "--dates", "dm"], "expected dmy|mdy|ymd"),
        (["send", "a.csv", "--type", "zip"], "expected COLUMN=TYPE"),
        (["send", "a.csv", "--skip", "-1"], "--skip: "),
        (["send", "a.csv", "--skip", str(2**63)], "too large"),
        (["send", "a.csv", "--encodnig", "x"], "did you mean --encoding?"),
        (["send", "a.json", "--pad"], "--pad does not apply to json files"),
        (["recv", "a", "--timeout", "-1"], "not a time"),
        (["recv", "a", "--timeout", "nan"], "not a time"),
        (["bench", "b", "--size", "1X"], "not a size"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(arguments, words, tmp_path):
    result = run("barge", *arguments, status=2, BARGE_SOCKET=tmp_path / "absent")
    assert words in result.stderr
    assert result.stdout == ""


def test_no_daemon_exits_1_and_names_the_socket(tmp_path):
    message = run("barge", "ls", "--socket", tmp_path / "absent", status=1).stderr
    assert str(tmp_path / "absent") in message
    assert "barged" in message


def test_help_and_the_manual_cover_every_command_and_option():
    manual, page = run("barge", "--help=man").stdout, (ROOT / "docs/cli.md").read_text()
    page += (ROOT / "docs/files.md").read_text()
    assert re.findall(r"^  (\w+)", run("barge", "--help").stdout, re.M) == COMMANDS
    for command in COMMANDS:
        assert f"barge {command} " in manual
        assert f"| `{command}" in page
        options = re.findall(r"^  (--[\w-]+)", run("barge", command, "--help").stdout, re.M)
        assert [option for option in options if option not in page] == []


def test_doctors_json_is_whole_however_much_ucx_logs(tmp_path):
    arguments = ["doctor", "--json", "--socket", tmp_path / "absent"]
    result = run("barge", *arguments, status=1, UCX_LOG_LEVEL="debug")
    (ucx,) = (row for row in json.loads(result.stdout) if row["check"] == "ucx")
    assert ucx["result"] == "ok"
    assert "tcp" in ucx["detail"]


def test_versions_agree():
    assert run("barge", "--version").stdout == f"barge {barge.__version__}\n"
    assert run("barged", "--version").stdout == f"barged {barge.__version__}\n"
    assert f'\nversion = "{barge.__version__}"\n' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("barge st", "status"),
        ("barge send --ke", "--keep --keep-blank-rows"),
        ("barged --host", "--host_memory"),
    ],
)
def test_completion(typed, offered):
    words = typed.split()
    script = (
        f"source <(barge --help=bash); COMP_WORDS=({typed}); COMP_CWORD={len(words) - 1}; "
        f'_{words[0]} {words[0]} {words[-1]}; echo "${{COMPREPLY[*]}}"'
    )
    assert run("bash", "-c", script).stdout == offered + "\n"


def test_keygen_makes_a_private_file_and_replaces_it_only_by_force(tmp_path):
    path = tmp_path / "new/key"
    run("barge", "keygen", path)
    first = path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "--force" in run("barge", "keygen", path, status=1).stderr
    assert path.read_text() == first
    run("barge", "keygen", "--force", "-o", path)
    assert path.read_text() != first
    assert re.fullmatch("[0-9a-f]{64}\n", run("barge", "keygen").stdout)


def test_other_formats_go_to_python_with_their_arguments(tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\n[ "$1" = -c ] && exit 0\nprintf "%s|" "$@"\nexit 1\n')
    python.chmod(0o755)
    arguments = ["--socket", "s", "send", "a b.csv", "--delimiter", ";", "--to", "b"]
    result = run("barge", *arguments, BARGE_PYTHON=python, status=1)
    assert result.stdout == "-m|barge.files|send|--socket|s|a b.csv|--delimiter|;|--to|b|"


def test_a_settings_error_exits_2_with_the_file_and_line(tmp_path):
    path = tmp_path / "barged.conf"
    path.write_bytes(b"\xef\xbb\xbfName = a\r\n\r\nlisen = 127.0.0.1:0\r\n")
    message = run("barged", "--config", path, "--check", status=2).stderr
    assert f"{path}:3" in message
    assert "did you mean listen?" in message


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text().endswith(run("barged", "--help=markdown").stdout)
