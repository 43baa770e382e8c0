"""What Barge raises. Where a built-in exception means the same, the class derives from it too."""


class Error(Exception):
    """The base of all of Barge's errors. An attribute that does not apply is None."""

    def __init__(
        self,
        *args: object,
        node: str | None = None,
        name: str | None = None,
        partitions: list[int] | None = None,
    ) -> None:
        super().__init__(*args)
        self.node = node
        """The node that failed, refused or was not reached."""
        self.name = name
        """The name of the table or the shuffle."""
        self.partitions = partitions
        """The partitions that were lost with `node`, or else the one that could not be read."""


class InvalidInput(Error, ValueError):
    """A table, an argument, a file or a message is malformed."""


class WrongType(InvalidInput, TypeError):
    """An argument is of a type that the call does not take."""


class NoSuchColumn(InvalidInput, KeyError, IndexError):
    """No column, or more than one, answers to a name or a position."""

    __str__ = Exception.__str__  # KeyError would quote the message


class NotExportable(InvalidInput, BufferError):
    """A column is no plain tensor, or cannot be offered in the way that was asked for."""


class Timeout(Error, TimeoutError):
    """The deadline passed."""


class NoSpace(Error):
    """Memory or disk is full. The message names the setting to raise."""


class PeerUnavailable(Error):
    """Another node is unknown, or cannot be reached."""


class DataLost(Error):
    """Data is gone or damaged, or the outcome of a delivery is unknown."""


class DaemonUnavailable(Error):
    """This node's daemon is absent, draining or dead."""


class Interrupted(Error):
    """The delivery was cancelled, or the client was closed during the call."""


class Unsupported(InvalidInput):
    """The request is well formed, but not possible for this data or this device."""


class DeviceError(Error):
    """A GPU is absent, or has failed."""


class SystemFailure(Error, OSError):
    """The operating system refused a call."""


class ProducerFailed(Error):
    """A producer of the stream failed or died, so the stream is incomplete."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidInput,
    2: Timeout,
    3: NoSpace,
    4: PeerUnavailable,
    5: DataLost,
    6: DaemonUnavailable,
    7: Interrupted,
    8: Unsupported,
    9: DeviceError,
    10: SystemFailure,
    11: ProducerFailed,
}


def class_of(status: int) -> type[Error]:
    """The class for a barge_status. A newer daemon may send one that is unknown here."""
    return _BY_STATUS.get(status, Error)


def from_status(
    status: int, message: str, node: str | None, name: str | None, partitions: list[int] | None
) -> Error:
    """The error that the extension raises for a barge_error."""
    return class_of(status)(message, node=node, name=name, partitions=partitions)
