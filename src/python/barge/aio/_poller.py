"""Awaiting a started call on the running event loop."""

import asyncio
import itertools
import weakref
from collections.abc import Callable
from typing import Any

from barge import _barge


class _Poller:
    """One for each event loop, which owns it through its reader, and drops it when it closes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.handle = _barge.poller_new()
        self.keys = itertools.count(1)
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.handle.fileno(), self._collect)

    def _collect(self) -> None:
        while key := self.handle.next():
            complete = self.waiting[key]
            if not complete.done():
                complete.set_result(None)


_pollers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Poller]]
_pollers = weakref.WeakKeyDictionary()


def _poller_of(loop: asyncio.AbstractEventLoop) -> _Poller:
    known = _pollers.get(loop)
    poller = known() if known else None
    if poller is None:
        poller = _Poller(loop)
        _pollers[loop] = weakref.ref(poller)
    return poller


async def run(method: Callable[..., Any], *arguments: object) -> Any:
    """Gives what a method of the extension would.

    The future carries no result. The call is finished only once the task runs again, so a
    cancellation that lands at any moment before that finds its table still in its name.
    """
    loop = asyncio.get_running_loop()
    poller = _poller_of(loop)
    key = next(poller.keys)
    complete = poller.waiting[key] = loop.create_future()
    call = None
    try:
        call = poller.handle.start(key, method, arguments)
        await complete
        return call.finish()
    finally:
        if call is not None:
            call.cancel()
        del poller.waiting[key]
