"""Files that appear whole or not at all, and the refusal of what a format cannot hold."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from barge.errors import InvalidInput, Unsupported
from barge.files.display import Progress, quote

_DESCRIPTORS = "/proc/self/fd"


def check(path: str) -> None:
    """Finds the common reasons why `path` cannot be written, before any table is waited for."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidInput("it is not a regular file")
    folder = os.path.dirname(os.path.realpath(path))
    os.stat(folder)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _open_nameless(folder: str) -> BinaryIO | None:
    """A file that even a killed process leaves no trace of. Not every file system has them."""
    if not os.path.isdir(_DESCRIPTORS):
        return None
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _give_name(file: BinaryIO, path: str) -> None:
    # Only with a folder's descriptor does Python ask the kernel to follow the link.
    descriptors = os.open(_DESCRIPTORS, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=descriptors)
    finally:
        os.close(descriptors)


@contextmanager
def whole_file(path: str) -> Iterator[BinaryIO]:
    """On a clean exit the file is durable under `path`. Otherwise `path` is left as it was."""
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    partial = os.path.join(folder, f".barge-{secrets.token_hex(8)}.partial")
    nameless = _open_nameless(folder)
    try:
        with nameless or open(partial, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                _give_name(file, partial)
        os.replace(partial, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        raise
    _sync_folder(folder)


def slices(table: Any, most_rows: int, most_bytes: int) -> Iterator[Any]:
    """An Arrow table in pieces, at least one, under a progress bar."""
    rows = table.num_rows
    step = max(1, min(most_rows, rows * most_bytes // max(table.get_total_buffer_size(), 1)))
    with Progress("writing", rows) as progress:
        for start in range(0, max(rows, 1), step):
            yield table.slice(start, step)
            progress.advance(step)


def cannot_hold(format: str, column: str, what: object) -> Unsupported:
    return Unsupported(
        f"column {quote(column)}: {format} cannot hold {what}; write .arrow or .barge instead"
    )


def require_columns(format: str, table: Any) -> None:
    if not table.num_columns:
        raise Unsupported(f"{format} cannot hold a table of no columns; write .arrow or .barge")


def require_unique(format: str, names: list[str], prefix: str = "") -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise cannot_hold(format, prefix + name, "two columns of one name")
        seen.add(name)
