"""Seeds a DataLoader and its workers anew for each pass over the data.

PyTorch seeds a worker only when it starts, from the loader's generator. Neither that generator nor
the state of a persistent worker is in a checkpoint, so no pass may depend on the one before.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ._shares import PassSeeds, StreamShard, seed_host_generators


class SeededTasks:
    """Wraps `source`, the sampler that `loader` takes its workers' tasks from.

    The loader must be given this object's `generator` in place of its own.
    """

    def __init__(self, source: Any, loader: Any, rank: int, seeds: PassSeeds) -> None:
        self._source = source
        self._workers: int = loader.num_workers
        self._keeps_workers: bool = loader.persistent_workers or seeds.runs_ahead
        self._follows_global_seed = loader.generator is None and not seeds.runs_ahead
        self._stream = loader.dataset if isinstance(loader.dataset, StreamShard) else None
        self._noise_seeds = seeds.branch(f"rank {rank}")
        self._stream_seeds = seeds.branch("stream")
        self.generator = torch.Generator().manual_seed(self._noise_seeds.peek())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        # The loader next draws its workers' seed from this generator. It may drop the iterator
        # unused, so the pass is counted only when its first task is taken.
        self.generator.manual_seed(self._noise_seeds.peek())
        return self._tasks()

    def _tasks(self) -> Iterator[Any]:
        noise_seed, stream_seed = self._noise_seeds.take(), self._stream_seeds.take()
        if self._follows_global_seed:  # As it would without corral, after torch.manual_seed.
            noise_seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_()) // 2
        if self._stream is not None:
            self._stream.begin_pass(stream_seed)
        for number, task in enumerate(self._source):
            if number < self._workers:  # A pass begins with one task for each worker.
                own_seed = noise_seed + number if self._keeps_workers else None
                yield _FirstTask(task, own_seed, stream_seed)
            else:
                yield task


class _FirstTask:
    """Seeds the worker that unpickles it, and is a plain task from then on."""

    def __init__(self, task: Any, noise_seed: int | None, stream_seed: int) -> None:
        self._task = task
        self._seeds = noise_seed, stream_seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _begin_pass, (self._task, *self._seeds)

    # With these, code that reads the sampler directly can use the task as an index or a list.
    def __index__(self) -> int:
        return int(self._task)

    def __len__(self) -> int:
        return len(self._task)

    def __getitem__(self, index: Any) -> Any:
        return self._task[index]


def _begin_pass(task: Any, noise_seed: int | None, stream_seed: int) -> Any:
    if worker := get_worker_info():
        if noise_seed is not None:
            seed_host_generators(noise_seed)
        if isinstance(worker.dataset, StreamShard):
            worker.dataset.begin_pass(stream_seed + worker.id)
    return task
