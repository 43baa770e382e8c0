"""Programs and scripts that were written for the released version run on this build."""

import json
import os
import re
import shlex
from importlib.util import find_spec

import pytest
import surface

import barge
from support.programs import run


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run_c(old, new, tmp_path):
    """Builds a C file with the released headers and library, and runs it with the new library."""

    def build_and_run(source, *arguments, socket):
        program = tmp_path / source.stem
        flags = [*shlex.split(os.environ["DEP_CFLAGS"]), f"-I{old.source}/include"]
        run("cc", "-O1", source, *flags, f"-L{old.build}/lib", "-lbarge", "-o", program)
        # The program records no folder, so only this variable can find it a library.
        library = {"LD_LIBRARY_PATH": new.build / "lib", "LD_BIND_NOW": 1}
        return run(program, *arguments, BARGE_SOCKET=socket, **library).stdout

    return build_and_run


@pytest.mark.parametrize("device", ["cpu", "test:0"])
def test_the_c_examples(old, daemons, run_c, device):
    a, b = daemons("new", "new", host_memory="1G", gpu_memory="1G")
    examples = old.source / "docs/examples"
    run_c(examples / "producer.c", b.name, device, socket=a.socket)
    assert "every value verified" in run_c(examples / "consumer.c", socket=b.socket)


def test_the_c_programs_of_the_manual(old, daemons, run_c, tmp_path):
    (daemon,) = daemons("new")
    outputs = []
    for program in blocks("c", old.source / "docs/c.md"):
        (tmp_path / "example.c").write_text(program)
        outputs.append(run_c(tmp_path / "example.c", socket=daemon.socket))
    assert outputs == ["sent\n", "Rio\n"]


def test_the_library_exports_all_that_it_did(old, new):
    def exports(version):
        listing = run("nm", "-D", "--defined-only", version.build / "lib/libbarge.so").stdout
        return {line.split()[-1] for line in listing.splitlines()}

    assert len(exports(old)) > 50 and exports(old) - exports(new) == set()


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        ("README.md", "barge"),
        ("docs/hashing.md", "barge"),
        ("docs/python.md", "barge"),
        ("docs/shuffle.md", "barge"),
        ("docs/torch.md", "torch"),
        ("docs/dask.md", "distributed"),
        ("docs/examples/training.py", "torch"),
    ],
)
def test_the_python_examples(old, new, tmp_path, page, needs):
    if not find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    path = old.source / page
    programs = [path.read_text()] if path.suffix == ".py" else blocks("python", path)
    assert programs
    for program in programs:
        (tmp_path / "example.py").write_text(program)
        new.python("example.py", cwd=tmp_path, BARGE_SOCKET=tmp_path / "absent.sock")


@pytest.mark.parametrize(
    ("module", "needs"),
    [
        ("barge", "barge"),
        ("barge.cudf", "barge"),
        ("barge.dask", "distributed"),
        ("barge.ray", "ray"),
        ("barge.torch", "torch"),
    ],
)
def test_the_package_takes_every_call_that_it_did(old, new, module, needs):
    if not find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    before = json.loads(old.call(surface.show, module, module))
    now = json.loads(new.call(surface.show, module, "barge"))  # a name may have moved since
    assert before and before.keys() - now.keys() == set()

    def names(parameters, key, value):
        return [each["name"] for each in parameters if each[key] == value]

    for name, was in before.items():
        positional = names(was, "is_positional", True)
        assert names(now[name], "is_positional", True)[: len(positional)] == positional, name
        assert {each["name"] for each in was} <= {each["name"] for each in now[name]}, name
        required = names(now[name], "is_optional", False)
        assert set(required) <= set(names(was, "is_optional", False)), name


def test_the_programs_take_every_flag_that_they_did(old, new):
    def flags(version, program, *command):
        return set(
            re.findall(r"--[a-z-]+", run(version.program(program), *command, "--help").stdout)
        )

    commands = re.findall(r"^\| `(\w+)[ `]", (old.source / "docs/cli.md").read_text(), re.MULTILINE)
    commands = commands[: commands.index("keygen") + 1]
    for call in [("barged",), *(("barge", command) for command in commands)]:
        assert flags(old, *call) and flags(old, *call) - flags(new, *call) == set(), call


def test_the_released_settings_file_means_what_it_did(old, new):
    def settings(version):
        checked = run(
            version.program("barged"), "--check", "--config", old.source / "conf/barged.conf"
        )
        return {line for line in checked.stdout.splitlines() if " = " in line}

    assert settings(old) and settings(old) - settings(new) == set()


def keys_of(value, path=""):
    """Each key of some JSON, with its place and the type of its value."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys_of(each, f"{path}.{name}")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


@pytest.mark.parametrize(("command", "daemon"), [("new", "new"), ("old", "new"), ("new", "old")])
def test_the_command_prints_every_key_that_it_did(version, daemons, tmp_path, command, daemon):
    barge.save({"city": ["Oslo", None]}, tmp_path / "trips.barge")

    def session(command, daemon):
        a, b = daemons(daemon, daemon)
        calls = [
            (a, "send", tmp_path / "trips.barge", "--to", b.name),
            (a, "send", tmp_path / "trips.barge", "--to", b.name),
            (b, "ls"),
            (b, "show", "trips"),
            (b, "recv", "trips", "-o", tmp_path / "received.barge"),
            (b, "rm", "trips"),
            (a, "status"),
            (a, "bench", b.name, "--size", "1M", "--count", "1"),
            (a, "drain"),
        ]
        program, keys = version(command).program("barge"), set()
        for node, *arguments in calls:
            printed = run(program, *arguments, "--json", BARGE_SOCKET=node.socket).stdout
            keys |= keys_of(json.loads(printed), arguments[0])
        return keys

    assert session("old", "old") - session(command, daemon) == set()
