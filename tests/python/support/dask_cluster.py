"""A real Dask cluster on loopback, and ways to hold up, count and kill its tasks."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import dask
import distributed

import barge
import support


@contextlib.contextmanager
def start(workers, **options):
    """A client of worker processes named 0, 1 and so on, which find no daemon that runs."""
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"distributed.scheduler.allowed-failures": 10}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
            memory_limit=0,
            silence_logs=logging.ERROR,
            env={"BARGE_SOCKET": f"{folder}/absent.sock"},
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def two_nodes(worker):
    """Workers 0 and 2 share a daemon, as if they shared a host."""
    return "ab"[worker.name % 2]


def stats(daemons):
    """Each daemon's, by its name."""
    sockets = {contact.socket for contact in daemons.contacts().values()}
    rows = [barge.connect(socket).stats() for socket in sockets]
    return {row["name"]: row for row in rows}


def await_freed(client, daemons):
    def is_freed():
        held = ("shuffles", "host_bytes_used", "gpu_bytes_used", "spilled_bytes")
        return not any(row[name] for row in stats(daemons).values() for name in held)

    support.eventually(lambda: not client.cluster.scheduler.tasks)
    support.eventually(is_freed)


def kill_worker(client, address):
    """Returns once the scheduler has missed it. Its nanny starts another."""
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
    support.eventually(lambda: address not in client.cluster.scheduler.workers)


class Gate:
    """A step for `map_partitions` that records each call, and holds up some until `open`."""

    def __init__(self, folder, held=()):
        self.folder, self.held = Path(tempfile.mkdtemp(dir=folder)), set(held)

    def __call__(self, frame, partition_info):
        number = partition_info["number"]
        with (self.folder / "calls").open("a") as calls:
            calls.write(f"{number} {distributed.get_worker().address}\n")
        if number in self.held and not (self.folder / "open").exists():
            distributed.secede()
            while self.folder.exists() and not (self.folder / "open").exists():
                time.sleep(0.005)
        return frame

    def after(self, frame):
        return frame.map_partitions(self, meta=frame._meta)

    def open(self):
        (self.folder / "open").touch()

    def calls(self):
        """The partition and the worker of each call so far."""
        path = self.folder / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(int(number), worker) for number, worker in map(str.split, lines)]


@contextlib.contextmanager
def barrier_held(client, number):
    """Holds up the shuffle that is the number'th to finish its maps.

    Gives a function that waits for that, and names the worker that runs its barrier.
    """
    plugin = client.cluster.scheduler.plugins["barge"]
    seal, keys, is_open = plugin.seal, [], threading.Event()

    async def seal_later(name, key, *arguments):
        keys.append(key)
        if len(keys) == number:
            await asyncio.to_thread(is_open.wait)
        return await seal(name, key, *arguments)

    def await_worker():
        support.eventually(lambda: len(keys) >= number, 200)
        return client.cluster.scheduler.tasks[keys[number - 1]].processing_on.address

    plugin.seal = seal_later
    try:
        yield await_worker
    finally:
        is_open.set()
        del plugin.seal


def finished(client, word):
    """The worker that holds the result of each finished task whose name has that word."""
    held = client.run_on_scheduler(_holders)
    return {key: who for key, who in held if word in str(key)}


def _holders(dask_scheduler):
    tasks = dask_scheduler.tasks.values()
    return [(task.key, next(iter(task.who_has)).address) for task in tasks if task.who_has]
