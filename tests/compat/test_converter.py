"""The command and the Python package are installed apart, so either may be the older."""

import sys

import pytest

from support.programs import run


@pytest.mark.parametrize(("command", "package"), [("old", "new"), ("new", "old")])
def test_a_csv_file_is_sent_and_received(version, daemons, tmp_path, command, package):
    (daemon,) = daemons("new")
    (tmp_path / "trips.csv").write_text("city;fare\nOslo;1.250\n")
    program = version(command).program("barge")
    variables = {
        "BARGE_SOCKET": daemon.socket,
        "BARGE_PYTHON": sys.executable,
        "PYTHONPATH": version(package).build / "python",
    }
    run(program, "send", tmp_path / "trips.csv", "--decimal", "comma", **variables)
    run(program, "recv", "trips", "-o", tmp_path / "received.csv", **variables)
    assert (tmp_path / "received.csv").read_text() == "city,fare\nOslo,1250\n"
