"""Tells the user's callbacks what a study does."""

import contextlib
import json
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._core import InvalidInput


@dataclass(frozen=True)
class Update:
    """A trial's report, or its end."""

    trial: int
    config: dict[str, Any]
    state: str = "running"
    """At its end, "completed", "stopped" or "failed"."""
    iteration: int = 0
    metrics: dict[str, float] = field(default_factory=dict)


class Callback:
    """Hears of a study, in order, on a thread of the driver. No trial waits for it."""

    def on_report(self, update: Update) -> None:
        """A trial has reported."""

    def on_end(self, update: Update) -> None:
        """A trial has finished, as `update.state` says."""


@contextlib.contextmanager
def listening(given: Iterable[Callback]) -> Iterator[Callable[[Path], None]]:
    """Yields what to call with the study's folder. At the end it waits until all has been heard."""
    callbacks = list(given)
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise InvalidInput(f"callbacks: {callback!r} must be an object of a corral.Callback")

    with contextlib.ExitStack() as stack:

        def start(folder: Path) -> None:
            if not callbacks:
                return
            line = [sys.executable, "-c", "from corral._following import main; main()", str(folder)]
            # Its own session keeps Ctrl-C from it, so that callbacks hear of the wind-up too.
            follower = stack.enter_context(
                subprocess.Popen(
                    line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
                )
            )
            assert follower.stdin is not None and follower.stdout is not None
            follower.stdout.readline()
            thread = threading.Thread(target=_relay, args=(follower.stdout, callbacks), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(follower.stdin.close)

        yield start


def _relay(lines: Iterable[bytes], callbacks: list[Callback]) -> None:
    for line in lines:
        for callback in callbacks:
            update = Update(**json.loads(line))
            try:
                (callback.on_report if update.state == "running" else callback.on_end)(update)
            except Exception:
                traceback.print_exc()
