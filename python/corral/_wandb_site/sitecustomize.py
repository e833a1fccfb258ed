"""Turns a sweep script's `wandb.log` calls into reports.

Python runs this file at its start, since the agent has put the folder on PYTHONPATH. The script may
have another interpreter than corral's, so it imports nothing of corral, and W&B only when the
script does.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any


def _numbers(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}.")
        elif hasattr(value, "__float__"):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                yield (
                    f"{prefix}{name}",
                    float(value.detach() if hasattr(value, "detach") else value),
                )


class Reporter:
    """As for W&B's Hyperband, an iteration ends each time that the sweep's metric is logged."""

    def __init__(self) -> None:
        self._metric = os.environ.get("CORRAL_WANDB_METRIC")
        self._latest: dict[str, float] = {}
        self._has_news = False

    def log(self, values: Mapping[str, Any]) -> None:
        numbers = dict(_numbers(values))
        self._latest.update(numbers)
        self._has_news |= bool(numbers)
        if self._metric is None or self._metric in numbers:
            self.flush()

    def flush(self) -> None:
        if self._has_news:
            self._has_news = False
            # This passes by whatever the script or W&B has put in the place of sys.stdout.
            os.write(1, f"\ncorral: {json.dumps(self._latest)}\n".encode())


def _after(owner: type, name: str, action: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        action(*arguments, **keywords)
        return result

    setattr(owner, name, both)


def _finish_when_stopped(run: Any) -> None:
    """corral stops a trial with SIGTERM, which W&B would show as a crash."""
    owner = os.getpid()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            if os.getpid() == owner:  # A DataLoader's forked workers have this handler too.
                run.finish(exit_code=0)
        finally:
            os.kill(os.getpid(), number)

    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)


def _watch(run_class: type) -> None:
    reporter = Reporter()
    atexit.register(reporter.flush)

    def summarised(_: Any, record: Any) -> None:
        reporter.log({".".join(item.key): item.value for item in record.update})

    _after(run_class, "_log", lambda _, data, *rest, **more: reporter.log(data))
    _after(run_class, "_summary_update_callback", summarised)
    _after(run_class, "_on_start", _finish_when_stopped)


class RunFinder:
    """Watches W&B's class of runs as soon as that has been defined."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "wandb.sdk.wandb_run":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        _after(spec.loader, "exec_module", lambda module: _watch(module.Run))
        return spec


def _run_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, RunFinder())
_run_hidden_sitecustomize()
