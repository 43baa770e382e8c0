"""The scheduler's plugin: it names each job's runs, reruns what is lost, and frees what is done.

A job is a map task for each input partition, and a barrier on which its readers depend. Its rows
stay in the daemons for as long as Dask needs the barrier's result.
"""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from dask._task_spec import Alias, DataNode
from distributed import SchedulerPlugin

from barge.dask._job import barrier
from barge.dask._protocol import LOSSES, PLUGIN, Channel, Key, Run, Sealed, call, handler
from barge.dask._roster import Roster
from barge.errors import DataLost, Error

logger = logging.getLogger("barge.dask")

MOST_RERUNS = 3
_NANNY_TIMEOUT = 3.0
_ACTIVE = ("waiting", "queued", "no-worker", "processing", "memory")


class _Job:
    def __init__(self, name: str) -> None:
        self.name = name
        self.map_keys: set[Key] = set()
        self.barriers: dict[Key, Sealed | None] = {}
        """What each gave last. Graphs that Dask has fused differently have one each."""
        self.watched: set[Key] = set()
        self.held: set[Key] = set()
        """The barriers whose results are kept for the sake of a client's reader."""
        self.losses = 0
        self.clear_run()

    def clear_run(self) -> None:
        self.run: Run | None = None
        self.readers: list[str] = []  # the worker beside each of the run's owners
        self.channels: dict[str, Channel] = {}
        self.creations: dict[str, asyncio.Task[Channel | None]] = {}
        self.claims: dict[int, str] = {}  # each map's channel


class _Shortcut:
    """Has Dask compute a lost barrier's result from nothing, until `undo`.

    It would otherwise run every map again, and all that leads to them, for rows that the daemons
    still hold.
    """

    def __init__(self, task: Any, sealed: Sealed) -> None:
        self._task, self._original = task, (task.run_spec, task.dependencies)
        task.run_spec, task.dependencies = DataNode(task.key, sealed.completed()), set()

    def undo(self) -> None:
        self._task.run_spec, self._task.dependencies = self._original


class Coordinator(SchedulerPlugin):  # type: ignore[misc]
    """Runs on the scheduler's loop. Workers call the coroutines from `admit` to `lose`."""

    name = PLUGIN
    idempotent = True

    def __init__(self, setup: object) -> None:
        self.setup = setup

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._jobs: dict[str, _Job] = {}
        self._watchers: dict[Key, set[_Job]] = {}
        self._shortcuts: dict[Key, _Shortcut] = {}
        self._due: set[_Job] = set()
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
        jobs = self._watchers.get(key)
        if not jobs or finish in ("waiting", "queued", "no-worker", "processing"):
            return
        task = self._scheduler.tasks[key]
        is_lost = finish == "released" and bool(task.waiters or task.who_wants)
        if not is_lost and key in self._shortcuts:
            self._shortcuts.pop(key).undo()
        for job in jobs:
            sealed = job.barriers.get(key)
            # A barrier that Dask has fused with its reader has another result.
            is_plain = getattr(task.run_spec, "func", None) is barrier
            if is_lost and start == "memory" and is_plain and sealed and sealed.run == job.run:
                self._shortcuts[key] = _Shortcut(task, sealed)
            if finish != "memory":
                self._sweep_soon(job)

    async def admit(self, worker: str) -> None:
        await self.roster.refresh(worker)
        if worker not in self.roster.contacts:
            raise self.roster.error_of(worker)

    async def readmit(self, worker: str) -> None:
        """The worker has lost its daemon."""
        self.roster.is_stale = True
        await self.admit(worker)

    async def claim(
        self, name: str, worker: str, key: Key, map: int, channel: Channel | None
    ) -> tuple[Run, Channel | None] | None:
        """The run and the channel to which a map is to write; None if it is not wanted now."""
        job = await self._running(name, key)
        if job is None:
            return None
        assert job.run is not None
        for each in self._with_aliases([key]):
            job.map_keys.add(each)
            self._watch(job, each)
        if channel is None:
            return job.run, None
        if job.claims.setdefault(map, channel.name) != channel.name:
            # Its first attempt may have committed, and the rows would be read from both.
            self._rerun(job, f"partition {map} had other dtypes when it was computed again")
            return None
        run = job.run
        if channel.name not in job.channels:
            job.channels[channel.name] = channel
            job.creations[channel.name] = asyncio.create_task(
                self._create(job, run, worker, channel)
            )
        created = await asyncio.shield(job.creations[channel.name])
        return (run, created) if created and job.run == run else None

    async def _create(self, job: _Job, run: Run, worker: str, channel: Channel) -> Channel | None:
        """Has the first map's worker make the shuffle. None if that has ended the run."""
        result = (await self.roster.call([worker], "create", run, channel)).get(worker)
        if isinstance(result, Error) and not isinstance(result, LOSSES):
            raise result
        if job.run != run:
            return None
        if not isinstance(result, Channel):
            self._rerun(job, str(result or f"the worker {worker} has gone"))
            return None
        job.channels[channel.name] = result
        return result

    async def seal(
        self, name: str, key: Key, written: dict[str, list[Key]], is_kept: bool
    ) -> tuple[Sealed, dict[int, str]] | None:
        """For the barrier, given the map tasks of each run: its result, and the claims."""
        job = await self._running(name, key)
        if job is None:
            return None
        assert job.run is not None
        job.barriers.setdefault(key)
        if stale := [task for run in written if run != job.run.name for task in written[run]]:
            self._recompute(self._with_aliases(stale))
            return None
        if is_kept and self._watch_wanted_reader(job, key):
            job.held.add(key)
            self._scheduler.client_desires_keys([key], client=PLUGIN)
        self._place_readers(job, key)
        channels = tuple(job.channels.values())
        sealed = job.barriers[key] = Sealed(job.run, channels, _spans(channels, job.claims))
        return sealed, job.claims

    async def lose(self, run: Run, cause: str) -> None:
        """A task has met an error that a new run may cure, and will be scheduled again."""
        job = self._jobs.get(run.job)
        if job and job.run == run:
            self._rerun(job, cause)
        elif job:
            self._recompute(k for k, sealed in job.barriers.items() if sealed and sealed.run == run)

    async def _running(self, name: str, key: Key) -> _Job | None:
        """The job, with a run, unless the task that asks has been cancelled."""
        job = self._jobs.get(name)
        if job is None or job.run is None:
            await self.roster.refresh()
            if self._drops:  # so that the new rows can take the memory of the old
                await asyncio.wait(self._drops)
        if not self._active([key]) or not self.roster.contacts:
            return None
        job = self._jobs.setdefault(name, _Job(name))
        self._watch(job, key)
        if job.run is None:
            job.readers = _interleaved(self.roster)
            owners = tuple(self.roster.contacts[worker].name for worker in job.readers)
            job.run = Run(name, f"dask-{uuid.uuid4().hex}", owners)
        return job

    def _rerun(self, job: _Job, cause: str) -> None:
        self.roster.is_stale = True
        job.losses += 1
        if job.losses > MOST_RERUNS:
            raise DataLost(f"the shuffle was rerun {MOST_RERUNS} times and failed again: {cause}")
        logger.warning("Rerunning the shuffle %s: %s", job.name, cause)
        self._end_run(job)
        self._recompute(job.map_keys)
        self._recompute(job.barriers)

    def _recompute(self, keys: Iterable[Key]) -> None:
        tasks, stimulus = self._scheduler.tasks, _new_stimulus()
        done = [key for key in self._alive(keys) if tasks[key].state == "memory"]
        self._scheduler.transitions(dict.fromkeys(done, "released"), stimulus)
        self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus)

    def _place_readers(self, job: _Job, key: Key) -> None:
        """Prefers a worker beside the partition's daemon. Any other can read it too."""
        assert job.run is not None
        if len(set(job.run.owners)) == 1:
            return
        for task in self._scheduler.tasks[key].dependents:
            is_free = task.loose_restrictions or not (
                task.worker_restrictions or task.host_restrictions or task.resource_restrictions
            )
            if is_free and isinstance(task.key, tuple) and isinstance(task.key[-1], int):
                reader = job.readers[task.key[-1] % len(job.readers)]
                self._scheduler.set_restrictions({task.key: {reader}})
                task.loose_restrictions = True

    def _watch(self, job: _Job, key: Key) -> None:
        job.watched.add(key)
        self._watchers.setdefault(key, set()).add(job)

    def _watch_wanted_reader(self, job: _Job, key: Key) -> bool:
        """Whether a client holds a task that reads the job. Its release will call for a sweep."""
        tasks = self._scheduler.tasks
        readers = self._with_aliases(reader.key for reader in tasks[key].dependents)
        wanted = next((reader for reader in readers if tasks[reader].who_wants), None)
        if wanted is not None:
            self._watch(job, wanted)
        return wanted is not None

    def _sweep_soon(self, job: _Job) -> None:
        """Once, after the scheduler has finished its transitions."""
        if job not in self._due:
            self._due.add(job)
            asyncio.get_running_loop().call_soon(self._sweep, job)

    def _sweep(self, job: _Job) -> None:
        self._due.remove(job)
        if self._jobs.get(job.name) is not job:
            return
        self._release(
            job, [k for k in self._alive(job.held) if not self._watch_wanted_reader(job, k)]
        )
        if not self._active(chain(job.barriers, job.map_keys)):
            self._free(job)

    def _free(self, job: _Job) -> None:
        del self._jobs[job.name]
        for key in job.watched:
            self._watchers[key].remove(job)
            if not self._watchers[key]:
                del self._watchers[key]
        for key in job.barriers.keys() & self._shortcuts.keys():
            self._shortcuts.pop(key).undo()
        self._release(job, self._alive(job.held))
        self._end_run(job)

    def _release(self, job: _Job, barriers: list[Key]) -> None:
        job.held.difference_update(barriers)
        if barriers and PLUGIN in self._scheduler.clients:
            self._scheduler.client_releases_keys(barriers, client=PLUGIN)

    def _end_run(self, job: _Job) -> None:
        if job.run is not None and job.channels:
            drop = asyncio.create_task(self._drop(job.run, job.channels, job.creations))
            self._drops.add(drop)
            drop.add_done_callback(self._drops.discard)
        job.clear_run()

    async def _drop(
        self, run: Run, channels: dict[str, Channel], creations: dict[str, Any]
    ) -> None:
        await asyncio.gather(*creations.values(), return_exceptions=True)
        await self.roster.call(self.roster.started_workers(), "end", run)
        for channel in channels.values():
            if not await self._drop_through_any_worker(run, channel):
                logger.warning("No worker could drop the shuffle %s; it will expire", run.name)

    async def _drop_through_any_worker(self, run: Run, channel: Channel) -> bool:
        for worker in list(self.roster.contacts):
            if await self.roster.call([worker], "drop", run, channel) == {worker: None}:
                return True
        return False

    def _alive(self, keys: Iterable[Key]) -> list[Key]:
        return [key for key in keys if key in self._scheduler.tasks]

    def _with_aliases(self, keys: Iterable[Key]) -> Iterator[Key]:
        """Dask may give a fused task another key, and pass its result on under the old one."""
        for key in keys:
            if task := self._scheduler.tasks.get(key):
                yield key
                aliases = (each for each in task.dependents if isinstance(each.run_spec, Alias))
                yield from self._with_aliases(each.key for each in aliases)

    def _active(self, keys: Iterable[Key]) -> bool:
        """Whether Dask has or wants the result of any."""
        tasks = self._scheduler.tasks
        return any(key in tasks and tasks[key].state in _ACTIVE for key in keys)

    def _unused(self, keys: Iterable[Key]) -> list[Key]:
        tasks = (self._scheduler.tasks[key] for key in self._alive(keys))
        idle = (task for task in tasks if task.state in ("released", "erred"))
        return [task.key for task in idle if not (task.dependents or task.who_wants)]

    def _forget(self, keys: Iterable[Key]) -> None:
        changes = dict.fromkeys(self._unused(keys), "forgotten")
        self._scheduler.transitions(changes, _new_stimulus())


def _spans(
    channels: tuple[Channel, ...], claims: dict[int, str]
) -> tuple[tuple[int, range | None], ...]:
    """A daemon of the first release, which gives no id, cannot read a range of maps either."""
    if len(channels) == 1 or not all(channel.id for channel in channels):
        return tuple((position, None) for position in range(len(channels)))
    positions = {channel.name: position for position, channel in enumerate(channels)}
    runs = ((name, list(maps)) for name, maps in groupby(sorted(claims), claims.__getitem__))
    return tuple((positions[name], range(maps[0], maps[-1] + 1)) for name, maps in runs)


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
