"""Streams of tables: what can be sent as one, its consumer, and a producer for several ranks."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from barge import _arguments, _barge, sparse
from barge._arguments import DEFAULT_TIMEOUT, Names
from barge._data import as_data
from barge.errors import Error, InvalidInput, WrongType
from barge.errors import ProducerFailed as ProducerFailed
from barge.packing import pack
from barge.shuffling import Batches
from barge.table import Table

if TYPE_CHECKING:
    from barge.client import Client

Steps = Iterator[tuple[Callable[[Any], None], Any]]
AsReader = Callable[[Any], Any] | None

_NEVER_CUT = 1 << 62
_WHOLE_FORMS = ("__arrow_c_array__", "__arrow_c_device_array__", "__arrow_c_device_stream__")


class Stream:
    """Iterates over a stream's tables, once. It ends only if none is missing.

    Arrow consumers read it through `__arrow_c_stream__`. One thread at a time uses it.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: _barge.Consumer) -> None:
        self._handle = handle

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Table:
        table = self._handle.next()
        if table is None:
            raise StopIteration
        return Table(table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._handle.to_arrow()


def _is_a(source: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind))


def _is_whole(source: Any) -> bool:
    """Whether it is one batch, which `send` would read without asking for more."""
    return (
        isinstance(source, Mapping)
        or any(hasattr(type(source), form) for form in _WHOLE_FORMS)
        or _is_a(source, "polars", "DataFrame")
        or _is_a(source, "polars", "Series")
        or _is_a(source, "pandas", "DataFrame")
        or sparse.is_sparse(source)
    )


def is_reader(source: Any) -> bool:
    """Whether it is an Arrow stream whose batches may not be in memory yet."""
    kind = type(source)
    is_lazy = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "nbytes")
    return is_lazy and not _is_whole(source)


def _open(source: Any) -> object:
    try:
        return source.__arrow_c_stream__()
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InvalidInput(f"cannot read the {type(source).__name__}: {error}") from error


def read_for_send(client: _barge.Client, reader: Any, device: object) -> _barge.Data:
    return _barge.data_for_send(_arguments.unrecorded(client), device, _open(reader))


def _scan(dataset: Any) -> Iterable[Any]:
    """By default pyarrow reads hundreds of megabytes ahead of a slow consumer."""
    formats = sys.modules["pyarrow.dataset"]
    options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), formats.ParquetFileFormat):
        scan = dataset.format.default_fragment_scan_options
        scan.pre_buffer = False
        options["fragment_scan_options"] = scan
    try:
        parts = dataset.get_fragments()
    except ValueError:  # one with a filter does not give them
        parts = [dataset]
    else:
        options["schema"] = dataset.schema
    return itertools.chain.from_iterable(part.to_batches(**options) for part in parts)


def steps(producer: _barge.Producer, source: Any, as_reader: AsReader = None) -> Steps:
    """The calls that send `source`, each a method and its argument.

    `as_reader` makes a pyarrow reader of any other Arrow stream, which libbarge otherwise reads.
    """
    batches = source
    # pyarrow's are iterated, since its C stream does not check a batch against the schema.
    if _is_a(source, "pyarrow.dataset", "Scanner"):
        source = batches = source.to_reader()
    if _is_a(source, "pyarrow.dataset", "Dataset"):
        yield producer.declare, source.schema.__arrow_c_schema__()
        batches = _scan(source)
    elif _is_a(source, "pyarrow", "RecordBatchReader"):
        yield producer.declare, source.schema.__arrow_c_schema__()
    elif _is_whole(source):
        batches = [source]
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, Stream | Batches):
        if as_reader:
            yield from steps(producer, as_reader(source))
        else:
            yield producer.put_arrow, _open(source)
        return
    for batch in batches:
        yield from batch_steps(producer, batch, as_reader)
        del batch  # or it would stay in memory while the next is made


def batch_steps(producer: _barge.Producer, batch: Any, as_reader: AsReader) -> Steps:
    if not _is_whole(batch) and (is_reader(batch) or _is_a(batch, "pyarrow.dataset", "Dataset")):
        yield from steps(producer, batch, as_reader)
    else:
        yield producer.put, as_data(batch)


def reason(error: BaseException) -> str:
    return ascii(f"{type(error).__name__}: {error}")[1:-1]


def check_source(source: Any) -> None:
    is_arrow = hasattr(source, "__arrow_c_stream__") or hasattr(source, "to_batches")
    if isinstance(source, str | bytes) or not (
        isinstance(source, Iterable) or is_arrow or _is_whole(source)
    ):
        raise WrongType(
            f"expected an Arrow stream, a data set or an iterable, not {type(source).__name__}"
        )


def producer_arguments(
    to: Names | None,
    timeout: float | None,
    device: object,
    max_bytes: int | None,
    max_depth: int | None,
) -> tuple[Any, ...]:
    if 0 in (max_bytes, max_depth):
        raise InvalidInput("max_bytes and max_depth must be 1 or more, or None")
    return _arguments.names(to), timeout, device, max_bytes or 0, max_depth or 0, 0, False


def send(client: _barge.Client, source: Any, name: str, how: tuple[Any, ...]) -> _barge.Ticket:
    check_source(source)
    producer = _barge.open_producer(client, name, *how)
    try:
        for method, argument in steps(producer, source):
            method(argument)
            del argument
        return producer.end()
    except BaseException as error:
        producer.fail(reason(error))
        raise


def name_for_rank(name: str, rank: int, ranks: int) -> str:
    """It includes `ranks`, so that a consumer with another count of ranks takes no table."""
    if not 0 <= rank < ranks:
        raise InvalidInput(f"rank {rank} is not one of {ranks} ranks")
    return name if ranks == 1 else f"{name}/{rank}of{ranks}"


def take_turns(
    client: "Client", name: str, timeout: float | None, device: object = None
) -> _barge.Consumer:
    """One of the consumers of a `Producer`'s stream."""
    return _barge.open_consumer(
        client._handle, name, timeout, None, 1, device, "bounds", True, True
    )


def account_for(client: "Client", name: str, table: Table, timeout: float | None) -> bool:
    """Answers a table taken from a stream. True if it holds data, False if it ends a producer.

    The stream's next table must not be taken until this returns.
    """
    return take_turns(client, name, timeout).accept(table._handle) is not None


class Producer:
    """Feeds a `barge.torch.TableDataset`. One thread at a time uses it.

    `to` is the node of each rank, in order. With several ranks, every table's rows are shared out
    among them, so all take the same number of steps and no row is dropped or repeated. `put` waits
    while a rank has `prefetch` of this producer's tables still to take.

    As a context manager it ends the stream on a clean exit, and fails it on an exception.
    """

    def __init__(
        self,
        client: "Client",
        name: str,
        to: Names | None = None,
        *,
        prefetch: int = 4,
        device: object = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        nodes = (client.name,) if to is None else _arguments.names(to)
        if not nodes or prefetch < 1:
            raise InvalidInput("a producer needs at least one rank, and a prefetch of 1 or more")
        how = timeout, device, _NEVER_CUT, 0, prefetch, True
        self._destinations = [
            _barge.open_producer(
                client._handle, name_for_rank(name, rank, len(nodes)), (node,), *how
            )
            for rank, node in enumerate(nodes)
        ]
        self._next_extra = 0  # the rank that gets the next row left over
        self._has_ended = False

    def put(self, data: Any) -> None:
        """Returns once `data` may be reused.

        After a `Timeout` that says that nobody took a table, nothing of `data` was sent.
        """
        if self._has_ended:
            raise InvalidInput("the producer has ended")
        for destination in self._destinations:
            destination.wait()
        first, *others = zip(self._destinations, self._share_out(data), strict=True)
        first[0].put(as_data(first[1]))
        try:
            for destination, share in others:
                destination.put(as_data(share))
        except BaseException as error:
            # Some ranks have their share, so the put can be neither repeated nor left out.
            self.fail(f"{type(error).__name__}: {error}")
            raise

    def _share_out(self, data: Any) -> list[Any]:
        ranks = len(self._destinations)
        if ranks == 1:
            return [data]
        table = data if isinstance(data, Table) else pack(data)
        if table.kind != "table":
            raise InvalidInput("only tensors of one length can be shared out among ranks")
        each, extra = divmod(table.num_rows, ranks)
        sizes = [each + ((rank - self._next_extra) % ranks < extra) for rank in range(ranks)]
        self._next_extra = (self._next_extra + extra) % ranks
        bounds = itertools.accumulate(sizes, initial=0)
        return [table.copy(rows=rows) for rows in itertools.pairwise(bounds)]

    def close(self) -> None:
        """Ends this producer's part of the stream, once every table is known to have arrived."""
        if self._has_ended:
            return
        try:
            for destination in self._destinations:
                destination.flush()
        except Error as error:
            self.fail(str(error))
            raise
        self._has_ended = True
        for destination in self._destinations:
            destination.end()

    def fail(self, reason: str) -> None:
        """Makes every rank raise `ProducerFailed`. One that cannot be told will time out."""
        if self._has_ended:
            return
        self._has_ended = True
        for destination in self._destinations:
            destination.fail(ascii(reason)[1:-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self.fail(f"{type(error).__name__}: {error}")
