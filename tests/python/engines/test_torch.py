"""barge.torch: a dataset over a name, and its producers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import barge
import support
from barge.streams import Producer, ProducerFailed


@pytest.fixture
def dataset(torch, rx, name):
    def make(**options):
        return barge.torch.TableDataset(name, socket=rx.socket, **{"timeout": 20, **options})

    return make


def batch(start, rows=10):
    ids = np.arange(start, start + rows)
    return {"id": ids, "image": np.repeat(ids, 6).reshape(rows, 2, 3).astype("float32")}


def feed(client, name, to, batches, **options):
    with Producer(client, name, to, **options) as producer:
        for data in batches:
            producer.put(data)


def ids_of(batches):
    found = []
    for data in batches:
        assert data["image"].shape[1:] == (2, 3)
        assert data["image"][:, 1, 2].tolist() == data["id"].tolist()
        found.append(data["id"].tolist())
    return found


def test_tables_come_in_order_and_nothing_is_left(tx, rx, name, dataset):
    before = {row["name"] for row in rx.list()}
    with ThreadPoolExecutor() as pool:
        fed = pool.submit(feed, tx, name, rx.name, map(batch, range(0, 300, 10)))
        assert np.concatenate(ids_of(dataset())).tolist() == list(range(300))
        fed.result()
    assert {row["name"] for row in rx.list()} <= before


@pytest.mark.parametrize("remote", [True, False])
def test_prefetch_is_bounded(tx, rx, name, dataset, remote):
    producer = Producer(tx if remote else rx, name, rx.name, prefetch=3, timeout=1)
    for start in 0, 10, 20:
        producer.put(batch(start))
    with pytest.raises(barge.Timeout, match="nobody"):
        producer.put(batch(30))
    assert len(rx.list(name)) == 3
    batches = iter(dataset())
    first = next(batches)
    producer.put(batch(30))
    producer.close()
    assert np.concatenate(ids_of([first, *batches])).tolist() == list(range(40))


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("workers, persistent", [(0, False), (2, False), (2, True)])
def test_producers_and_forked_workers_over_epochs(
    torch, tx, rx, name, dataset, workers, persistent
):
    loader = torch.utils.data.DataLoader(
        dataset(producers=3), batch_size=None, num_workers=workers, persistent_workers=persistent
    )
    for _epoch in range(2):
        batches = iter(loader)
        with ThreadPoolExecutor() as pool:
            shares = [map(batch, range(first, 600, 30)) for first in (0, 10, 20)]
            feeds = [pool.submit(feed, tx, name, rx.name, share) for share in shares]
            assert sorted(np.concatenate(ids_of(batches))) == list(range(600))
            for fed in feeds:
                fed.result()


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_epochs_that_wait_in_line_do_not_mix(torch, tx, rx, name, dataset):
    epochs = range(0, 1200, 60)
    for first in epochs:
        feed(tx, name, rx.name, map(batch, range(first, first + 60, 10)), prefetch=6)
    loader = torch.utils.data.DataLoader(
        dataset(), batch_size=None, num_workers=3, persistent_workers=True
    )
    for first in epochs:
        assert sorted(np.concatenate(ids_of(loader))) == list(range(first, first + 60))


def test_a_table_of_one_stream_can_be_put_in_another(tx, rx, name, dataset):
    feed(tx, f"{name}-raw", tx.name, map(batch, (0, 10)))
    raw = barge.torch.TableDataset(f"{name}-raw", socket=tx.socket, transform=lambda table: table)
    first, second = raw
    feed(tx, name, rx.name, [first, pa.table(second)])
    assert np.concatenate(ids_of(dataset())).tolist() == list(range(20))


def test_a_repeated_put_that_had_been_delivered_is_not_an_end(tx, rx, name, dataset):
    producer = Producer(tx, name, rx.name)
    producer.put(batch(0))
    tx.send(rx.get(name), name, rx.name).wait()
    producer.close()
    with pytest.raises(barge.DataLost, match=r"sent 1 tables .* 2 were taken"):
        list(dataset())


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_workers_share_what_send_stream_sent(torch, tx, rx, name, dataset):
    tx.send_stream(map(batch, range(0, 100, 10)), name, rx.name)
    loader = torch.utils.data.DataLoader(dataset(), batch_size=None, num_workers=2)
    assert sorted(np.concatenate(ids_of(loader))) == list(range(100))


def test_ranks_take_equal_steps_and_share_all_rows(torch, tx, rx, name):
    nodes = [rx, tx, rx]
    sizes = [10, 7, 2, 1, 11]
    starts = np.cumsum([0, *sizes])
    feed(tx, name, [node.name for node in nodes], map(batch, starts, sizes), prefetch=5)
    seen = [
        ids_of(barge.torch.TableDataset(name, socket=node.socket, rank=rank, ranks=3))
        for rank, node in enumerate(nodes)
    ]
    assert [len(steps) for steps in seen] == [5, 5, 5]
    rows = [[row for step in steps for row in step] for steps in seen]
    assert sorted(map(len, rows)) == [10, 10, 11]
    assert sorted(row for share in rows for row in share) == list(range(31))


def test_a_failure_is_not_an_end(tx, rx, name, dataset):
    with pytest.raises(ZeroDivisionError), Producer(tx, name, rx.name) as producer:
        producer.put(batch(0))
        raise ZeroDivisionError("bad récord")
    batches = iter(dataset())
    assert ids_of([next(batches)]) == [list(range(10))]
    with pytest.raises(ProducerFailed, match="ZeroDivisionError: bad r"):
        next(batches)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_failure_reaches_the_loop_whichever_worker_meets_it(torch, tx, rx, name, dataset, count):
    producer = Producer(tx, name, rx.name)
    for start in range(count):
        producer.put(batch(start))
    producer.fail("bad record")
    batches = iter(torch.utils.data.DataLoader(dataset(), batch_size=None, num_workers=3))
    with pytest.raises(ProducerFailed, match="bad record"):
        list(batches)
    batches._shutdown_workers()  # left to the garbage collector, it takes 5 s a worker


def test_a_killed_producer_is_not_an_end(tx, rx, name, dataset):
    code = """
        import os, sys, barge
        from barge.streams import Producer
        Producer(barge.connect(sys.argv[1]), *sys.argv[2:]).put({"word": ["one"]})
        os._exit(0)
    """
    support.run_python(code, tx.socket, name, rx.name)
    support.eventually(lambda: rx.list(name))
    batches = iter(dataset(timeout=0.2, transform=pa.table))
    assert next(batches)["word"].to_pylist() == ["one"]
    with pytest.raises(barge.Timeout, match="1 of its 1 producers have not closed"):
        next(batches)


def test_a_producer_that_is_gone_is_named_before_the_timeout(tx, rx, name, dataset):
    Producer(tx, name, rx.name).put(batch(0))
    with pytest.raises(ProducerFailed, match="died before its end"):
        list(dataset(timeout=None))


def test_an_empty_stream_ends(tx, rx, name, dataset):
    Producer(tx, name, rx.name).close()
    assert list(dataset()) == []


def test_a_restart_of_the_consumers_daemon_is_not_an_end(site, torch):
    feeder, trainer = site.linked(2, **support.SETTINGS)
    producer = Producer(feeder.connect(), "batches", trainer.name, timeout=20)
    producer.put(batch(0))
    support.eventually(lambda: feeder.connect().stats()["tables_sent_total"] == 1)
    trainer.kill()
    trainer.start()
    producer.put(batch(10))
    producer.close()
    with pytest.raises(barge.DataLost, match="sent 2 tables"):
        list(barge.torch.TableDataset("batches", socket=trainer.socket, timeout=None))


def test_bad_arguments(tx, name, dataset):
    with pytest.raises(barge.InvalidInput, match="rank 2 is not one of 2"):
        dataset(rank=2, ranks=2)
    with pytest.raises(barge.InvalidInput, match="prefetch"):
        Producer(tx, name, prefetch=0)
    with pytest.raises(barge.InvalidInput, match="one length"):
        Producer(tx, name, [tx.name] * 2).put({"a": np.zeros(2), "b": np.zeros(3)})


def test_the_training_example(torch):
    example = Path(__file__).resolve().parents[3] / "docs/examples/training.py"
    run = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert run.stdout == "learned [2.0, -3.0, 0.5]\n", run.stderr
