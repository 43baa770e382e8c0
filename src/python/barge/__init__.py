"""Barge moves tables between GPUs."""

import importlib
from types import ModuleType

from barge import cudf
from barge._barge import VERSION as __version__
from barge._barge import gpu_count
from barge.client import Client, Result, Ticket, connect
from barge.cluster import Cluster, Node, local_cluster
from barge.column import Buffer, Column, Strings, Tensor
from barge.drafts import Draft
from barge.errors import (
    DaemonUnavailable,
    DataLost,
    DeviceError,
    Error,
    Interrupted,
    InvalidInput,
    NoSpace,
    NoSuchColumn,
    NotExportable,
    PeerUnavailable,
    ProducerFailed,
    SystemFailure,
    Timeout,
    Unsupported,
    WrongType,
)
from barge.packing import open as open
from barge.packing import pack, save, set_pool_limit, unpack, verify
from barge.partitioning import hash_rows, partition
from barge.shuffling import Batches, PartitionSize, Shuffle, Writer
from barge.sparse import Sparse
from barge.streams import Stream
from barge.table import Table

# `open` is left out, so that `from barge import *` hides no builtin.
__all__ = [
    "Batches",
    "Buffer",
    "Client",
    "Cluster",
    "Column",
    "DaemonUnavailable",
    "DataLost",
    "DeviceError",
    "Draft",
    "Error",
    "Interrupted",
    "InvalidInput",
    "NoSpace",
    "NoSuchColumn",
    "Node",
    "NotExportable",
    "PartitionSize",
    "PeerUnavailable",
    "ProducerFailed",
    "Result",
    "Shuffle",
    "Sparse",
    "Stream",
    "Strings",
    "SystemFailure",
    "Table",
    "Tensor",
    "Ticket",
    "Timeout",
    "Unsupported",
    "Writer",
    "WrongType",
    "__version__",
    "connect",
    "cudf",
    "gpu_count",
    "hash_rows",
    "local_cluster",
    "pack",
    "partition",
    "save",
    "set_pool_limit",
    "unpack",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    """Loads a module that needs other packages, such as `barge.dask`, when it is first used."""
    module = f"{__name__}.{name}"
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
