"""Helpers for the tests that run other tools. W&B and MLflow only ever run with no network."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MIGRATING = Path(__file__).parents[2] / "examples/migrating"

_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.execvp(sys.argv[1], sys.argv[1:])
"""
_QUIET = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def offline(*words):
    """The command, in a network namespace that has only a loopback interface."""
    namespace = ["unshare", "--map-root-user", "--net", sys.executable, "-Sc", _LOOPBACK_UP]
    return [*namespace, "env", *(f"{k}={v}" for k, v in _QUIET.items()), *map(str, words)]


def require(*packages, isolated=False):
    """Skips the calling module unless it has these, without importing them."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"SKIPPED: {package} is not installed", allow_module_level=True)
    if isolated and subprocess.run(offline("true")).returncode != 0:
        pytest.skip("SKIPPED: no network namespace can be made", allow_module_level=True)


def finished(line, folder, status=0, **variables):
    done = subprocess.run(
        line, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def wandb_runs(folder):
    """Each offline run below the folder: its config, its rows and its exit code."""
    reader = """
import json, pathlib, struct
from wandb.proto.wandb_internal_pb2 import Record
def records(data):  # LevelDB's log format, after a header of 7 bytes.
    at, whole = 7, b""
    while at + 7 <= len(data):
        if 32768 - at % 32768 < 7:
            at += 32768 - at % 32768
            continue
        size, kind = struct.unpack_from("<HB", data, at + 4)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""
def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
runs = []
for file in pathlib.Path().rglob("offline-run-*/*.wandb"):
    run = {"config": {}, "rows": [], "summary": {}, "exit": None}
    for record in records(file.read_bytes()):
        run["config"] |= values(record.run.config.update)
        run["summary"] |= values(record.summary.update)
        run["rows"] += [values(record.history.item)] if record.HasField("history") else []
        run["exit"] = record.exit.exit_code if record.HasField("exit") else run["exit"]
    runs.append(run)
print(json.dumps(runs))
"""
    return json.loads(finished(offline(sys.executable, "-c", reader), folder).stdout)
