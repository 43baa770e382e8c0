"""Small, picklable references to tables."""

import contextlib
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ActorDiedError, GetTimeoutError

from barge._arguments import DEFAULT_TIMEOUT, Names, Rows
from barge.client import Client
from barge.errors import DaemonUnavailable, DataLost, Timeout
from barge.ray.actors import result
from barge.ray.nodes import own_station
from barge.table import Table


@dataclass(frozen=True, slots=True)
class TableRef:
    """Names a table on one node's daemon. The table stays until `drop`, whoever made it."""

    node: str
    name: str

    def get(
        self,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        columns: Names | None = None,
        rows: Rows | None = None,
        device: object = None,
        copy: bool = False,
    ) -> Table:
        """Maps the table, read-only. From another node, only `columns` and `rows` travel.

        Raises `DataLost` if the table was dropped or its daemon has died.
        """
        client = own_station()[1]
        # The daemon would wait for a name that is gone, as it may be one that is yet to come.
        if not self._is_held(client, timeout):
            raise DataLost(
                f"{self.name!r} has been dropped, or was lost with {self.node!r}",
                node=self.node,
                name=self.name,
            )
        source = None if client.name == self.node else self.node
        return client.get(
            self.name, timeout, columns=columns, rows=rows, source=source, device=device, copy=copy
        )

    def drop(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Frees the table, from any node. Whoever has mapped it keeps it."""
        self._ask_owner("drop", timeout)

    def _is_held(self, client: Client, timeout: float | None) -> bool:
        if client.name == self.node:
            return bool(client.list(self.name))
        return bool(self._ask_owner("holds", timeout))

    def _ask_owner(self, method: str, timeout: float | None) -> Any:
        """The answer of the agent on the table's node, or None if that or its daemon is gone."""
        try:
            agent = ray.get_actor(self.name.partition("/")[0])
        except ValueError:
            return None
        try:
            with contextlib.suppress(ActorDiedError, DaemonUnavailable):
                return result(getattr(agent, method).remote(self.name), timeout)
        except GetTimeoutError:
            raise Timeout(
                f"{self.node!r} did not answer within {timeout} s", node=self.node, name=self.name
            ) from None
        return None


def put(data: Any, timeout: float | None = DEFAULT_TIMEOUT, *, device: object = None) -> TableRef:
    """Packs `data`, which is anything that `Client.send` takes, into this node's daemon."""
    station, client = own_station()
    return put_under(f"{station.agent}/", client, data, timeout, device)


def put_under(
    prefix: str, client: Client, data: Any, timeout: float | None, device: object = None
) -> TableRef:
    """`prefix` starts with the name of the node's agent and a slash."""
    name = f"{prefix}{uuid.uuid4().hex}"
    client.send(data, name, timeout=timeout, device=device).wait()
    return TableRef(client.name, name)
