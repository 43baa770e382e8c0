"""Barge under Ray: a daemon on each node, a transport for actors, and a shuffle for Ray Data."""

import importlib
from typing import Any

from barge._arguments import Names
from barge._extras import missing_extra

try:
    import ray
except ModuleNotFoundError as error:
    raise missing_extra("ray", error) from error

from barge.errors import Unsupported
from barge.ray.nodes import connect, daemons
from barge.ray.references import TableRef, put

__all__ = ["TableRef", "connect", "daemons", "put", "register_transport", "shuffle"]

# The `ray` extra in pyproject.toml has the same bounds.
_TESTED_RAY = "2.61"


def _require_tested_ray(call: str) -> None:
    """It comes before the import of each module that relies on more than Ray's stable calls."""
    if not ray.__version__.startswith(f"{_TESTED_RAY}."):
        raise Unsupported(
            f"barge.ray.{call} is tested with Ray {_TESTED_RAY}, and this is {ray.__version__}; "
            f"run on every node: pip install 'ray[data]=={_TESTED_RAY}.*'"
        )


def register_transport() -> None:
    """Makes "barge" a `tensor_transport` of Ray's. Call it before the actors' classes are defined.

    The tables and tensors in a result then go through the daemons, which free them when Ray's last
    reference to the result has gone. Further calls do nothing.
    """
    _require_tested_ray("register_transport")
    importlib.import_module("barge.ray.transport")


def shuffle(
    dataset: Any, partitions: int, keys: Names | None = None, *, seed: int | None = None
) -> Any:
    """Computes a Ray Data set, and gives its rows as a materialised one of `partitions` blocks.

    Rows with equal `keys` share a block. Without keys the order is random, and `seed` repeats it.
    The daemons hold nothing once it returns. If one of them dies meanwhile, the tasks run again.
    """
    _require_tested_ray("shuffle")
    try:
        from barge.ray import datasets
    except ModuleNotFoundError as error:
        raise missing_extra("ray", error) from error
    return datasets.shuffle(dataset, partitions, keys, seed)
