"""What an Optuna objective runs as, in a rank. The real trial stays in the driver."""

import contextlib
import os
import pickle
from collections.abc import Callable, Sequence
from multiprocessing.connection import Client, Connection
from typing import Any

import cloudpickle

from ._algorithms import Policy, Report, Trials
from ._core import Error
from ._loading import describe
from ._trial import Trial, _number

_OF_CORRAL = ("rank", "world_size", "device", "folder", "ddp", "shard", "mean")
_STOP = "pruned"


def send(connection: Connection, *message: Any) -> None:
    connection.send_bytes(cloudpickle.dumps(message))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())


class Remote:
    """Stands for the driver's Optuna trial, or for the attribute of it that `path` leads to."""

    def __init__(self, connection: Connection, path: tuple[str, ...]) -> None:
        self._connection, self._path = connection, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        path = (*self._path, name)
        is_remote, value = self._ask("get", path)
        return Remote(self._connection, path) if is_remote else value

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._ask("call", self._path, arguments, keywords)

    def _ask(self, *request: Any) -> Any:
        send(self._connection, *request)
        error, value = receive(self._connection)
        if error is not None:
            raise error
        return value


class RemoteTrial(Remote):
    """Optuna's trial, with `rank`, `device`, `ddp` and the like from corral's.

    Numbers go as floats, since a CUDA tensor would make the driver use a GPU.
    """

    def __init__(self, connection: Connection, own: Trial) -> None:
        super().__init__(connection, ())
        vars(self).update({name: getattr(own, name) for name in _OF_CORRAL})

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        chosen = self._ask("call", ("suggest_categorical",), (name, choices), {})
        return next((own for own in choices if type(own) is type(chosen) and own == chosen), chosen)

    def report(self, value: Any, step: int) -> None:
        if self.rank == 0:
            self._ask("call", ("report",), (_number(value), int(step)), {})

    def set_constraint(self, key: str, value: Any) -> None:
        if self.rank == 0:
            self._ask("call", ("set_constraint",), (key, _number(value)), {})

    def set_user_attr(self, key: str, value: Any) -> None:
        self._ask("set_user_attr", key, value)

    def should_prune(self) -> bool:
        return bool(self._ask("should_prune"))


def run_objective(objective: Callable[[Any], Any], address: str, trial: Trial) -> None:
    """The trainable of the corral study that carries an Optuna study's trials."""
    try:
        connection = Client(address)
    except OSError:
        raise Error(
            "this trial's Optuna study is out of reach; call corral.optuna.optimize again, "
            "and give it one node"
        ) from None
    with connection:
        attempt = trial.id, os.environ["CORRAL_ATTEMPT"]
        send(connection, attempt, trial.rank, trial.world_size)
        failure = _evaluate(objective, connection, trial) if receive(connection)[0] else None
        state, reports = receive(connection)
    if state == "FAIL":
        raise failure or Error("Optuna has marked the trial as failed; its log says why")
    # The reports come only now, since corral's need every rank, and Optuna's do not.
    for metrics in reports[:-1]:
        trial.report(metrics)
    trial.report(reports[-1] | ({} if state == "COMPLETE" else {_STOP: 1}))


def _evaluate(
    objective: Callable[[Any], Any], connection: Connection, trial: Trial
) -> Exception | None:
    try:
        value = objective(RemoteTrial(connection, trial))
    except Exception as error:
        send(connection, "raised", _portable(error), describe(error))
        return error
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        value = list(map(_number, value)) if isinstance(value, tuple | list) else _number(value)
        send(connection, "returned", value)
        return None
    send(connection, "returned", None)
    return None


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return Error(f"{type(error).__name__}: {error}")
    return copy


class StopPruned(Policy):
    """Shows a pruned trial as stopped."""

    def judge(self, report: Report, trials: Trials) -> Any:
        return "stop" if _STOP in report.metrics else None
