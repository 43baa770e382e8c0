"""Running `barge` and `barged` as a user does."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def environment(**variables):
    """This process's, without any setting of the user's own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("BARGE_")}
    return kept | {name: str(value) for name, value in variables.items()}


def run(*arguments, status=0, cwd=None, **variables):
    result = subprocess.run(
        [str(argument) for argument in arguments],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        cwd=cwd,
        env=environment(**variables),
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def cli(node, *arguments, **options):
    return run("barge", *arguments, BARGE_SOCKET=node.socket, **options)


def report(node, *arguments, **options):
    return json.loads(cli(node, *arguments, "--json", **options).stdout)


def rest_of(terminal):
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
        while part := os.read(terminal, 1 << 16):
            shown += part
    os.close(terminal)
    return shown
