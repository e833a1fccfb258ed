"""Fails the Optuna trials whose driver has been killed, so that none stays RUNNING."""

import contextlib
import pickle
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.trial import TrialState

_OWNER = "corral:owner"


def claim(trial: Any, address: str) -> None:
    """Marks the trial as that of the driver which listens at `address`."""
    trial.storage.set_trial_system_attr(trial._trial_id, _OWNER, [socket.gethostname(), address])


def fail_orphans(storage: Any, study_id: int, dead: str | None = None) -> None:
    """`dead` is the address of a driver that is known to have died."""
    for trial in storage.get_all_trials(study_id, deepcopy=False, states=(TrialState.RUNNING,)):
        host, address = trial.system_attrs.get(_OWNER, (None, None))
        if host == socket.gethostname() and (address == dead or not _listens(address)):
            with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
                storage.set_trial_state_values(trial._trial_id, TrialState.FAIL)


def _listens(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except PermissionError:  # Another user's driver, which is not ours to judge.
            pass
    return True


@contextlib.contextmanager
def watched(study: Any, address: str) -> Iterator[None]:
    """Fails earlier orphans, and keeps a process that fails this driver's if the driver dies."""
    storage = study._storage
    fail_orphans(storage, study._study_id)
    try:
        in_memory = isinstance(storage, optuna.storages.InMemoryStorage)
        order = None if in_memory else pickle.dumps((storage, study._study_id, address))
    except Exception:  # The next call of optimize will find the orphans.
        order = None
    if order is None:
        yield
        return
    line = [sys.executable, "-m", __name__]
    with subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        assert watcher.stdin is not None
        watcher.stdin.write(order)
        watcher.stdin.flush()
        try:
            yield
        finally:
            watcher.kill()


if __name__ == "__main__":
    fail_orphans(*pickle.loads(sys.stdin.buffer.read()))  # It reads until the driver has died.
