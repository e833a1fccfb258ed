"""PBT over four 2-GPU trials on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017).

corral run examples/python/fashion_pbt.yaml --simulate 8
"""

import gzip
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import corral


def read_idx(file: Path, header_bytes: int) -> torch.Tensor:
    data = bytearray(gzip.decompress(file.read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)


def read_fashion(folder: Path, part: str) -> TensorDataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return TensorDataset(images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8))


def on_device(batches: Iterable[list[torch.Tensor]], device: str) -> Iterator[list[torch.Tensor]]:
    """From pinned memory, none of this waits for the GPU."""
    for images, labels in batches:
        yield [images.to(device, non_blocking=True) / 255, labels.to(device, non_blocking=True)]


def make_network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 32), nn.ReLU(), nn.Linear(32, 10)),
    )


def train(trial: corral.Trial) -> None:
    config, device = trial.config, trial.device
    model = trial.ddp(make_network())
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"], momentum=config["momentum"])
    trial.track(model=model, optimizer=optimizer)

    folder = Path(config["data"])
    data = {part: read_fashion(folder, part) for part in ("train", "t10k")}
    pinned = device != "cpu"
    training = trial.shard(
        DataLoader(data["train"], batch_size=64, shuffle=True, num_workers=1, pin_memory=pinned)
    )
    held_out = trial.shard(DataLoader(data["t10k"], batch_size=250, pin_memory=pinned), even=False)

    while True:  # Until the study's stop rule ends the trial.
        model.train()
        for images, labels in on_device(itertools.islice(training, config["steps"]), device):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

        # The ranks' shares may differ in length, so this bypasses DDP and calls the inner model.
        model.eval()
        correct, count = torch.zeros((), device=device), 0
        with torch.no_grad():
            for images, labels in on_device(held_out, device):
                correct += (model.module(images).argmax(1) == labels).sum()
                count += len(labels)
        trial.report(accuracy=trial.mean(correct, count))
