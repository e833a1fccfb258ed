"""Follows a study's database, for trackers and callbacks.

It runs in a process of its own, so a slow listener costs the driver nothing. Besides, two copies of
SQLite in one process would release each other's locks. The study runs until stdin closes.
"""

import contextlib
import json
import os
import select
import sqlite3
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ._callbacks import Update

_POLL_SECONDS = 0.25
_ENDED = (
    "SELECT id, state, attempts, config FROM trials "
    "WHERE state IN ('completed', 'stopped', 'failed')"
)
_REPORTS = (
    "SELECT reports.rowid, trial, iteration, reports.metrics, config FROM reports "
    "JOIN trials ON trial = id WHERE reports.rowid > ? AND NOT superseded ORDER BY 1"
)


@dataclass
class Cursor:
    """How much of a study a listener has heard."""

    row: int = 0
    ends: dict[str, str] = field(default_factory=dict)
    """How each trial last ended. One that is retried or extended ends again."""

    def advance(self, folder: Path) -> Iterator[Update]:
        """Yields what is new. An update counts as heard once the next is asked for."""
        with _snapshot(folder) as database:
            reports = database.execute(_REPORTS, [self.row]).fetchall()
            ended = database.execute(_ENDED).fetchall()
        for row, trial, iteration, metrics, config in reports:
            numbers = {name: float(value) for name, value in json.loads(metrics).items()}
            yield Update(trial, json.loads(config), "running", iteration, numbers)
            self.row = row
        for trial, state, attempts, config in ended:
            if self.ends.get(str(trial)) != (end := f"{state} {attempts}"):
                yield Update(trial, json.loads(config), state)
                self.ends[str(trial)] = end


@contextlib.contextmanager
def _snapshot(folder: Path) -> Iterator[sqlite3.Connection]:
    address = f"{(folder / 'study.db').resolve().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True, timeout=60)) as database:
        database.execute("BEGIN")
        yield database


def pinned(folder: Path) -> Path:
    """A path that leads to the folder even after it has been moved."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_PATH)}")


def wait_for_end(seconds: float = _POLL_SECONDS) -> bool:
    """Whether the run has ended within that time."""
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def main() -> None:
    """Prints an empty line once it has passed over earlier runs, and then each update as JSON."""
    folder, cursor = pinned(Path(sys.argv[1])), Cursor()
    for _ in cursor.advance(folder):
        pass
    print(flush=True)
    has_ended = False
    while not has_ended:
        has_ended = wait_for_end()
        for update in cursor.advance(folder):
            print(json.dumps(vars(update)), flush=True)
