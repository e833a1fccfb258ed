"""Helpers for the Python tests. Trials run in other processes, which import this module by name."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import cloudpickle

import corral

EXAMPLES = Path(__file__).parents[2] / "examples/python"

ON_STAND_IN = "STAND_IN_MACHINE" in os.environ
"""The same tests then train on its GPUs, in place of a simulated node's CPUs."""


def node_flags(gpus):
    return ["--devices", f"0-{gpus - 1}"] if ON_STAND_IN else ["--simulate", str(gpus)]


def run(trainable, out, **keys):
    keys = {"metric": "score", "mode": "min", "simulate": 8, "quiet": True} | keys
    if ON_STAND_IN:
        keys["devices"] = range(keys.pop("simulate"))
    return corral.run(trainable, out=out, **keys)


def without_torch(folder, source):
    """Gives the keys that run a function of `source`, in an interpreter without PyTorch."""
    (folder / "trials.py").write_text(source)
    for package in (corral, cloudpickle):
        (folder / package.__name__).symlink_to(Path(package.__file__).parent)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    return lambda name: {"python": f"trials.py:{name}", "directory": folder, "program": python}


def succeeded(result):
    errors = [trial.error for trial in result.trials if trial.error]
    assert not errors, "\n".join(errors)
    return result


def command(*arguments):
    return [sys.executable, "-m", "corral", *map(str, arguments)]


def cli(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True)


def rows(out, query):
    with contextlib.closing(sqlite3.connect(f"file:{out}/study.db?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(query)]


def reports(out):
    """The reports that are not superseded, with their metrics beside the other columns."""
    found = rows(out, "SELECT * FROM reports WHERE NOT superseded ORDER BY rowid")
    return [json.loads(row["metrics"]) | row for row in found]


def logs(out):
    return "".join(file.read_text() for file in Path(out).glob("trials/*/rank-*.log"))


def eventually(condition):
    deadline = time.monotonic() + 200
    while True:
        with contextlib.suppress(sqlite3.Error, corral.InvalidInput):
            if found := condition():
                return found
        assert time.monotonic() < deadline
        time.sleep(0.01)


def die_once(trial):
    """Kills the trial's last rank, in its first attempt."""
    if trial.rank == trial.world_size - 1 and os.environ["CORRAL_ATTEMPT"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)


def ranks_of(out, trial):
    """The live processes of a trial, by the log that they write to."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "fd/1").readlink().is_relative_to(out / "trials" / str(trial)):
                found.append(int(process.name))
    return sorted(found)
