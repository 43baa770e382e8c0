"""What the tasks of a shuffle do: a put for each input partition, a barrier, and reads."""

import functools
import pickle
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from distributed import Reschedule

from barge.dask import _frames
from barge.dask._protocol import LOSSES, Channel, Key, Run, Sealed
from barge.dask._side import Side
from barge.dask._worker import Agent, check_committed, current_agent
from barge.errors import DaemonUnavailable
from barge.shuffling import Shuffle

_Result = TypeVar("_Result")


class Job(NamedTuple):
    name: str
    side: Side
    partitions: int
    replicas: int


class Written(NamedTuple):
    """A put's result."""

    job: str
    run: str
    key: Key


class Reading(NamedTuple):
    sides: tuple[Side, ...]
    finish: Callable[[list[Any], list[bool]], Any] | None


@functools.lru_cache(maxsize=32)
def _load(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _use(agent: Agent, run: Run, channel: Channel, work: Callable[[Shuffle], _Result]) -> _Result:
    """Does `work`, which may be done twice. If rows are lost, the task waits for a new run."""
    try:
        try:
            return work(agent.open(run, channel))
        except DaemonUnavailable:
            if channel.replicas == 1:
                raise
        agent.ask("readmit", agent.address)
        return work(agent.open(run, channel))
    except LOSSES as error:
        agent.ask("lose", run, str(error))
        raise Reschedule from None


def put(pickled: bytes, number: int, frame: Any) -> Written:
    job: Job = _load(pickled)
    agent, key = current_agent()
    encoded = _frames.encode(frame, job.side, job.partitions, job.replicas)
    answer = agent.ask("claim", job.name, agent.address, key, number, encoded and encoded.channel)
    if answer is None:
        raise Reschedule
    run, channel = answer
    if encoded:
        _use(agent, run, channel, functools.partial(_write, encoded, number, agent.timeout))
    return Written(job.name, run.name, key)


def _write(encoded: _frames.Encoded, number: int, timeout: float, shuffle: Shuffle) -> None:
    with shuffle.writer(number, timeout=timeout) as writer:
        writer.put(encoded.data, partition_ids=encoded.partition_ids)


def barrier(is_kept: bool, *maps: Written) -> Sealed:
    agent, key = current_agent()
    written = defaultdict(list)
    for _, run, task in maps:
        written[run].append(task)
    answer = agent.ask("seal", maps[0].job, key, dict(written), is_kept)
    if answer is None:
        raise Reschedule
    sealed: Sealed = answer[0]
    claims: dict[int, str] = answer[1]
    for channel in sealed.channels:
        idle = [number for number in range(channel.maps) if claims.get(number) != channel.name]
        _use(agent, sealed.run, channel, functools.partial(_complete, idle, agent.timeout))
    return sealed.completed()


def _complete(idle: list[int], timeout: float, shuffle: Shuffle) -> None:
    """Each map that had no rows for this channel commits none."""
    for number in idle:
        shuffle.writer(number, timeout=timeout).commit()
    check_committed(shuffle)


def read(pickled: bytes, partition: int, *barriers: Sealed) -> Any:
    reading: Reading = _load(pickled)
    agent, _ = current_agent()
    _frames.check_keys_meet(channel for sealed in barriers for channel in sealed.channels)
    frames = [
        _read_side(agent, sealed, side, partition)
        for sealed, side in zip(barriers, reading.sides, strict=True)
    ]
    if reading.finish is None:
        return frames[0]
    return reading.finish(frames, [bool(sealed.channels) for sealed in barriers])


def _read_side(agent: Agent, sealed: Sealed, side: Side, partition: int) -> Any:
    pieces = []
    for position, maps in sealed.spans:
        channel = sealed.channels[position]
        work = functools.partial(_frames.read, channel, side, partition, maps, agent.timeout)
        pieces += _use(agent, sealed.run, channel, work)
    return _frames.join(pieces, side)
