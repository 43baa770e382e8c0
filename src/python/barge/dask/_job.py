"""The tasks of one shuffle, or of the two shuffles of a merge, and their graph."""

import contextlib
import functools
import pickle
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import dask.dataframe as dd
from dask.task_spec import Task, TaskRef
from distributed import Reschedule

from barge.dask import _frames
from barge.dask._protocol import Key, Run, Sealed
from barge.dask._side import Side
from barge.dask._worker import Agent, current_agent
from barge.errors import DaemonUnavailable, DataLost, InvalidInput, PeerUnavailable, Timeout
from barge.shuffling import Shuffle

_MOST_PARTITIONS = 1 << 20
_COMMITTED_TIMEOUT = 10.0


class Job(NamedTuple):
    name: str
    sides: tuple[Side, ...]
    partitions: int
    finish: Callable[..., Any] | None
    """Makes an output partition from that partition of each side."""


def build(
    label: str,
    inputs: Sequence[tuple[Any, Side]],
    partitions: int,
    meta: Any,
    finish: Callable[..., Any] | None = None,
) -> Any:
    """The Dask DataFrame that a job gives. Each input's frame has been optimised."""
    if not isinstance(partitions, int) or not 1 <= partitions <= _MOST_PARTITIONS:
        raise InvalidInput(
            f"npartitions must lie between 1 and {_MOST_PARTITIONS}, not {partitions!r}"
        )
    name = uuid.uuid4().hex
    # As bytes, it costs the scheduler next to nothing to send with each task.
    job = cloudpickle.dumps(Job(name, tuple(side for _, side in inputs), partitions, finish))
    graph = _Graph(name)
    maps: list[Key] = []
    for side, (frame, _) in enumerate(inputs):
        graph.update(frame.__dask_graph__())
        for number, source in enumerate(frame.__dask_keys__()):
            maps.append((f"barge-put-{name}", len(maps)))
            graph[maps[-1]] = Task(maps[-1], _put, job, side, number, TaskRef(source))
    barrier = f"barge-barrier-{name}"
    graph[barrier] = Task(barrier, _barrier, job, *map(TaskRef, maps))
    reads = [(f"barge-read-{name}", partition) for partition in range(partitions)]
    for key in reads:
        graph[key] = Task(key, _read, job, key[1], TaskRef(barrier))
    return dd.from_graph(graph, meta, (None,) * (partitions + 1), reads, f"barge-{label}")


class _Graph(dict[Key, Any]):
    """Spares Dask from hashing every task, and the data in them, to name the result."""

    def __init__(self, token: str = "") -> None:
        self._token = token

    def __dask_tokenize__(self) -> str:
        return self._token


@functools.lru_cache(maxsize=8)
def _load(job: bytes) -> Job:
    loaded: Job = pickle.loads(job)
    return loaded


@contextlib.contextmanager
def _rerun_on_loss(agent: Agent, job: Job, run: Run) -> Iterator[None]:
    try:
        yield
    except (DaemonUnavailable, DataLost, PeerUnavailable, Timeout) as error:
        agent.ask("lose", job.name, run, str(error))
        raise Reschedule from None


def _put(pickled: bytes, side: int, number: int, frame: Any) -> tuple[str, Key]:
    job = _load(pickled)
    agent, key = current_agent()
    encoded = _frames.encode(frame, job.sides[side], side, job.partitions)
    run = agent.ask("claim", job.name, key, number, encoded and encoded.channel)
    if run is None:
        raise Reschedule
    if encoded:
        with (
            _rerun_on_loss(agent, job, run),
            agent.open(run, encoded.channel).writer(number, timeout=agent.timeout) as writer,
        ):
            writer.put(encoded.data, partition_ids=encoded.partition_ids)
    return run.name, key


def _barrier(pickled: bytes, *maps: tuple[str, Key]) -> Sealed:
    job = _load(pickled)
    agent, key = current_agent()
    written = defaultdict(list)
    for run, task in maps:
        written[run].append(task)
    answer = agent.ask("seal", job.name, key, dict(written))
    if answer is None:
        raise Reschedule
    sealed: Sealed = answer[0]
    claims = answer[1]
    _frames.check_keys_meet(sealed.channels)
    with _rerun_on_loss(agent, job, sealed.run):
        for channel in sealed.channels:
            shuffle = agent.open(sealed.run, channel)
            # Each map that had no rows for this channel commits none.
            for number in range(channel.maps):
                if claims.get((channel.side, number)) != channel.name:
                    shuffle.writer(number, timeout=agent.timeout).commit()
            _check_committed(shuffle)
    return sealed


def _check_committed(shuffle: Shuffle) -> None:
    """Fails soon if every owner has restarted, where reads of the empty shuffle would wait."""
    shuffle.sizes(_COMMITTED_TIMEOUT)


def _read(pickled: bytes, partition: int, sealed: Sealed) -> Any:
    job = _load(pickled)
    agent, _ = current_agent()
    pieces: list[list[Any]] = [[] for _ in job.sides]
    with _rerun_on_loss(agent, job, sealed.run):
        for channel in sealed.channels:
            shuffle = agent.open(sealed.run, channel, _check_committed)
            side = job.sides[channel.side]
            pieces[channel.side] += _frames.read(shuffle, channel, side, partition, agent.timeout)
    frames = [_frames.join(some, side) for some, side in zip(pieces, job.sides, strict=True)]
    del pieces
    return job.finish(*frames) if job.finish else frames[0]
