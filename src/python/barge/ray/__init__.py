"""Barge under Ray: a daemon on each node, and references to tables that resolve on any node."""

from barge._extras import missing_extra

try:
    import ray  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra("ray", error) from error

from barge.ray.nodes import connect, daemons
from barge.ray.references import TableRef, put

__all__ = ["TableRef", "connect", "daemons", "put"]
