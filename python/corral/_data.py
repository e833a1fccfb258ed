"""Shards a DataLoader among the ranks."""

import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DistributedSampler, RandomSampler, Sampler, SequentialSampler

Loader = TypeVar("Loader")

_OPTIONS = (
    "batch_size",
    "collate_fn",
    "drop_last",
    "generator",
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


class Shard(Sampler):
    """The order depends on the iteration and the pass within it, so it needs no saved state."""

    def __init__(
        self,
        loader: Any,
        rank: int,
        ranks: int,
        even: bool,
        seed: str,
        iteration: Callable[[], int],
    ) -> None:
        sampler = loader.sampler
        plain = type(sampler) in (RandomSampler, SequentialSampler, DistributedSampler)
        whole = not getattr(sampler, "replacement", False) and not getattr(
            sampler, "_num_samples", 0
        )
        if (
            not plain
            or not whole
            or (loader.batch_size is None and loader.batch_sampler is not None)
        ):
            raise TypeError(
                "shard() takes a DataLoader over a map-style data set, with no sampler of its own; "
                "split any other by trial.rank and trial.world_size"
            )
        self._shuffles = getattr(sampler, "shuffle", isinstance(sampler, RandomSampler))
        self._size = len(loader.dataset)
        self._places = range(rank, self._size + (-self._size % ranks if even else 0), ranks)
        self._seed = seed
        self._iteration = iteration
        self._last_pass = -1, 0

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[int]:
        iteration, passes = self._last_pass
        self._last_pass = self._iteration(), passes + 1 if iteration == self._iteration() else 0
        order: Any = range(self._size)
        if self._shuffles:
            seed = random.Random(f"{self._seed}/{self._last_pass}").getrandbits(63)
            generator = torch.Generator().manual_seed(seed)
            order = torch.randperm(self._size, generator=generator, device="cpu").tolist()
        for place in self._places:
            yield order[place % self._size]

    def set_epoch(self, epoch: int) -> None:
        """Not needed. It is here for loops that were written for DistributedSampler."""


def with_sampler(loader: Loader, sampler: Shard) -> Loader:
    original: Any = loader
    options = {name: getattr(original, name) for name in _OPTIONS if hasattr(original, name)}
    sharded: Loader = type(original)(original.dataset, sampler=sampler, **options)
    return sharded
