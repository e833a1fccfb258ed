"""Keeps torch.distributed's default process group ready for a trial's function."""

import functools
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import _core


class ProcessGroup:
    """Make it before the user's module is imported, which may take init_process_group by name."""

    def __init__(self) -> None:
        self._trial: _core.Trial | None = None
        self._files: list[Path] = []
        self._init = dist.init_process_group

        # A script that was written for torchrun calls it, and PyTorch refuses a second call.
        @functools.wraps(self._init)
        def init_process_group(*_: Any, **options: Any) -> None:
            self._join(options.get("timeout"))

        dist.init_process_group = dist.distributed_c10d.init_process_group = init_process_group

    def enter(self, trial: _core.Trial) -> None:
        self._trial = trial
        if trial.threads > 0:
            torch.set_num_threads(trial.threads)
        trial.refuse_shared_gpus()
        if trial.device is not None:
            torch.cuda.set_device(trial.device)
        self._join()

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return isinstance(error, torch.OutOfMemoryError)

    @staticmethod
    def release_memory() -> None:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def remove_files(self) -> None:
        for file in self._files:
            file.unlink(missing_ok=True)

    def _join(self, timeout: Any = None) -> None:
        trial = self._trial
        if trial is None:
            raise RuntimeError(
                "init_process_group is called while the module is imported, which happens once for "
                "all trials; move the call into the trial's function, or remove it"
            )
        if dist.is_initialized():
            return
        # A file of its own each time, since a killed group leaves its keys behind.
        file = trial.new_shared_path()
        if trial.rank == 0:
            self._files.append(file)
        self._init(
            "gloo" if trial.device is None else "cpu:gloo,cuda:nccl",
            store=dist.FileStore(os.fspath(file), trial.world_size),
            rank=trial.rank,
            world_size=trial.world_size,
            timeout=timeout,
        )
