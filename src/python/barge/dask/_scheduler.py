"""The scheduler's plugin: it names each job's runs, reruns what is lost, and frees what is done.

A job is a map task for each input partition, one barrier, and a reduce task for each output
partition. Its rows stay in the daemons until the scheduler forgets those tasks, since until then a
worker's death may call for any reduce task again.
"""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from distributed import SchedulerPlugin

from barge.dask._protocol import PLUGIN, Channel, Key, Run, Sealed, call, handler
from barge.dask._roster import Roster
from barge.errors import DataLost

logger = logging.getLogger("barge.dask")

MOST_RERUNS = 3
_NANNY_TIMEOUT = 3.0


class _Job:
    def __init__(self, name: str) -> None:
        self.name = name
        self.map_keys: set[Key] = set()
        self.barrier_keys: set[Key] = set()
        self.losses = 0
        self.clear_run()

    def clear_run(self) -> None:
        self.run: Run | None = None
        self.readers: list[str] = []  # the worker beside each of the run's owners
        self.channels: dict[str, Channel] = {}
        self.claims: dict[tuple[int, int], str] = {}  # each side and map's channel
        self.is_sealed = False


class Coordinator(SchedulerPlugin):  # type: ignore[misc]
    """Runs on the scheduler's loop. Workers call `admit`, `claim`, `seal` and `lose`."""

    name = PLUGIN
    idempotent = True

    def __init__(self, setup: object) -> None:
        self.setup = setup

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._jobs: dict[str, _Job] = {}
        self._job_of: dict[Key, _Job] = {}
        self._due: set[tuple[Callable[[_Job], None], _Job]] = set()
        self._drops: set[asyncio.Task[None]] = set()
        self._nannies = {worker.nanny for worker in scheduler.workers.values()}
        self.roster = Roster(scheduler)
        self.users: dict[str, str] = {}
        """The client of each `Daemons` that is open."""
        scheduler.handlers[PLUGIN] = handler(self)

    async def stop(self) -> None:
        del self._scheduler.handlers[PLUGIN]
        await self.before_close()
        # Dask would not remove the plugin of a nanny whose worker is restarting.
        nannies = (self._scheduler.rpc(nanny) for nanny in self._nannies if nanny)
        calls = (asyncio.wait_for(call(nanny, "teardown"), _NANNY_TIMEOUT) for nanny in nannies)
        await asyncio.gather(*calls, return_exceptions=True)

    async def before_close(self) -> None:
        self.restart(self._scheduler)
        await asyncio.gather(*self._drops)

    def restart(self, scheduler: Any) -> None:
        for job in list(self._jobs.values()):
            self._free(job)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.roster.is_stale = True
        self._nannies.add(scheduler.workers[worker].nanny)

    def remove_worker(self, scheduler: Any, worker: str, **details: object) -> None:
        self.roster.is_stale = True

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.users = {user: owner for user, owner in self.users.items() if owner != client}

    def update_graph(self, scheduler: Any, *, tasks: list[Key], **details: object) -> None:
        """Dask may fuse the same tasks differently in two graphs. If they overlap in time it keeps
        the first's, and never forgets the second's, which would keep their job's rows for ever."""
        if unused := self._unused(tasks):
            asyncio.get_running_loop().call_soon(self._forget, unused)

    def transition(self, key: Key, start: str, finish: str, *_: object, **details: object) -> None:
        job = self._job_of.get(key)
        if job and finish == "forgotten":
            self._soon(self._sweep, job)
        elif job and finish == "memory" and key in job.barrier_keys:
            self._soon(self._drop_replicas, job)

    async def admit(self, worker: str) -> None:
        await self.roster.refresh(worker)
        if worker not in self.roster.contacts:
            raise self.roster.error_of(worker)

    async def claim(self, name: str, key: Key, map: int, channel: Channel | None) -> Run | None:
        """The run in which a map is to write to `channel`; None if its task is not wanted now."""
        job = await self._running(name, key)
        if job is None:
            return None
        job.map_keys.add(key)
        if channel is None:
            return job.run
        if job.claims.setdefault((channel.side, map), channel.name) != channel.name:
            # Its first attempt may have committed, and the rows would be read from both.
            self._rerun(job, f"partition {map} had other dtypes when it was computed again")
            return None
        job.channels[channel.name] = channel
        return job.run

    async def seal(
        self, name: str, key: Key, written: dict[str, list[Key]]
    ) -> tuple[Sealed, dict[tuple[int, int], str]] | None:
        """For the barrier, given the map tasks of each run: the channels and the claims."""
        job = await self._running(name, key)
        if job is None:
            return None
        assert job.run is not None
        job.barrier_keys.add(key)
        if stale := [task for run in written if run != job.run.name for task in written[run]]:
            self._recompute(stale)
            return None
        # Dask would discard the maps' results, and compute them all again if it lost the barrier's.
        held = self._alive(job.map_keys - job.barrier_keys)
        self._scheduler.client_desires_keys(held, client=PLUGIN)
        self._place_readers(job, key)
        job.is_sealed = True
        return Sealed(job.run, tuple(job.channels.values())), job.claims

    async def lose(self, name: str, run: Run, cause: str) -> None:
        """A task has met an error that a new run may cure, and will be scheduled again."""
        job = self._jobs.get(name)
        if job and job.run == run:
            self._rerun(job, cause)
        elif job and not job.is_sealed:
            self._recompute(job.barrier_keys)  # its result names a run that has ended

    async def _running(self, name: str, key: Key) -> _Job | None:
        """The job, with a run, unless the task that asks has been cancelled."""
        job = self._jobs.get(name)
        if job is None or job.run is None:
            await self.roster.refresh()
        if key not in self._scheduler.tasks or not self.roster.contacts:
            return None
        job = self._job_of[key] = self._jobs.setdefault(name, _Job(name))
        if job.run is None:
            job.readers = _interleaved(self.roster)
            owners = tuple(self.roster.contacts[worker].name for worker in job.readers)
            job.run = Run(f"dask-{uuid.uuid4().hex}", owners)
        return job

    def _rerun(self, job: _Job, cause: str) -> None:
        self.roster.is_stale = True
        job.losses += 1
        if job.losses > MOST_RERUNS:
            raise DataLost(f"the shuffle was rerun {MOST_RERUNS} times and failed again: {cause}")
        logger.warning("Rerunning the shuffle %s: %s", job.name, cause)
        self._end_run(job)
        self._recompute(job.map_keys)
        self._recompute(job.barrier_keys)

    def _recompute(self, keys: Iterable[Key]) -> None:
        tasks, stimulus = self._scheduler.tasks, _new_stimulus()
        done = [key for key in self._alive(keys) if tasks[key].state == "memory"]
        self._scheduler.transitions(dict.fromkeys(done, "released"), stimulus)
        self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus)

    def _place_readers(self, job: _Job, barrier: Key) -> None:
        """Prefers a worker beside the partition's daemon. Any other can read it too."""
        assert job.run is not None
        if len(set(job.run.owners)) == 1:
            return
        for task in self._scheduler.tasks[barrier].dependents:
            is_free = task.loose_restrictions or not (
                task.worker_restrictions or task.host_restrictions or task.resource_restrictions
            )
            if is_free and isinstance(task.key, tuple) and isinstance(task.key[-1], int):
                reader = job.readers[task.key[-1] % len(job.readers)]
                self._scheduler.set_restrictions({task.key: {reader}})
                task.loose_restrictions = True

    def _drop_replicas(self, job: _Job) -> None:
        """Leaves each map's result where it was computed, so that no other death reruns it."""
        tasks = self._scheduler.tasks
        for barrier in self._alive(job.barrier_keys):
            for worker in list(tasks[barrier].who_has or ()):
                holders = {key: tasks[key].who_has or () for key in self._alive(job.map_keys)}
                copies = [key for key, who in holders.items() if worker in who and len(who) > 1]
                if copies:
                    self._scheduler.request_remove_replicas(
                        worker.address, copies, stimulus_id=_new_stimulus()
                    )

    def _sweep(self, job: _Job) -> None:
        if self._alive(job.barrier_keys):
            return
        self._release_maps(job)
        if not self._alive(job.map_keys):
            self._free(job)

    def _free(self, job: _Job) -> None:
        del self._jobs[job.name]
        for key in job.map_keys | job.barrier_keys:
            self._job_of.pop(key, None)
        self._release_maps(job)
        self._end_run(job)

    def _release_maps(self, job: _Job) -> None:
        if PLUGIN in self._scheduler.clients:
            self._scheduler.client_releases_keys(self._alive(job.map_keys), client=PLUGIN)

    def _end_run(self, job: _Job) -> None:
        if job.run is not None and job.channels:
            drop = asyncio.create_task(self._drop(job.run, job.channels))
            self._drops.add(drop)
            drop.add_done_callback(self._drops.discard)
        job.clear_run()

    async def _drop(self, run: Run, channels: dict[str, Channel]) -> None:
        replies = await self.roster.call(self.roster.started_workers(), "end", run)
        dropped = {name for names in replies.values() if isinstance(names, list) for name in names}
        for name in channels.keys() - dropped:
            if not await self._drop_through_any_worker(run, channels[name]):
                logger.warning("No worker could drop the shuffle %s; it will expire", run.name)

    async def _drop_through_any_worker(self, run: Run, channel: Channel) -> bool:
        for worker in list(self.roster.contacts):
            if await self.roster.call([worker], "drop", run, channel) == {worker: None}:
                return True
        return False

    def _alive(self, keys: Iterable[Key]) -> list[Key]:
        return [key for key in keys if key in self._scheduler.tasks]

    def _unused(self, keys: Iterable[Key]) -> list[Key]:
        tasks = (self._scheduler.tasks[key] for key in self._alive(keys))
        idle = (task for task in tasks if task.state in ("released", "erred"))
        return [task.key for task in idle if not (task.dependents or task.who_wants)]

    def _forget(self, keys: Iterable[Key]) -> None:
        changes = dict.fromkeys(self._unused(keys), "forgotten")
        self._scheduler.transitions(changes, _new_stimulus())

    def _soon(self, step: Callable[[_Job], None], job: _Job) -> None:
        """Takes a step once, after the scheduler has finished its transitions."""

        def take() -> None:
            self._due.remove((step, job))
            if self._jobs.get(job.name) is job:
                step(job)

        if (step, job) not in self._due:
            self._due.add((step, job))
            asyncio.get_running_loop().call_soon(take)


def _new_stimulus() -> str:
    return f"barge-{uuid.uuid4().hex}"


def _interleaved(roster: Roster) -> list[str]:
    """The workers, with the daemons taking turns, so that even a few partitions are spread."""
    turns: dict[str, int] = defaultdict(int)
    ranked = []
    for worker, contact in roster.contacts.items():
        turns[contact.name] += 1
        ranked.append((turns[contact.name], contact.name, worker))
    return [worker for *_, worker in sorted(ranked)]
