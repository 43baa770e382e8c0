"""Arguments that several calls share, in the forms that the extension takes."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal

from barge.errors import InvalidInput, WrongType

Names = str | Iterable[str]
Rows = slice | range | tuple[int, int]
Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Validation = Literal["bounds", "full"]
Hash = Literal["spark", "cudf"]

DEFAULT_TIMEOUT = 60.0

_NO_END = 2**64 - 1


def names(given: Names | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, str):
        return (given,)
    if not isinstance(given, Iterable):
        raise WrongType(f"expected a name or a list of names, not {type(given).__name__}")
    return tuple(given)


def rows(given: Rows | None, what: str = "rows", end: int = _NO_END) -> tuple[int, int] | None:
    if given is None:
        return None
    if isinstance(given, slice | range):
        if given.step not in (None, 1):
            raise InvalidInput(f"{what} must be consecutive, so their step cannot be {given.step}")
        return (given.start or 0, end if given.stop is None else given.stop)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise WrongType(f"{what} is a slice, a range or (start, stop), not {given!r}")
    return (given[0], given[1])


def path(given: Path) -> bytes:
    try:
        return os.fsencode(given)
    except TypeError:
        raise WrongType(f"expected a path, not {type(given).__name__}") from None


class _Recorded(BaseException):
    """Its `args` are a method of the extension and that one's arguments."""


class _Recorder:
    def __init__(self, handle: object) -> None:
        self._handle = handle

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._handle, name)

        def stop(*arguments: object) -> None:
            raise _Recorded(found, arguments)

        return stop if callable(found) else found


def unrecorded(handle: Any) -> Any:
    """The handle itself, for a step that must run even while the call after it is recorded."""
    return handle._handle if isinstance(handle, _Recorder) else handle


def record(handle: object, use: Callable[[Any], object]) -> tuple[Any, tuple[Any, ...]]:
    """The first method of `handle` that `use` would call, with its arguments. It is not called.

    So the names, defaults and checks of a call's arguments are written once, for all of its forms.
    """
    try:
        use(_Recorder(handle))
    except _Recorded as recorded:
        return recorded.args[0], recorded.args[1]
    raise AssertionError("no method of the handle was called")
