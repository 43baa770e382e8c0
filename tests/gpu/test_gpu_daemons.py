"""Real daemons on the CUDA device: a GPU, or else the simulator."""

import pyarrow as pa
import pytest
from gpu_support import HAS_GPU, in_new_process, use_gpu_or_simulator

import barge


@pytest.fixture(autouse=True)
def _gpu_or_simulator(monkeypatch):
    use_gpu_or_simulator(monkeypatch)


def trips(rows=30_000):
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "fare": [None if row % 7 == 0 else row / 4 for row in range(rows)],
            "city": [f"city {row % 1000}" for row in range(rows)],
            "stops": [list(range(row % 4)) for row in range(rows)],
        }
    )


def send(socket, to, pack="auto", rows=30_000):
    on_gpu = barge.pack(trips(rows), device="cuda:0")
    ticket = barge.connect(socket).send(on_gpu, "trips", to=to, pack=pack).wait()
    return ticket.packed_by, ticket.path


def fetch(socket, method="recv", device=None):
    table = getattr(barge.connect(socket), method)("trips", timeout=20, device=device)
    assert pa.table(table.copy(device="cpu")).equals(trips(table.num_rows))
    return table.device, table.num_rows


def get_then_recv(socket):
    return [fetch(socket, "get"), fetch(socket, "recv", "cpu")]


@pytest.mark.parametrize(
    ("sharing", "pack"),
    [("auto", "daemon"), ("auto", "client"), ("vmm", "daemon"), ("ipc", "client")],
)
def test_a_table_crosses_two_daemons_and_outlives_its_producer(sharing, pack):
    with barge.local_cluster(2, gpu_sharing=sharing) as (a, b):
        packed_by, _ = in_new_process(send, a.socket, b.name, pack)
        assert packed_by == pack
        assert in_new_process(get_then_recv, b.socket) == [("cuda:0", 30_000), ("cpu", 30_000)]


def test_two_daemons_on_one_host_use_cuda_ipc():
    with barge.local_cluster(2) as (a, b):
        assert in_new_process(send, a.socket, b.name, "auto", 500_000)[1] == "cuda_ipc"
        assert in_new_process(fetch, b.socket) == ("cuda:0", 500_000)


def test_a_table_is_staged_where_no_lane_takes_gpu_memory():
    with barge.local_cluster(2, ucx_transports="tcp") as (a, b):
        assert in_new_process(send, a.socket, b.name)[1] == "tcp+staged"
        assert in_new_process(fetch, b.socket) == ("cuda:0", 30_000)


@pytest.mark.skipif(HAS_GPU, reason="counts on the simulator's two GPUs")
def test_gpus_are_matched_by_uuid_and_not_by_number(monkeypatch):
    with barge.local_cluster(1) as (a,):
        in_new_process(send, a.socket, None)
        assert in_new_process(fetch, a.socket, "get", "cuda:1") == ("cuda:1", 30_000)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
        assert in_new_process(fetch, a.socket) == ("cuda:1", 30_000)
