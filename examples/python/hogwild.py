"""Hogwild (Niu et al. 2011) on Fashion-MNIST: ranks update one model, without locks or waiting.

corral run examples/python/hogwild.yaml --simulate 2
"""

import itertools
import pickle
from multiprocessing import current_process
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from fashion_pbt import on_device, read_fashion
from torch import nn
from torch.utils.data import DataLoader

import corral


def meet(trial: corral.Trial) -> None:
    """Returns when every rank's updates have been written."""
    if trial.device != "cpu":
        torch.cuda.synchronize()
    dist.barrier()


def share(model: nn.Module, trial: corral.Trial) -> None:
    """Points every rank's parameters at rank 0's, through shared memory or CUDA IPC."""
    message: list[Any] = [None, None]
    if trial.rank == 0:
        # torch.multiprocessing pickles a tensor as a handle, which can be opened once.
        weights = [parameter.detach() for parameter in model.share_memory().parameters()]
        handles = [bytes(ForkingPickler.dumps(weights)) for _ in range(1, trial.world_size)]
        message = [bytes(current_process().authkey), handles]
    dist.broadcast_object_list(message)
    if trial.rank > 0:
        current_process().authkey, handles = message
        weights = pickle.loads(handles[trial.rank - 1])
        for parameter, weight in zip(model.parameters(), weights, strict=True):
            parameter.data = weight
    meet(trial)


def train(trial: corral.Trial) -> None:
    config, device = trial.config, trial.device
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    trial.track(model=model.to(device))
    share(model, trial)
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"], momentum=0.5)
    trial.track(optimizer=optimizer, per_rank=True)

    folder = Path(config["data"])
    data = {part: read_fashion(folder, part) for part in ("train", "t10k")}
    pinned = device != "cpu"
    training = trial.shard(
        DataLoader(data["train"], batch_size=64, shuffle=True, pin_memory=pinned)
    )
    held_out = trial.shard(DataLoader(data["t10k"], batch_size=250, pin_memory=pinned), even=False)

    while True:  # Until the study's stop rule ends the trial.
        for images, labels in on_device(itertools.islice(training, config["steps"]), device):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

        meet(trial)  # No rank updates the model while it is scored and saved.
        correct, count = torch.zeros((), device=device), 0
        with torch.no_grad():
            for images, labels in on_device(held_out, device):
                correct += (model(images).argmax(1) == labels).sum()
                count += len(labels)
        trial.report(accuracy=trial.mean(correct, count))
