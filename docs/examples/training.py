"""A preprocessing process feeds a training loop through two daemons."""

import multiprocessing

import torch
from torch.utils.data import DataLoader

import barge
from barge.torch import Producer, TableDataset

TRUE_WEIGHTS = torch.tensor([2.0, -3.0, 0.5])


def preprocess(socket: str, trainer_node: str) -> None:
    with Producer(barge.connect(socket), "batches", to=trainer_node, prefetch=4) as producer:
        for _ in range(200):
            features = torch.randn(256, 3)
            producer.put({"features": features, "target": features @ TRUE_WEIGHTS})


def train(socket: str) -> torch.Tensor:
    weights = torch.zeros(3, requires_grad=True)
    for batch in DataLoader(TableDataset("batches", socket=socket), batch_size=None):
        (batch["features"] @ weights - batch["target"]).square().mean().backward()
        with torch.no_grad():
            weights -= 0.1 * weights.grad
        weights.grad = None
    return weights.detach()


if __name__ == "__main__":
    with barge.local_cluster(2, host_memory="256M") as (feeder, trainer):
        process = multiprocessing.Process(target=preprocess, args=(feeder.socket, trainer.name))
        process.start()
        learned = train(trainer.socket)
        process.join()
    assert torch.allclose(learned, TRUE_WEIGHTS, atol=1e-3)
    print("learned", learned.round(decimals=2).tolist())
