"""Compression between daemons: tables, shuffles, and what `auto` makes of a slow link."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest

from support.network import Switch
from support.service import MIB, link


def countable(rows):
    """Only a codec that knows each column's item size makes this a fifth of its size."""
    steps = np.random.default_rng(1).integers(0, 3, rows).cumsum()
    return pa.table({"wide": steps * 3, "narrow": steps.astype("int32")})


def compressed(stats, way):
    return [stats[f"bytes_{way}_{when}_compression_total"] for when in ("before", "after")]


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_tables_and_shuffles_are_compressed_by_their_item_sizes(site, codec):
    a, b = site.linked(2, compression=codec, ucx_transports="tcp")
    tx, rx, table = a.connect(), b.connect(), countable(300_000)
    assert tx.send(table, "t", b.name).wait().path == "tcp"
    assert pa.table(rx.recv("t")).equals(table)
    before, after = compressed(tx.stats(), "sent")
    assert before == tx.stats()["bytes_sent_total"] and 0 < after < before / 5

    shuffle = tx.shuffle("s", table.schema, "wide", partitions=1, maps=1, owners=b.name)
    with shuffle.writer(0) as writer:
        writer.put(table)
    assert pa.table(shuffle.read(0)).equals(table)
    assert compressed(tx.stats(), "sent")[0] >= 2 * table.nbytes
    assert compressed(rx.stats(), "sent")[0] >= table.nbytes
    assert compressed(tx.stats(), "sent") == compressed(rx.stats(), "received")
    assert compressed(tx.peers()[0], "sent") == compressed(tx.stats(), "sent")


def test_auto_compresses_on_a_slow_link(site):
    with contextlib.ExitStack() as stack:
        switch = Switch(stack, 2)
        a, b = link(
            *(
                site.one(prefix=node.prefix, listen=f"{host}:7477", host_memory="128M")
                for node, host in zip(switch.nodes, switch.hosts, strict=True)
            )
        )
        switch.limit(0, 400)
        table = countable(2_500_000)
        a.connect().send(table, "t", b.name).wait()
        rx = b.connect()
        assert pa.table(rx.recv("t")).equals(table)
        assert compressed(rx.stats(), "received")[0] > table.nbytes - 12 * MIB
        assert 0 < rx.peers()[0]["link_bytes_per_second"] < 2 * 400e6 / 8
