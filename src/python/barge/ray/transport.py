"""Barge as a Ray Direct Transport. To import this module is to register it.

Ray tells only the actors that the registering process makes. Any other process that is handed a
reference imports the module, as it unpickles the reference's `Description`.
"""

import contextlib
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ray
from ray._private.ray_constants import RDT_FETCH_FAIL_TIMEOUT_SECONDS
from ray._private.serialization import SerializationContext
from ray.exceptions import RayError
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)

from barge.client import Client
from barge.errors import DaemonUnavailable, Unsupported
from barge.ray import values
from barge.ray.actors import result
from barge.ray.nodes import own_station
from barge.ray.references import TableRef, put_under

_NAME = "BARGE"
# Ray's setting for its own transports.
_TIMEOUT = RDT_FETCH_FAIL_TIMEOUT_SECONDS

Stored = list[tuple[values.Form, TableRef]]


@functools.cache
def _own_prefix(agent: str) -> str:
    """Ray frees a result by calling its producer, so the agent does it for one that has died."""
    prefix = f"{agent}/{ray.get_runtime_context().get_worker_id()[:16]}/"
    result(ray.get_actor(agent).drop_after.remote(os.getpid(), prefix))
    return prefix


def _fetch(stored: Stored) -> list[list[Any]]:
    leaves = []
    for form, reference in stored:
        # Ray shows an actor only its own GPUs, so the producer's number would mean another.
        device = None if form.device == "cpu" else f"{form.device}:0"
        table = reference.get(_TIMEOUT, device=device, copy=form.kind is values.Kind.TORCH)
        leaves.append(values.leaves_of(table, form.kind))
    return leaves


class Tables:
    """The tables of one result. It is the one type that Ray is told to hand to the transport."""

    def __init__(self, stored: Stored, leaves: list[list[Any]] | None = None) -> None:
        self.stored = stored
        self.leaves = leaves
        self._client: Client | None = None

    def add(self, form: values.Form, data: Any) -> None:
        station, self._client = own_station()
        prefix = _own_prefix(station.agent)
        self.stored.append((form, put_under(prefix, self._client, data, _TIMEOUT)))

    def drop(self) -> None:
        """Ray may call it on the thread that serves its own calls, so it must wait for no actor."""
        if self._client is not None:
            with contextlib.suppress(DaemonUnavailable):
                for _, reference in self.stored:
                    self._client.drop(reference.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.stored,)


@dataclass
class Description(TensorTransportMetadata):  # type: ignore[misc]
    stored: Stored | None = None


class _Value:
    """Stands for a result while Ray pickles it, and unpickles as the result."""

    def __init__(self, rest: values.Rest, tables: Iterable[tuple[values.Form, Any]]) -> None:
        self._rest = rest
        self._tables = Tables([])
        try:
            for form, data in tables:
                self._tables.add(form, data)
        except BaseException:
            self._tables.drop()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._rest, self._tables.stored, self._tables)


def _restore(rest: values.Rest, stored: Stored, tables: Tables) -> Any:
    # Ray fetches nothing for the producer itself. And of a task that ran twice, it keeps the first
    # run's tables with the second's pickle.
    if tables.leaves is None or tables.stored != stored:
        return values.join(rest, _fetch(stored))
    return values.join(rest, tables.leaves)


class Transport(TensorTransportManager):  # type: ignore[misc]
    def tensor_transport_backend(self) -> str:
        return _NAME

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        """Otherwise Ray would kill both actors when a transfer fails."""
        return True

    def abort_transport(self, obj_id: str, communicator_metadata: Any) -> None:
        """A fetch ends by its own timeout, and nobody else waits for it."""

    def actor_has_tensor_transport(self, actor: Any) -> bool:
        return True

    def get_communicator_metadata(
        self, src_actor: Any, dst_actor: Any, backend: str | None = None
    ) -> Any:
        return CommunicatorMetadata()

    def extract_tensor_transport_metadata(
        self, obj_id: str, rdt_object: list[Tables]
    ) -> Description:
        stored = [each for tables in rdt_object for each in tables.stored]
        # Ray checks that a shape and a type stand for each object, and the device against ours.
        return Description([((0,), None)] * len(rdt_object), "cpu", stored)

    def send_multiple_tensors(self, *arguments: Any) -> None:
        raise AssertionError("Ray calls only the receiver of a one-sided transport")

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: Description,
        communicator_metadata: Any,
        target_buffers: list[Any] | None = None,
    ) -> list[Tables]:
        if target_buffers is not None:
            raise Unsupported("the barge transport takes no target buffer or target device")
        stored = tensor_transport_metadata.stored or []
        return [Tables(stored, _fetch(stored)) for _ in tensor_transport_metadata.tensor_meta]

    def garbage_collect(
        self, obj_id: str, tensor_transport_meta: Description, tensors: list[Tables]
    ) -> None:
        for tables in tensors:
            tables.drop()


_serialize_in_ray = SerializationContext.serialize_rdt_objects


def _serialize(context: Any, value: Any, tensor_transport: str) -> Any:
    """The one private hook. Ray gives a transport the objects of one type, and Barge takes four."""
    if tensor_transport != _NAME or isinstance(value, RayError):
        return _serialize_in_ray(context, value, tensor_transport)
    # Ray must count the references and actors inside the value. It notes those that are pickled
    # in band, and gives them to whatever it serialises next, so they are kept from the agent's
    # calls, and noted again afterwards.
    context.set_in_band_serialization()
    try:
        rest, tables = values.split(value)
    finally:
        context.set_out_of_band_serialization()
        inside = context.get_and_clear_contained_object_refs()
    stand_in = _Value(rest, tables)
    context.set_in_band_serialization()
    for reference in inside:
        context.add_contained_object_ref(reference, allow_out_of_band_serialization=True)
    return _serialize_in_ray(context, stand_in, tensor_transport)


register_tensor_transport(_NAME, ["cpu", "cuda"], Transport, Tables)
SerializationContext.serialize_rdt_objects = _serialize
