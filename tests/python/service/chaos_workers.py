"""The producers and consumers of a chaos run. Each writes what it does to a journal as it goes."""

import json
import os
import random
import time

import barge
from support.service import KIB, MIB, number_of, numbered

SIZES = [8, KIB, KIB, 20 * KIB, 50 * KIB, 300 * KIB, MIB, 3 * MIB]
PIPELINE = 6
# Every call here has a timeout of 2 s at most, and no fault lasts as long as that.
HANG_SECONDS = 30


class Journal:
    """A line is whole or absent, even if its writer is killed."""

    def __init__(self, path):
        self.path = path
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, event, **facts):
        line = json.dumps({"event": event, "at": time.monotonic()} | facts)
        os.write(self._fd, line.encode() + b"\n")

    def read(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def close(self):
        os.close(self._fd)


def _connect(socket):
    while True:
        try:
            return barge.connect(socket, 2)
        except barge.Error:
            time.sleep(0.01)


def _settle(journal, number, ticket, rng):
    """Follows a ticket to its end, and retries some that fail."""
    began = time.monotonic()
    while True:
        try:
            ticket.wait(0.5)
        except barge.Error as error:
            assert time.monotonic() - began < HANG_SECONDS, f"ticket {number} hangs"
            if not ticket.done or "still under way" in str(error):
                continue
            is_safe = not isinstance(error, barge.DataLost | barge.DaemonUnavailable)
            if is_safe and rng.random() < 0.5:
                journal.write("retried", number=number)
                began = time.monotonic()
                try:
                    ticket.retry(rng.uniform(0.1, 2))
                    continue
                except barge.Error as refusal:
                    is_safe = "did not answer" not in str(refusal)
                    is_safe &= not isinstance(refusal, barge.DaemonUnavailable)
            may_arrive = not is_safe or "may hold" in str(error)
            journal.write("failed", number=number, may_arrive=may_arrive, why=repr(error))
        else:
            journal.write("delivered", number=number)
        return


def produce(journal, socket, route, seed, first_number, stop):
    rng = random.Random(seed)
    client = _connect(socket)
    pending = []
    number = first_number
    while not stop.exists():
        number += 1
        size = rng.choice(SIZES)
        options = route | ({"device": "test:0"} if rng.random() < 0.25 else {})
        journal.write("sending", number=number, size=size)
        try:
            timeout = rng.choice([0.05, 0.5, 2, 2])
            pending.append(
                (number, client.send(numbered(number, size), timeout=timeout, **options))
            )
        except barge.Error as error:
            may_arrive = "may or may not" in str(error)
            journal.write("failed", number=number, may_arrive=may_arrive, why=repr(error))
            time.sleep(0.02)
        if len(pending) >= PIPELINE:
            while len(pending) > PIPELINE // 2:
                _settle(journal, *pending.pop(0), rng)
            time.sleep(rng.uniform(0, 0.04))
    for waiting in pending:
        _settle(journal, *waiting, rng)


def consume(journal, socket, name, ack, seed, stop):
    """Once `stop` exists, it goes on until the name is empty."""
    rng = random.Random(seed)
    client = _connect(socket)
    while True:
        is_ending = stop.exists()
        try:
            table = client.recv(name, 0.3, ack=ack)
            number = number_of(table)
            journal.write("received", number=number, size=table["x"].data.nbytes)
            if ack:
                table.ack()
            journal.write("taken", number=number)
        except barge.DataLost as error:
            journal.write("lost", why=repr(error))
        except barge.Error as error:
            if is_ending and isinstance(error, barge.Timeout) and not client.list(name):
                return
            time.sleep(0.01)
        table = None
        # A reader that falls behind makes tables spill.
        if not is_ending and rng.random() < 0.02:
            time.sleep(rng.uniform(0, 0.7))
