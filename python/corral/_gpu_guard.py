"""Keeps the launcher, which has leased no GPU, off all of them while it imports user code.

The launcher starts with CUDA_VISIBLE_DEVICES empty. That alone would make a line such as
`DEVICE = "cuda" if torch.cuda.is_available() else "cpu"` choose the CPU for every trial, so
PyTorch's questions are answered here as they will be in a rank.
"""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from typing import NoReturn

from ._patching import replaced


@contextlib.contextmanager
def gpus_guarded(count: int, on_use: Callable[[], NoReturn]) -> Iterator[None]:
    """PyTorch counts `count` GPUs in this scope, and calls `on_use` in place of starting CUDA."""
    with contextlib.ExitStack() as scope:
        for name in ("putenv", "unsetenv"):
            scope.enter_context(replaced(os, name, _ignoring_visibility(getattr(os, name))))
        if count > 0 and importlib.util.find_spec("torch") is not None:
            import torch

            if torch.version.cuda is not None:
                scope.enter_context(replaced(torch._C, "_cuda_init", on_use))
                scope.enter_context(replaced(torch._C, "_cuda_getDeviceCount", lambda: count))
                scope.enter_context(replaced(torch.cuda, "_device_count_nvml", lambda: count))
        yield


def _ignoring_visibility(change: Callable[..., None]) -> Callable[..., None]:
    """Wraps putenv or unsetenv so that it ignores CUDA_VISIBLE_DEVICES.

    Many scripts begin by setting that variable, which would show them another user's GPU.
    """

    def guarded(name: str | bytes, *value: str | bytes) -> None:
        if os.fsdecode(name) != "CUDA_VISIBLE_DEVICES":
            change(name, *value)

    return guarded
