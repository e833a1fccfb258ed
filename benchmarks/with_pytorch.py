"""Python PyTorch's side of the lines about training. Each public function gives samples."""

import gzip
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

import work
from notes import Notes, Samples, note


def tiny_model() -> nn.Module:
    return nn.Linear(4, 1)


def tiny_step(model: nn.Module, device: str = "cpu") -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(2, 4, device=device)).sum().backward()
    optimizer.step()
    next(model.parameters()).sum().item()


def read_fashion(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(kind: str, header_bytes: int) -> torch.Tensor:
        data = gzip.decompress((work.FASHION / f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header_bytes)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def _mlp_rank(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers), gradient_as_bucket_view=True, static_graph=True
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    inputs, targets = torch.randn(64, 784), torch.randint(10, (64,))
    for _ in range(30):
        note(f"{folder}/notes-{rank}", "begin")
        for _ in range(work.MLP_STEPS):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
        note(f"{folder}/notes-{rank}", "end")
    dist.destroy_process_group()


def mlp_steps() -> Samples:
    os.environ.update(work.ALLOCATOR, GLOO_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_mlp_rank, (folder,), nprocs=2)
        return Notes(Path(folder, "notes-0")).times_per_item(work.MLP_STEPS)


class Augmented(Dataset):
    """Crops, flips and normalises each sample, in fewer operations than torchvision takes."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self._size = images.shape[-1]
        self._padded, self._labels = nn.functional.pad(images, [4] * 4), labels.tolist()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> Any:
        top, left = random.randrange(9), random.randrange(9)
        image = self._padded[index, :, top : top + self._size, left : left + self._size]
        image = image.flip(2) if random.random() < 0.5 else image
        return image.mul(1 / 255 / 0.353).sub_(0.286 / 0.353), self._labels[index]


def data_loader(data: Augmented, workers: int, pinned: bool = False) -> Any:
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return DataLoader(
        data,
        work.LOADER_BATCH,
        True,
        num_workers=workers,
        pin_memory=pinned,
        drop_last=True,
        **options,
    )


def loader(workers: int) -> Samples:
    batches = data_loader(Augmented(*read_fashion("train")), workers)
    return work.timed(lambda: sum(1 for _ in batches), work.LOADER_SAMPLES, 5, warm_ups=1)
