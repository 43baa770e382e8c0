"""Barge as Spark's shuffle. `conf` gives the settings that switch it on; see docs/spark.md."""

import contextlib
import importlib.util
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from barge.errors import InvalidInput, Unsupported

__all__ = ["conf"]

_Path = str | os.PathLike[str]

_TESTED_SPARK = "4.3"
_JAR = "barge-spark.jar"
_MANAGER = "barge.spark.BargeShuffleManager"
_HOW_TO_GET_IT = "build it with `make spark`, which needs a JDK, and give its path as `jar`"


def conf(socket: _Path | Sequence[_Path] | None = None, jar: _Path | None = None) -> dict[str, str]:
    """Spark's settings, for `SparkSession.builder.config(map=...)`.

    `socket` is the daemon's socket on every host, by default as for `barge.connect`. Given
    several, the executors of a host take them in turn. `jar` is the path of barge-spark.jar on
    every host, by default the one that came with this package.
    """
    path = _checked_jar(jar)
    settings = {
        "spark.shuffle.manager": _MANAGER,
        "spark.shuffle.sort.io.plugin.class": "barge.spark.BargeShuffleDataIO",
        "spark.driver.extraClassPath": str(path),
        "spark.executor.extraClassPath": str(path),
        # It would keep idle executors for the sake of maps that they do not hold.
        "spark.dynamicAllocation.shuffleTracking.enabled": "false",
    }
    if socket is not None:
        settings["spark.barge.socket"] = _socket_list(socket)
    # The settings also serve a Spark that has no Python, and the jar checks that one's version.
    if importlib.util.find_spec("pyspark"):
        _check_version()
        _add_to_running_jvm(path)
    return settings


def _absolute(path: object, what: str, separator: str) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not text or not isinstance(text, str):
        raise InvalidInput(f"`{what}` must be a path, not {path!r}")
    text = os.path.abspath(os.path.expanduser(text))
    if separator in text:
        raise InvalidInput(f"Spark would split `{what}` at the {separator!r} in {text!r}")
    return text


def _socket_list(socket: object) -> str:
    sockets = socket if isinstance(socket, list | tuple) and socket else [socket]
    return ",".join(_absolute(each, "socket", ",") for each in sockets)


def _places() -> Iterator[Path]:
    """Where a wheel, a checkout and an installed tree have the jar."""
    package = Path(__file__).resolve().parent
    yield package / _JAR
    for checkout in package.parents[3:4]:
        yield checkout / "dist" / _JAR
    if daemon := shutil.which("barged"):
        yield Path(daemon).resolve().parent.parent / "share/barge" / _JAR
    yield Path(sys.prefix, "share/barge", _JAR)


def _checked_jar(jar: _Path | None) -> Path:
    if jar is None and not (jar := next(filter(Path.is_file, _places()), None)):
        raise InvalidInput(f"this Barge came without {_JAR}; {_HOW_TO_GET_IT}")
    path = Path(_absolute(jar, "jar", os.pathsep))
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo(_MANAGER.replace(".", "/") + ".class")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}; {_HOW_TO_GET_IT}") from None
    except (zipfile.BadZipFile, KeyError):
        raise InvalidInput(f"{path} is not {_JAR}; {_HOW_TO_GET_IT}") from None
    return path


def _check_version() -> None:
    import pyspark

    if not pyspark.__version__.startswith(f"{_TESTED_SPARK}."):
        raise Unsupported(
            f"Barge's shuffle is tested with Spark {_TESTED_SPARK}, and this is "
            f"{pyspark.__version__}; run: pip install 'pyspark=={_TESTED_SPARK}.*'"
        )


def _add_to_running_jvm(jar: Path) -> None:
    """Under spark-submit, or after an earlier session, it is too late for the driver's class
    path. Spark's own class loader, which the JVM's threads share, still takes a jar."""
    from py4j.protocol import Py4JError
    from pyspark import SparkContext

    if SparkContext._gateway or "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
        java = SparkContext._jvm.java
        loader = java.lang.Thread.currentThread().getContextClassLoader()
        # A JVM that another program started has another loader, and must have the jar already.
        with contextlib.suppress(Py4JError):
            loader.addURL(java.io.File(str(jar)).toURI().toURL())
