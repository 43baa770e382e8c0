"""barge.dask on daemons of the first release, which give a shuffle no id."""

import dask
import dask.dataframe as dd
import pandas as pd
import pytest

import barge.dask
import support
from support import dask_cluster
from support.frames import assert_same_rows


@pytest.fixture(scope="module")
def client(old):
    with dask_cluster.start(2) as client:
        yield client


@pytest.mark.parametrize("names", [("old", "old"), ("old", "new")], ids="-".join)
def test_the_calls_and_the_setting_work_and_free_their_rows(daemons, client, names):
    nodes = daemons(*names)
    sockets = [node.socket for node in nodes]
    frame = pd.DataFrame({"id": range(100), "value": 0.5})
    lazy = dd.from_pandas(frame, 4)
    with barge.dask.daemons(client, socket=lambda worker: sockets[worker.name]):
        assert_same_rows(
            barge.dask.merge(lazy, lazy, on="id").compute(), frame.merge(frame, on="id")
        )
        with dask.config.set({"dataframe.shuffle.method": "barge"}):
            assert_same_rows(lazy.shuffle("id").compute(), frame)
        support.eventually(lambda: not any(node.connect().stats()["shuffles"] for node in nodes))
