"""The connection to this node's daemon."""

import builtins
from collections.abc import Generator, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from barge import _arguments, _barge, streams
from barge._arguments import DEFAULT_TIMEOUT, Hash, Names, Path, Rows, Validation
from barge._data import ARROW_TABLES, Metadata, as_data
from barge._interop.trees import as_targets
from barge.drafts import Draft, Members, as_members
from barge.errors import Error, InvalidInput, WrongType
from barge.shuffling import DEFAULT_TTL, Shuffle, as_schema, with_nodes
from barge.table import Table

if TYPE_CHECKING:
    from barge.aio import AsyncClient, AsyncTicket

Row = dict[str, Any]

_WANTED = ("name", "version", "after", "columns", "rows", "source", "device", "copy", "validate")


class Result(NamedTuple):
    """How a send has ended at one destination. `error` is None if the table was delivered."""

    version: int
    path: str
    error: Error | None


class Ticket:
    """Follows one table's delivery, which goes on if the ticket is dropped."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _barge.Ticket) -> None:
        self._handle = handle

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once every destination holds the table, or raises the reason why one does not.

        The delivery has its own deadline. If only this wait times out, it goes on.
        """
        self._handle.wait(timeout)
        return self

    def retry(self, timeout: float | None = DEFAULT_TIMEOUT) -> Self:
        """Sends a failed table again, to the destinations that lack it, with a new deadline."""
        self._handle.retry(timeout)
        return self

    def cancel(self) -> None:
        """Stops the delivery. `wait` then raises `Interrupted`, unless it was too late."""
        self._handle.cancel()

    @property
    def aio(self) -> "AsyncTicket":
        """`wait`, `retry` and `cancel` as coroutines."""
        from barge.aio import AsyncTicket

        return AsyncTicket(self)

    def __await__(self) -> Generator[Any, None, "Ticket"]:
        return self.aio.wait().__await__()

    @property
    def done(self) -> bool:
        """Whether the delivery has ended, well or badly."""
        return self._handle.done

    @property
    def path(self) -> str:
        """As in "local", "tcp", "cuda_ipc" and "tcp+staged"; empty until it is delivered.

        It is "superseded" if newer versions took its place while it waited for a slow peer.
        """
        return self._handle.path

    @property
    def packed_by(self) -> str:
        """Either "daemon" or "client", or "none" if the table was sent from where it lay."""
        return self._handle.packed_by

    @property
    def version(self) -> int:
        """The table's version at its first destination; 0 until it is delivered."""
        return self._handle.version

    @property
    def results(self) -> dict[str, Result]:
        """The outcome at each destination where there is one so far, by the node's name."""
        return {row[0]: Result(*row[1:]) for row in self._handle.results}

    def __repr__(self) -> str:
        return f"<barge.Ticket, {'done' if self.done else 'pending'}>"


def _version(given: int | None) -> int:
    if given == 0:
        raise InvalidInput("versions start at 1")
    return given or 0


def _span(what: str, seconds: float) -> float:
    if isinstance(seconds, int | float) and not seconds > 0:
        raise InvalidInput(f"{what} must be above zero, or None")
    return seconds


class Client:
    """A connection that any number of threads may use at once, and that survives a fork.

    Timeouts are in seconds: 0 does not wait, and None waits without end.
    """

    __slots__ = ("__weakref__", "_held")

    def __init__(self, handle: _barge.Client) -> None:
        self._held: _barge.Client | None = handle

    @property
    def _handle(self) -> _barge.Client:
        held = self._held
        if held is None:
            raise InvalidInput("the client has been closed")
        return held

    @property
    def socket(self) -> str:
        return self._handle.socket

    @property
    def name(self) -> str:
        """The daemon's name, by which its peers know it."""
        return self._handle.daemon_name

    @property
    def aio(self) -> "AsyncClient":
        """Each call that waits, as a coroutine. A cancelled `recv` takes no table."""
        from barge.aio import AsyncClient

        return AsyncClient(self)

    def send(
        self,
        data: Any,
        name: str,
        to: Names | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        keep: int | None = None,
        device: object = None,
        metadata: Metadata | None = None,
        pack: Literal["auto", "daemon", "client"] = "auto",
        validate: Validation = "bounds",
        stream: int | None = None,
        version: int | None = None,
        deadline: float | None = None,
        ttl: float | None = None,
        max_depth: int | None = None,
        durable: bool = False,
    ) -> Ticket:
        """Appends a table to `name`, here or on the peers `to`. Returns once `data` may be reused.

        `data` has an Arrow capsule method, or is a sparse array, or a dict of DLPack tensors, Arrow
        arrays and lists of `str`, or dicts, lists and scalars around those. GPU tensors are read
        after the work on their library's current stream, or on the one whose handle is `stream`.

        `deadline` is for delivery: by default `timeout`, or 60 s if that is 0. At each destination:

        - `version` is the table's number, and must exceed the name's newest there.
        - `keep` drops all but the newest N versions, even those that still wait for a slow peer.
        - `ttl` drops the table so long after it arrives. Whoever holds it keeps it.
        - `max_depth` keeps the table out, and its ticket open, until the name holds fewer.
        - `durable` keeps the ticket open until the table is on disk, where it outlasts a crash.
        """
        if keep == 0:
            raise InvalidInput("keep must be 1 or more, or None to keep every version")
        if max_depth == 0:
            raise InvalidInput("max_depth must be 1 or more, or None for no limit")
        peers = to if to is None or type(to) is str else _arguments.names(to)
        if peers == ():
            raise InvalidInput("`to` names no peer; None keeps the table on this node")
        if type(data) is not dict and type(data) not in ARROW_TABLES and streams.is_reader(data):
            data = streams.read_for_send(self._handle, data, device)
        described = as_data(data, metadata, stream)
        # A small send takes microseconds, so an option that is absent costs no call.
        handle = self._handle.send(
            described,
            name,
            peers,
            timeout,
            keep or 0,
            device,
            pack,
            validate,
            0 if version is None else _version(version),
            max_depth or 0,
            durable,
            0 if ttl is None else _span("ttl", ttl),
            0 if deadline is None else _span("deadline", deadline),
        )
        return Ticket(handle)

    def allocate(
        self, members: Members, timeout: float | None = DEFAULT_TIMEOUT, *, device: object = None
    ) -> Draft:
        """Gives tensors in the daemon's memory, to be written and then sent without a copy.

        `members` maps each name to a shape and a type, as in `{"x": ((rows, 8), "float32")}`. The
        values are arbitrary until they are written. `device` is the host by default.
        """
        return Draft(self, self._handle.allocate(as_members(members), timeout, device))

    def get(
        self,
        name: str,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        version: int | None = None,
        after: int | None = None,
        columns: Names | None = None,
        rows: Rows | None = None,
        source: str | None = None,
        device: object = None,
        copy: bool = False,
        into: Any = None,
        validate: Validation = "bounds",
    ) -> Table:
        """Shares the newest table of `name`, read-only, waiting for one if there is none.

        `after` waits for a version above that one. `source` pulls from that peer, which sends only
        the `columns` and `rows` asked for. `copy` gives a private table that may be written.
        `into` also fills the caller's tensors, as `Table.copy_into` does.
        """
        part = _arguments.names(columns), _arguments.rows(rows)
        how = (*part, _version(version), source, copy, False, after or 0, as_targets(into))
        return Table(self._handle.get(name, timeout, device, validate, *how))

    def get_many(
        self, items: Iterable[str | Mapping[str, Any]], timeout: float | None = DEFAULT_TIMEOUT
    ) -> builtins.list[Table]:
        """Gets several tables at once, with one request to each peer. It gives all or none.

        Each item is a name, or a dict of the arguments of `get` without `timeout`.
        """
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise WrongType(f"expected a list of names or dicts, not {type(items).__name__}")
        wanted = tuple(self._wanted(index, item) for index, item in enumerate(items))
        return [Table(handle) for handle in self._handle.get_many(wanted, timeout)]

    def _wanted(self, index: int, item: str | Mapping[str, Any]) -> tuple[Any, ...]:
        given: Mapping[str, Any] = {"name": item} if isinstance(item, str) else item
        if not isinstance(given, Mapping):
            raise WrongType(f"item {index} must be a name or a dict, not {type(item).__name__}")
        if unknown := [key for key in given if key not in _WANTED]:
            raise InvalidInput(f"item {index} has {unknown[0]!r}; it may have {', '.join(_WANTED)}")
        if "name" not in given:
            raise InvalidInput(f"item {index} has no name")
        return _arguments.record(self._handle, lambda handle: Client(handle).get(**given))[1]

    def recv(
        self,
        name: str,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        columns: Names | None = None,
        rows: Rows | None = None,
        device: object = None,
        ack: bool = False,
        into: Any = None,
        validate: Validation = "bounds",
    ) -> Table:
        """Takes the oldest table of `name`, which the caller may then write.

        With `ack` it is read-only, and goes back to its place unless `Table.ack` is called.
        `into` also fills the caller's tensors. If they do not fit, the table stays in its name.
        """
        part = _arguments.names(columns), _arguments.rows(rows)
        how = (*part, 0, None, False, ack, 0, as_targets(into))
        return Table(self._handle.recv(name, timeout, device, validate, *how))

    def send_stream(
        self,
        source: Any,
        name: str,
        to: Names | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        max_bytes: int | None = None,
        max_depth: int | None = None,
    ) -> Ticket:
        """Sends an Arrow stream, a data set or an iterable of data, of any length.

        It returns once all is delivered, and waits while the consumer is behind: up to `timeout`
        for each table. Batches above `max_bytes` are cut between rows. Whatever it raises also
        fails the stream at the consumer.
        """
        how = streams.producer_arguments(to, timeout, device, max_bytes, max_depth)
        return Ticket(streams.send(self._handle, source, name, how))

    def recv_stream(
        self,
        name: str,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        producers: int = 1,
        patience: float | None = 5,
        device: object = None,
        validate: Validation = "bounds",
    ) -> streams.Stream:
        """The tables of a stream, until `producers` have ended. It waits only when it is read.

        `timeout` is for each table, and `patience` for a producer's node that is out of reach.
        """
        how = timeout, patience, producers, device, validate, False, False
        return streams.Stream(_barge.open_consumer(self._handle, name, *how))

    def shuffle(
        self,
        name: str,
        schema: Any,
        keys: Names | None = None,
        *,
        partitions: int,
        maps: int,
        hash: Hash = "spark",
        owners: Names | None = None,
        ttl: float | None = DEFAULT_TTL,
        timeout: float | None = DEFAULT_TIMEOUT,
        create: bool = False,
        replicas: int | None = None,
    ) -> Shuffle:
        """Makes a shuffle. With `create` its name must be free, and the tasks join it by its `id`.

        Without `create` this joins a shuffle that has the name and the same parameters, so a late
        task may make a dropped one anew. `replicas` nodes hold each partition; by default one.

        `schema` is an Arrow schema, or any table that has it. Without `keys`, each put gives
        partition ids or splits. Partition p belongs to the node `owners[p % len(owners)]`; by
        default they are spread over this node and its live peers. `ttl` seconds after its creation,
        every node drops it.
        """
        nodes = _arguments.names(owners)
        if nodes == ():
            raise InvalidInput("`owners` names no node; None spreads the partitions over all")
        if isinstance(replicas, Integral) and replicas < 1:
            raise InvalidInput(f"the number of replicas must lie between 1 and 8, not {replicas}")
        shape = _arguments.names(keys), partitions, maps, hash, nodes
        terms = ttl, timeout, replicas or 0, create
        return Shuffle(self._handle.shuffle(name, as_schema(schema), *shape, *terms))

    def join_shuffle(self, id: str, timeout: float | None = DEFAULT_TIMEOUT) -> Shuffle:
        """Joins the shuffle whose `id` this is, from any node. It never creates one.

        It raises `DataLost` if that shuffle was dropped or has expired.
        """
        return Shuffle(self._handle.join_shuffle(id, timeout))

    def shuffles(self, name: str | None = None, *, prefix: str | None = None) -> builtins.list[Row]:
        """A dict for each shuffle of the cluster, or of one name, id or prefix.

        Its `nodes` has a dict for each node. Peers that do not answer are named in `unanswered`.
        """
        return with_nodes(self._handle.shuffles(name, prefix, 0, True))

    def drop_shuffle(self, name: str) -> None:
        """Frees the shuffle that has this name, on every node. It is an error if none has."""
        self._handle.drop_shuffle(name)

    def drop(
        self,
        name: str | None = None,
        version: int | None = None,
        *,
        prefix: str | None = None,
        everywhere: bool = False,
    ) -> int:
        """Removes one version or all, and returns how many. Whoever holds a table keeps it.

        It takes one name, or every name that starts with `prefix`. `everywhere` drops on every peer
        too. If one of them fails, it raises that error after dropping on the rest.
        """
        if name is None and prefix is None:
            raise WrongType("drop needs a name or a prefix")
        return self._handle.drop(name, prefix, _version(version), everywhere)

    def list(
        self, name: str | None = None, *, prefix: str | None = None, everywhere: bool = False
    ) -> builtins.list[Row]:
        """A dict for each table of one name, of a prefix or of all, oldest first within a name.

        `everywhere` adds the tables of every peer, and gives each row a `node`.
        """
        return self._handle.list(name, prefix, 0, everywhere)

    def describe(self, name: str, version: int | None = None) -> builtins.list[Row]:
        """A dict for each column of a table, at any depth, without mapping it."""
        return self._handle.describe(name, _version(version))

    def stats(self) -> Row:
        """The daemon's state and counters."""
        return self._handle.stats()[0]

    def peers(self) -> builtins.list[Row]:
        """A dict for each peer."""
        return self._handle.peers()

    def add_peer(self, name: str, address: str) -> None:
        """`address` is HOST:PORT. Adding a known name changes its address."""
        self._handle.add_peer(name, address)

    def remove_peer(self, name: str) -> None:
        self._handle.remove_peer(name)

    def drain(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Makes the daemon refuse new tables, finish those under way and hand over its shuffles."""
        self._handle.drain(timeout)

    def resume(self) -> None:
        """Lets a drained daemon accept tables again."""
        self._handle.resume()

    def close(self) -> None:
        """Calls that other threads are waiting in raise `Interrupted`, and take no table.

        Tables, tickets and shuffles stay valid.
        """
        held, self._held = self._held, None
        if held is not None:
            held.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return connect, (self.socket,)

    def __repr__(self) -> str:
        if self._held is None:
            return "<barge.Client, closed>"
        return f"<barge.Client of {self.name!r} at {self.socket}>"


def connect(socket: Path | None = None, timeout: float | None = DEFAULT_TIMEOUT) -> Client:
    """Connects to `socket`, or else to $BARGE_SOCKET, or else to the daemon's default.

    `timeout` also bounds the later calls that take none.
    """
    return Client(_barge.connect(None if socket is None else _arguments.path(socket), timeout))
