"""Keeps the SIGTERM that is sent to a whole batch job from the handlers of a trial's libraries.

Lightning's would leave the loop, and a DataLoader's would end its worker, before the trial has
come to the report at which it saves.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _core


def outlive_warnings() -> None:
    if _core.in_batch_job():
        _core.outlive_warnings()
        # signal.signal looks this up at each call, under whatever name it was imported.
        _filter_after(sys.modules["_signal"], "signal")


def filter_loader_workers() -> None:
    """Does the same for DataLoader workers. Call it after PyTorch is imported."""
    handling = sys.modules.get("torch.utils.data._utils.signal_handling")
    if _core.in_batch_job() and hasattr(handling, "_set_worker_signal_handlers"):
        _filter_after(handling, "_set_worker_signal_handlers")


def _filter_after(module: object, name: str) -> None:
    install: Callable[..., Any] = getattr(module, name)

    @functools.wraps(install)
    def install_and_filter(*arguments: Any) -> Any:
        earlier = install(*arguments)
        _core.outlive_warnings()
        return earlier

    setattr(module, name, install_and_filter)
