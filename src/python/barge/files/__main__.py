"""Runs one call, and turns its outcome into a message and an exit status."""

import io
import shlex
import signal
import sys
from importlib.util import find_spec

from barge.errors import Error, Unsupported
from barge.files import arguments, display

EXTRA = ("pyarrow", "duckdb", "numpy")


def _require_extra() -> None:
    missing = [module for module in EXTRA if not find_spec(module)]
    if missing:
        raise Unsupported(
            f"files other than .barge need the Python package's files extra ({missing[0]} is "
            f"missing); run: {shlex.quote(sys.executable)} -m pip install 'barge-tables[files]'"
        )


def main() -> int:
    for stream in (sys.stdout, sys.stderr):  # UTF-8 whatever the locale, as in `barge` itself
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    call = arguments.parse(sys.argv[1:])
    # These become exceptions, so that a file that is half written is removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        _require_extra()
        from barge.files import commands

        (commands.send if call.command == "send" else commands.recv)(call)
        sys.stdout.flush()
    except (Error, OSError) as error:
        display.say(f"barge: {error}")
    except MemoryError:
        display.say("barge: the table does not fit in this process's memory")
    except KeyboardInterrupt:
        display.say("barge: interrupted")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
