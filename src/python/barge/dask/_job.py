"""What the tasks of a shuffle do: a put for each input partition, a barrier, and reads."""

import contextlib
import functools
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from distributed import Reschedule

from barge.dask import _frames
from barge.dask._protocol import Key, Run, Sealed
from barge.dask._side import Side
from barge.dask._worker import Agent, current_agent
from barge.errors import DaemonUnavailable, DataLost, PeerUnavailable, Timeout
from barge.shuffling import Shuffle

_COMMITTED_TIMEOUT = 10.0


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


@contextlib.contextmanager
def _rerun_on_loss(agent: Agent, run: Run) -> Iterator[None]:
    try:
        yield
    except (DaemonUnavailable, DataLost, PeerUnavailable, Timeout) as error:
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
        with (
            _rerun_on_loss(agent, run),
            agent.open(run, channel).writer(number, timeout=agent.timeout) as writer,
        ):
            writer.put(encoded.data, partition_ids=encoded.partition_ids)
    return Written(job.name, run.name, key)


def barrier(is_kept: bool, *maps: Written) -> Sealed:
    agent, key = current_agent()
    written = defaultdict(list)
    for _, run, task in maps:
        written[run].append(task)
    answer = agent.ask("seal", maps[0].job, key, dict(written), is_kept)
    if answer is None:
        raise Reschedule
    sealed: Sealed = answer[0]
    claims = answer[1]
    with _rerun_on_loss(agent, sealed.run):
        for channel in sealed.channels:
            shuffle = agent.open(sealed.run, channel)
            # Each map that had no rows for this channel commits none.
            for number in range(channel.maps):
                if claims.get(number) != channel.name:
                    shuffle.writer(number, timeout=agent.timeout).commit()
            _check_committed(shuffle)
    return sealed


def _check_committed(shuffle: Shuffle) -> None:
    """Fails soon if a map is missing, where reads would wait for it."""
    shuffle.sizes(_COMMITTED_TIMEOUT)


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
    with _rerun_on_loss(agent, sealed.run):
        for channel in sealed.channels:
            shuffle = agent.open(sealed.run, channel, _check_committed)
            pieces += _frames.read(shuffle, channel, side, partition, agent.timeout)
    return _frames.join(pieces, side)
