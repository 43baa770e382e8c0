"""The commands that pip puts on PATH. In a wheel, this folder also holds `bin` and `lib`.

It stands apart from `barge`, so that a command starts without importing that package.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "bin", name)
    os.execv(program, [program, *sys.argv[1:]])


def barged() -> None:
    _become("barged")


def barge() -> None:
    # This Python has the package, and may not be the first on PATH.
    os.environ.setdefault("BARGE_PYTHON", sys.executable)
    _become("barge")
