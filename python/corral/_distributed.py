"""Keeps torch.distributed's default process group ready for a trial's function."""

import datetime
import functools
import gc
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from . import _core

_GLOO_AND_NCCL = "cpu:gloo,cuda:nccl"

_entries = 0
"""How often this process has entered a trainable. It is the same on all ranks of a group."""


class Rank(Protocol):
    """A rank of a trial, or of a group of actors."""

    rank: int
    world_size: int
    device: int | None
    threads: int

    def govern(
        self,
        cap: Callable[[float], None],
        use: Callable[[], tuple[int, int]],
        free: Callable[[], int],
        /,
    ) -> None: ...
    def new_shared_path(self) -> Path: ...
    def refuse_shared_gpus(self) -> None: ...
    def warn(self, text: str, /) -> None: ...


class ProcessGroup:
    """Sets up the default process group for each trial, and wraps init_process_group.

    Make it before the user's module is imported, since that may import the function by name.
    `on_early_init` is called if the module calls init_process_group while there is no trial.
    """

    def __init__(self, on_early_init: Callable[[], None]) -> None:
        self._trial: Rank | None = None
        self._files: list[Path] = []
        self._init = dist.init_process_group
        self._backend = ""
        self.is_customised = False
        """Whether init_process_group has left the group other than a trial would find it."""
        self._kept: list[Any] = []

        # A script written for torchrun calls this itself, and PyTorch would refuse a second call.
        @functools.wraps(self._init)
        def init_process_group(*arguments: Any, **options: Any) -> None:
            given = inspect.signature(self._init).bind(*arguments, **options).arguments
            if self._trial is None:
                on_early_init()
            self._adapt(given.get("backend"), given.get("timeout"), given.get("pg_options"))

        dist.init_process_group = c10d.init_process_group = init_process_group

    def enter(self, trial: Rank, keep_settings: bool) -> None:
        """Readies the group for a trial.

        Unless `keep_settings`, it undoes what the previous trial asked of init_process_group.
        """
        global _entries
        _entries += 1
        self._trial = trial
        if trial.threads > 0:
            torch.set_num_threads(trial.threads)
        if trial.device is not None:
            torch.cuda.set_device(trial.device)
            _govern_memory(trial, trial.device)
        if dist.is_initialized() and self.is_customised and not keep_settings:
            dist.destroy_process_group()
        if not dist.is_initialized():
            self._join(self._backend_for(None))

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return isinstance(error, torch.OutOfMemoryError)

    @staticmethod
    def release_memory() -> None:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def leave(self) -> None:
        """Keeps the groups alive through shutdown, as destroying one can wait for a dead rank."""
        self._kept = list(c10d._world.pg_map)
        for file in self._files:
            file.unlink(missing_ok=True)

    def _adapt(self, asked: str | None, timeout: datetime.timedelta | None, options: Any) -> None:
        """Changes the group in place if it can, and otherwise makes another."""
        assert self._trial is not None
        backend = self._backend_for(asked)
        if self._trial.device is None:
            options = None  # The options are for NCCL, which a trial without GPUs does not use.
        if dist.is_initialized() and (backend != self._backend or options is not None):
            if _is_in_use():
                self._trial.warn(
                    f"init_process_group keeps the backend {self._backend}, since a model or a "
                    "subgroup already uses it; call init_process_group before making those"
                )
                backend, asked = self._backend, None
            else:
                dist.destroy_process_group()
        if not dist.is_initialized():
            self._join(backend, timeout, options)
        elif timeout is not None:
            c10d._check_valid_timeout(timeout)
            c10d._set_pg_timeout(timeout)
        if backend == _GLOO_AND_NCCL and asked is not None and asked.lower() == "nccl":
            # get_backend() gives the name that was asked for, and CPU tensors still work.
            groups, world = c10d._world.pg_map, c10d._get_default_group()
            groups[world] = dist.Backend.NCCL, groups[world][1]
        is_default = backend == self._backend_for(None) and timeout is None and options is None
        self.is_customised |= not is_default

    def _backend_for(self, asked: str | None) -> str:
        """Without GPUs, Gloo replaces NCCL, so that scripts run when simulated."""
        trial = self._trial
        assert trial is not None
        if asked is None:
            return "gloo" if trial.device is None or _shares_gpus(trial) else _GLOO_AND_NCCL
        asked = asked.lower()
        if "nccl" not in (part.rpartition(":")[2] for part in asked.split(",")):
            return asked
        trial.refuse_shared_gpus()
        if trial.device is None:
            return "gloo"
        return _GLOO_AND_NCCL if asked == "nccl" else asked

    def _join(
        self, backend: str, timeout: datetime.timedelta | None = None, options: Any = None
    ) -> None:
        trial = self._trial
        assert trial is not None
        # Each group gets a new store file, since a killed group leaves its keys behind.
        file = trial.new_shared_path()
        if trial.rank == 0:
            self._files.append(file)
        self._init(
            backend,
            store=dist.FileStore(os.fspath(file), trial.world_size),
            rank=trial.rank,
            world_size=trial.world_size,
            timeout=timeout,
            pg_options=options,
        )
        self._backend, self.is_customised = backend, False


def of_rank_0(name: str, value: str) -> str:
    """Returns the `value` that rank 0 passed for `name`. Only the other ranks wait."""
    if not dist.is_initialized():
        return value
    store, key = c10d._get_default_store(), f"corral/{_entries}/{name}"
    if dist.get_rank() == 0:
        store.set(key, value)
    return str(store.get(key).decode())


def _govern_memory(trial: Rank, device: int) -> None:
    """Lets corral cap PyTorch's allocator at the trial's share, and read its use."""

    def free_bytes() -> int:
        free, total = torch.cuda.mem_get_info(device)
        cap = torch.cuda.get_per_process_memory_fraction(device) * total
        return int(max(min(free, cap - torch.cuda.memory_reserved(device)), 0))

    trial.govern(
        lambda fraction: torch.cuda.set_per_process_memory_fraction(fraction, device),
        lambda: (torch.cuda.memory_reserved(device), torch.cuda.max_memory_reserved(device)),
        free_bytes,
    )


def _shares_gpus(trial: Rank) -> bool:
    try:
        trial.refuse_shared_gpus()
    except _core.InvalidInput:
        return True
    return False


def _is_in_use() -> bool:
    """Whether destroying the default group would break a subgroup or a DDP model."""
    wrapper = torch.nn.parallel.DistributedDataParallel
    has_subgroups = len(c10d._world.pg_map) > 1
    return has_subgroups or any(issubclass(type(each), wrapper) for each in gc.get_objects())
