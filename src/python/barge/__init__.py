"""Barge moves tables between GPUs."""

from barge import cudf
from barge._barge import VERSION as __version__
from barge._barge import gpu_count
from barge.client import Client, Ticket, connect
from barge.cluster import Cluster, Node, local_cluster
from barge.column import Column, Strings, Tensor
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
    SystemFailure,
    Timeout,
    Unsupported,
    WrongType,
)
from barge.packing import open as open
from barge.packing import pack, save, unpack, verify
from barge.partitioning import hash_rows, partition
from barge.sparse import Sparse
from barge.table import Table

# `open` is left out, so that `from barge import *` hides no builtin.
__all__ = [
    "Client",
    "Cluster",
    "Column",
    "DaemonUnavailable",
    "DataLost",
    "DeviceError",
    "Error",
    "Interrupted",
    "InvalidInput",
    "NoSpace",
    "NoSuchColumn",
    "Node",
    "NotExportable",
    "PeerUnavailable",
    "Sparse",
    "Strings",
    "SystemFailure",
    "Table",
    "Tensor",
    "Ticket",
    "Timeout",
    "Unsupported",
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
    "unpack",
    "verify",
]
