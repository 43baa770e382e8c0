"""Tables that a producer writes straight into the daemon's memory."""

import array
import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from barge import _barge
from barge._arguments import DEFAULT_TIMEOUT, Names
from barge.column import VALUES, Tensor
from barge.errors import InvalidInput, WrongType

if TYPE_CHECKING:
    from barge.aio import AsyncDraft
    from barge.client import Client, Ticket

Members = Mapping[str, tuple[int | Iterable[int], Any]]

_EVERY_STREAM = 0
_LEGACY_STREAM = 1


def as_members(members: Members) -> tuple[tuple[str, str, bytes], ...]:
    if not isinstance(members, Mapping):
        raise WrongType(f"expected a dict of shapes and types, not {type(members).__name__}")
    return tuple(_member(name, given) for name, given in members.items())


def _member(name: str, given: Any) -> tuple[str, str, bytes]:
    try:
        shape, dtype = given
        is_one_axis = isinstance(shape, SupportsIndex) and not isinstance(shape, Iterable)
        extents = array.array("q", [shape] if is_one_axis else [*shape])
    except (TypeError, ValueError, OverflowError):
        raise WrongType(
            f'column "{name}": expected a shape and a type, as in ((4, 8), "float32"), '
            f"not {given!r}"
        ) from None
    # NumPy's scalar types are classes with that name. Its dtypes and PyTorch's print as it.
    type_name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return name, type_name, extents.tobytes()


class Draft:
    """Tensors in the daemon's memory: write them, and then `send` them once.

    A tensor that is taken from it keeps that memory for as long as it lives.
    """

    __slots__ = ("_client", "_data", "_is_sending", "_lock", "_was_sent")

    def __init__(self, client: "Client", data: _barge.Data) -> None:
        self._client = client
        self._data: _barge.Data | None = data
        self._is_sending = self._was_sent = False
        self._lock = threading.Lock()

    def _open_data(self) -> _barge.Data:
        if self._was_sent or self._is_sending:
            raise InvalidInput("the draft has been sent; allocate another")
        if self._data is None:
            raise InvalidInput("the draft has been closed")
        return self._data

    def __getitem__(self, name: str) -> Tensor:
        """A writable tensor, for any `from_dlpack`."""
        with self._lock:
            table = self._open_data().draft_table()
        return Tensor(table, table.find(name), VALUES)

    @contextlib.contextmanager
    def _sending(self, stream: int | None) -> Iterator[_barge.Data]:
        with self._lock:
            data = self._open_data()
            # CUDA calls the legacy default stream 0, where DLPack says 1.
            data.set_draft_stream(_EVERY_STREAM if stream is None else stream or _LEGACY_STREAM)
            self._is_sending = True
        try:
            yield data
            self._was_sent = True
        finally:
            self._is_sending = False

    def send(
        self,
        name: str,
        to: Names | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        stream: int | None = None,
        **options: Any,
    ) -> "Ticket":
        """As `Client.send`, with all its options, but with no pack.

        Do not write after it: the tensors stay writable, and a write would change the sent table.

        On a GPU it first waits for all the work that this process has queued there, or only for
        that on the CUDA stream whose handle is `stream`.
        """
        with self._sending(stream) as data:
            return self._client.send(data, name, to, timeout, **options)

    @property
    def aio(self) -> "AsyncDraft":
        """`send` as a coroutine."""
        from barge.aio import AsyncDraft

        return AsyncDraft(self)

    def close(self) -> None:
        """Frees a draft that was not sent, once its tensors are gone."""
        self._data = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "sent" if self._was_sent else "closed" if self._data is None else "open"
        return f"<barge.Draft, {state}>"
