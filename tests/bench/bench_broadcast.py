"""A model's weights for eight nodes, each behind its own limit of 200 Mb/s. It needs root.

BARGE_BENCH_WEIGHTS names a `state_dict` that `torch.save` wrote. Without it the weights are random.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from report import report, seconds, wanted

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support.network import Switch
from support.service import Site, link

RECEIVERS = 8
MEGABITS = 200

GLOO_RANK = """
import sys, time, torch, torch.distributed as distributed
store, rank, nodes, size = sys.argv[1], *map(int, sys.argv[2:])
distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=nodes)
data = torch.full((size,), int(rank == 0), dtype=torch.uint8)
distributed.barrier()
began = time.perf_counter()
distributed.broadcast(data, 0)
distributed.barrier()
print(time.perf_counter() - began)
assert data.min() == 1
"""


def load_weights():
    if path := os.environ.get("BARGE_BENCH_WEIGHTS"):
        return {key: tensor.bfloat16() for key, tensor in torch.load(path).items()}
    return {f"layer.{n}": torch.randn(768, 1536).bfloat16() for n in range(70)}


def through_gloo(switch, folder, size):
    ranks = [
        subprocess.Popen(
            [
                *node.prefix,
                sys.executable,
                "-c",
                GLOO_RANK,
                folder / "store",
                str(rank),
                str(len(switch.nodes)),
                str(size),
            ],
            stdout=subprocess.PIPE,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"},
        )
        for rank, node in enumerate(switch.nodes)
    ]
    times = [float(rank.communicate()[0]) for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit("gloo: wrong result")
    return times[0]


def through_barge(sender, receivers, weights):
    """The time until every receiver has the weights, and how many copies the sender shipped."""
    tx, before = sender.connect(), sender.stats()["bytes_sent_total"]
    elapsed, _ = seconds(lambda: tx.send(weights, "w", [each.name for each in receivers]).wait())
    for receiver in receivers:
        model = {key: torch.zeros_like(tensor) for key, tensor in weights.items()}
        size = receiver.connect().recv("w", into=model).nbytes
        if not all(torch.equal(model[key], weights[key]) for key in weights):
            sys.exit("broadcast: wrong result")
    return elapsed, (sender.stats()["bytes_sent_total"] - before) / size


def broadcast(title):
    weights = load_weights()
    size = sum(tensor.nbytes for tensor in weights.values())
    with contextlib.ExitStack() as stack, Site() as site:
        switch = Switch(stack, RECEIVERS + 1)
        settings = {"host_memory": "512M", "ucx_transports": "tcp"}
        sender, *receivers = link(
            *(
                site.one(name=host, prefix=node.prefix, listen=f"{host}:7477", **settings)
                for node, host in zip(switch.nodes, switch.hosts, strict=True)
            )
        )
        for index in range(RECEIVERS + 1):
            switch.limit(index, MEGABITS)
        one, _ = through_barge(sender, receivers[:1], weights)
        many, copies = through_barge(sender, receivers, weights)
        gloo = through_gloo(switch, site.folder, size)
    title += f" of {size / 1e6:.0f} MB to {RECEIVERS}"
    report(title, many, "to one", one, "s", at_most=1.5)
    report(title, many, "gloo", gloo, "s")
    report(f"{title}: copies from the sender", copies, "one", 1, "", at_most=2)


if wanted("broadcast"):
    if os.geteuid():
        print("broadcast: skipped, since network namespaces need root")
    else:
        broadcast("broadcast")
