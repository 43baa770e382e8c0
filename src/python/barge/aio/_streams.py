"""The two ends of a stream, as coroutines."""

from collections.abc import AsyncIterable, Generator
from typing import Any, Self

from barge import _barge, streams
from barge.aio._poller import run
from barge.errors import Unsupported
from barge.table import Table


class AsyncStream:
    """A stream's tables, for `async for`. A cancelled wait leaves its table in the name."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _barge.Consumer) -> None:
        self._handle = handle

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Table:
        table = await run(self._handle.next)
        if table is None:
            raise StopAsyncIteration
        return Table(table)

    def __await__(self) -> Generator[Any, None, Self]:
        """Gives itself, so that `recv_stream` may be awaited as the other calls are."""
        yield from ()
        return self


def _as_reader(source: Any) -> Any:
    """A stream's callbacks may run Python, which cannot be done inside a started call."""
    try:
        import pyarrow
    except ImportError:
        kind = type(source).__name__
        raise Unsupported(f"aio.send_stream needs pyarrow to read a {kind}") from None
    return pyarrow.RecordBatchReader.from_stream(source)


async def _put_all(producer: _barge.Producer, source: Any) -> None:
    if isinstance(source, AsyncIterable):
        async for batch in source:
            await _take(streams.batch_steps(producer, batch, _as_reader))
            del batch
    else:
        await _take(streams.steps(producer, source, _as_reader))


async def _take(steps: streams.Steps) -> None:
    for step in steps:
        await run(*step)
        del step


async def send(
    client: _barge.Client, source: Any, name: str, how: tuple[Any, ...]
) -> _barge.Ticket:
    if not isinstance(source, AsyncIterable):
        streams.check_source(source)
    producer = await run(_barge.open_producer, client, name, *how)
    try:
        await _put_all(producer, source)
        ticket: _barge.Ticket = await run(producer.end)
    except GeneratorExit:  # nothing more can be awaited, and the consumer finds the producer gone
        raise
    except BaseException as error:
        await run(producer.fail, streams.reason(error))
        raise
    return ticket
