"""Arrow Flight and a plain socket, each with its other end in a process of its own."""

import contextlib
import multiprocessing
import socket

import numpy as np
import pyarrow as pa
import pyarrow.flight as flight


def digest(table):
    """A number that depends on every int64 of a table."""
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    return sum(int(chunk.to_numpy().view(np.uint64).sum()) for chunk in chunks) % 2**64


def random_batch(size, columns):
    random = np.random.default_rng(size)
    rows = size // 8 // columns
    return pa.record_batch({f"c{i}": random.integers(0, 2**62, rows) for i in range(columns)})


def has_digest_of(batch):
    """A check of a table, or of a call that gives the digest of one that is elsewhere."""
    expected = digest(pa.table(batch))
    return lambda result: (result() if callable(result) else digest(pa.table(result))) == expected


class _FlightStore(flight.FlightServerBase):
    def do_put(self, context, descriptor, reader, writer):
        self.table = reader.read_all()

    def do_action(self, context, action):
        table, self.table = self.table, None
        return [str(digest(table)).encode()]


def _serve_flight(pipe):
    server = _FlightStore("grpc://127.0.0.1:0")
    pipe.send(server.port)
    server.serve()


def _serve_socket(pipe, size):
    buffer = np.ones(size, np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pipe.send(listener.getsockname()[1])
        connection, _ = listener.accept()
    while request := connection.recv(1):
        if request == b"?":
            connection.sendall(buffer.view(np.uint64).sum().tobytes())
            buffer[:] = 1
        else:
            view = memoryview(buffer)
            while view:
                view = view[connection.recv_into(view, 0, socket.MSG_WAITALL) :]
            connection.sendall(b".")


@contextlib.contextmanager
def helper(serve, *arguments):
    """Runs `serve(pipe, *arguments)` in a process. Gives the pipe, and the first thing it sent."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours, ours.recv()
    finally:
        process.kill()
        process.join()


def _serve_object(pipe, make, arguments):
    served = make(*arguments)
    pipe.send(None)
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(served, method)(*arguments))


class Worker(contextlib.ExitStack):
    """An object, `make(*arguments)`, in a process of its own that sleeps between calls."""

    def __init__(self, make, *arguments):
        super().__init__()
        self.pipe, _ = self.enter_context(helper(_serve_object, make, arguments))
        if hasattr(make, "close"):
            self.callback(self.call, "close")

    def start(self, method, *arguments):
        self.pipe.send((method, arguments))

    def finish(self):
        return self.pipe.recv()

    def call(self, method, *arguments):
        self.start(method, *arguments)
        return self.finish()


@contextlib.contextmanager
def arrow_flight():
    """Gives put(table). That returns, once the table is there, a call that gives its digest."""
    with helper(_serve_flight) as (_, port), flight.connect(f"grpc://127.0.0.1:{port}") as client:
        descriptor = flight.FlightDescriptor.for_path("bench")

        def remote_digest():
            (answer,) = client.do_action("digest")
            return int(answer.body.to_pybytes())

        def put(table):
            writer, _ = client.do_put(descriptor, table.schema)
            writer.write(table)
            writer.close()
            return remote_digest

        yield put


@contextlib.contextmanager
def plain_socket(table):
    """Gives put(), as above. One connection carries the table's bytes into memory that is warm."""
    buffers = [column.chunk(0).buffers()[1] for column in pa.table(table).columns]
    with (
        helper(_serve_socket, sum(buffer.size for buffer in buffers)) as (_, port),
        socket.create_connection(("127.0.0.1", port)) as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def remote_digest():
            connection.sendall(b"?")
            return int.from_bytes(connection.recv(8, socket.MSG_WAITALL), "little")

        def put():
            connection.sendall(b"!")
            for buffer in buffers:
                connection.sendall(buffer)
            connection.recv(1)
            return remote_digest

        yield put
