"""The scheduler's record of each worker's daemon."""

import asyncio
from collections.abc import Iterable
from typing import Any

from barge._process import Contact
from barge.dask._protocol import call
from barge.errors import DaemonUnavailable, Error, InvalidInput


class Roster:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._lock = asyncio.Lock()
        self.is_stale = True
        self.contacts: dict[str, Contact] = {}
        """By the worker's address."""
        self.failures: dict[str, BaseException] = {}
        """Why the other workers have no daemon."""

    async def call(self, workers: Iterable[str], method: str, *arguments: object) -> dict[str, Any]:
        """Each worker's result or exception. A worker may die at any time."""
        alive = [worker for worker in workers if worker in self._scheduler.workers]
        calls = (call(self._scheduler.rpc(worker), method, *arguments) for worker in alive)
        return dict(zip(alive, await asyncio.gather(*calls, return_exceptions=True), strict=True))

    def started_workers(self) -> list[str]:
        workers = self._scheduler.workers
        return [address for address in workers if workers[address].status.name != "init"]

    async def refresh(self, newcomer: str | None = None) -> None:
        """Starts the daemons that do not run, and makes them all peers of each other."""
        async with self._lock:
            if not self.is_stale and (newcomer is None or newcomer in self.contacts):
                return
            # A worker that dies during a round fails its peers' links, so there is a second round.
            if await self._link() and (failure := await self._link()):
                self.is_stale = True
                raise failure

    async def _link(self) -> Error | None:
        self.is_stale = False
        reports = await self.call(self.started_workers(), "report")
        self.contacts = {w: r for w, r in reports.items() if isinstance(r, Contact)}
        self.failures = {w: r for w, r in reports.items() if not isinstance(r, Contact)}
        daemons = {contact.name: contact for contact in self.contacts.values()}
        for worker, contact in self.contacts.items():
            if contact.address != daemons[contact.name].address:
                return InvalidInput(
                    f"the daemons at {contact.address}, of the worker {worker}, and at "
                    f"{daemons[contact.name].address} are both named {contact.name}"
                )
        links = await self.call(self.contacts, "link", list(daemons.values()))
        return next((result for result in links.values() if isinstance(result, Error)), None)

    def error_of(self, worker: str) -> Error:
        failure = self.failures.get(worker)
        kind = type(failure) if isinstance(failure, Error) else DaemonUnavailable
        return kind(f"the worker {worker} has no daemon: {failure or 'it has not started'}")
