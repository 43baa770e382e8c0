"""A simulated GPU that fails halfway through one table, while others are stored or on their way."""

from collections.abc import Callable
from typing import Any

import pytest
from gpu_support import use_gpu_or_simulator

import barge
from support import HAS_GPU, eventually
from support.service import MIB, Daemon, Site, freeze, link, number_of, numbered, thaw

pytestmark = pytest.mark.skipif(HAS_GPU, reason="only the simulator can be made to fail")

Client = Callable[..., Any]
SIZE = 6 * MIB
# Tables by their numbers. Both daemons store the first two. The rest go from `a` to `b` together.
STORED_ON_HOST, STORED_ON_GPU, BEFORE, VICTIM, AFTER, FROM_HOST = range(1, 7)
IN_FLIGHT = BEFORE, VICTIM, AFTER, FROM_HOST
STAGED = "tcp+staged"


# What the client does.

_tickets: dict[int, barge.Ticket] = {}


def start(socket: str, to: str | None, number: int) -> None:
    device = "cpu" if number in (STORED_ON_HOST, FROM_HOST) else "cuda:0"
    table = numbered(number, SIZE)
    _tickets[number] = barge.connect(socket).send(table, f"t{number}", to, 40, device=device)


def finish(number: int) -> str:
    return _tickets[number].wait().path


def retry(number: int) -> str:
    return _tickets[number].retry().wait().path


def take(socket: str, number: int) -> int:
    return number_of(barge.connect(socket).recv(f"t{number}", 20, device="cpu"))


def look(socket: str, number: int) -> int:
    return number_of(barge.connect(socket).get(f"t{number}", 20, device="cpu"))


# What the tests do from outside.


@pytest.fixture(autouse=True)
def _simulator(monkeypatch: pytest.MonkeyPatch) -> None:
    use_gpu_or_simulator(monkeypatch)


def set_fault(node: Daemon, kind: str, number: int) -> None:
    """Fails the daemon's next copy of the word in the middle of that table."""
    values = numbered(number, SIZE)["x"]
    word = values[len(values) // 2 + 1000].tobytes()
    node.file.with_suffix(".fault").write_bytes(f"{kind} ".encode() + word)


def pair(site: Site, client: Client, path: str, **variables: str) -> tuple[Daemon, Daemon]:
    """A sender and a receiver whose GPU tables take `path`. Each stores two tables."""
    # Releasing an idle slab would meet a fatal error too, and hide a transfer that had missed it.
    settings = {"gpu_sharing": "ipc", "idle_release": "600s"}
    if path == STAGED:
        settings["ucx_transports"] = "tcp"
    for name in "ab":
        fault = {"CUDA_SIM_COPY_FAULT": str(site.folder / f"{name}.fault")}
        node = site.one(variables={"CUDA_VISIBLE_DEVICES": "0"} | fault | variables, **settings)
        for number in STORED_ON_HOST, STORED_ON_GPU:
            client(start, node.socket, None, number)
    a, b = link(*site.daemons)
    return a, b


def send_together(client: Client, a: Daemon, b: Daemon, failing: Daemon, kind: str) -> None:
    """Returns once the victim's copy has failed."""
    freeze(b.pid)
    for number in IN_FLIGHT:
        client(start, a.socket, b.name, number)
    set_fault(failing, kind, VICTIM)
    thaw(b.pid)
    eventually(lambda: not failing.file.with_suffix(".fault").exists())


def assert_intact(client: Client, node: Daemon, *numbers: int) -> None:
    assert [client(take, node.socket, number) for number in numbers] == list(numbers)


def restart_after_fatal_error(client: Client, node: Daemon) -> None:
    """It saves the table in its host memory, and reports the one on its GPU as lost."""
    assert node.process.wait(30) == 1
    (line,) = (line for line in node.log().splitlines() if "event=gpu_failed" in line)
    assert "ECC_UNCORRECTABLE" in line
    node.start()
    assert_intact(client, node, STORED_ON_HOST)
    with pytest.raises(barge.DataLost):
        client(take, node.socket, STORED_ON_GPU)


def fate(client: Client, receiver: Daemon, number: int) -> str:
    """Whether a table failed with the GPU's error, arrived whole, or was lost after it arrived."""
    try:
        client(finish, number)
    except barge.DeviceError as error:
        if "ECC_UNCORRECTABLE" not in str(error) or receiver.connect().list(f"t{number}"):
            raise
        return "failed"
    try:
        assert_intact(client, receiver, number)
    except barge.DataLost:
        return "lost"
    return "arrived"


@pytest.mark.parametrize(("end", "call"), [("sender", "DtoH"), ("receiver", "HtoD")])
def test_a_refused_staged_copy_fails_its_ticket_alone(
    site: Site, client: Client, end: str, call: str
) -> None:
    a, b = pair(site, client, STAGED)
    send_together(client, a, b, a if end == "sender" else b, "refused")
    with pytest.raises(barge.DeviceError, match=f"cuMemcpy{call}.*CUDA_ERROR_UNKNOWN"):
        client(finish, VICTIM)
    assert client(finish, BEFORE) == client(finish, AFTER) == STAGED
    assert client(finish, FROM_HOST) == "tcp"
    assert not b.connect().list(f"t{VICTIM}")
    assert "peer_down" not in a.log() + b.log()
    assert_intact(client, a, STORED_ON_HOST, STORED_ON_GPU)
    assert_intact(client, b, STORED_ON_HOST, STORED_ON_GPU, BEFORE, AFTER, FROM_HOST)
    assert client(retry, VICTIM) == STAGED
    assert_intact(client, b, VICTIM)
    for node in a, b:
        node.await_empty()


def test_a_refused_cuda_ipc_copy_is_tried_again(site: Site, client: Client) -> None:
    a, b = pair(site, client, "cuda_ipc")
    send_together(client, a, b, b, "refused")
    assert [client(finish, number) for number in IN_FLIGHT] == [*["cuda_ipc"] * 3, "sysv"]
    assert "UCX could not move a chunk" in b.log()
    assert_intact(client, a, STORED_ON_HOST, STORED_ON_GPU)
    assert_intact(client, b, STORED_ON_HOST, STORED_ON_GPU, *IN_FLIGHT)
    for node in a, b:
        node.await_empty()


@pytest.mark.parametrize("path", [STAGED, "cuda_ipc"])
def test_a_receivers_fatal_error_costs_only_the_tables_of_its_gpu(
    site: Site, client: Client, path: str
) -> None:
    a, b = pair(site, client, path)
    send_together(client, a, b, b, "fatal")
    restart_after_fatal_error(client, b)
    fates = {number: fate(client, b, number) for number in IN_FLIGHT}
    # If the receiver exits before it has told the cause, the table is sent to the new daemon.
    assert fates[VICTIM] in ("failed", "arrived")
    assert fates[FROM_HOST] == "arrived"
    assert "moved nothing" not in a.log() + b.log()
    assert_intact(client, a, STORED_ON_HOST, STORED_ON_GPU)
    client(start, a.socket, b.name, VICTIM)
    assert client(finish, VICTIM) == path
    assert_intact(client, b, VICTIM)


def test_a_senders_fatal_error_fails_a_staged_ticket_with_its_cause(
    site: Site, client: Client
) -> None:
    a, b = pair(site, client, STAGED)
    send_together(client, a, b, a, "fatal")
    fates = {number: fate(client, b, number) for number in IN_FLIGHT}
    assert (fates[VICTIM], fates[FROM_HOST]) == ("failed", "arrived")
    assert "lost" not in fates.values()
    restart_after_fatal_error(client, a)
    assert_intact(client, b, STORED_ON_HOST, STORED_ON_GPU)


def test_a_senders_fatal_error_gives_a_reader_by_cuda_ipc_no_wrong_row(
    site: Site, client: Client
) -> None:
    """The sender copies nothing on this path, so it is a local read that ruins its context."""
    stop = site.folder / "stop"
    a, b = pair(site, client, "cuda_ipc", CUDA_SIM_STOPS_IF_EXISTS=str(stop))
    stop.touch()
    client(start, a.socket, b.name, VICTIM)
    eventually(lambda: not stop.exists())
    for number in AFTER, FROM_HOST:
        client(start, a.socket, b.name, number)
    set_fault(a, "fatal", STORED_ON_GPU)
    with pytest.raises(barge.DeviceError, match="ECC_UNCORRECTABLE"):
        client(look, a.socket, STORED_ON_GPU)
    thaw(b.pid)
    fates = {number: fate(client, b, number) for number in (VICTIM, AFTER, FROM_HOST)}
    assert fates[FROM_HOST] == "arrived"
    assert "lost" not in fates.values()
    restart_after_fatal_error(client, a)
    assert_intact(client, b, STORED_ON_HOST, STORED_ON_GPU)
