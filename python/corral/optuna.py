"""Runs an Optuna study's trials on GPU groups. The study, its sampler and pruner stay in charge."""

import contextlib
import functools
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import optuna

from . import _driver, _optuna_orphans
from ._algorithms import Searcher
from ._core import Error, InvalidInput
from ._optuna_attempt import Attempt
from ._optuna_rank import StopPruned, receive, run_objective
from ._result import Result
from .exceptions import WorkerCrashedError

__all__ = ["optimize"]

_MOST_TRIALS = 1_000_000
_OPTUNAS_OWN = {
    "space",
    "search",
    "policy",
    "metric",
    "mode",
    "stop",
    "trials",
    "initial",
    "repeats",
}


def optimize(
    study: optuna.Study,
    func: Callable[[Any], Any],
    n_trials: int | None = None,
    timeout: float | None = None,
    n_jobs: int = -1,
    catch: Iterable[type[Exception]] | type[Exception] = (),
    callbacks: Iterable[Callable[[Any, Any], None]] | None = None,
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    **keys: Any,
) -> Result:
    """Does as `study.optimize`, with `func` on every rank. `keys` are those of `corral.run`.

    By default as many trials run at once as fit. A trial whose rank dies fails, and the rest go on.
    corral's live view stands in for the progress bar.
    """
    for key in keys.keys() & _OPTUNAS_OWN:
        raise InvalidInput(
            f"{key}: the Optuna study is in charge of that, so leave the keyword out"
        )
    if n_trials is not None and n_trials < 1:
        raise InvalidInput(f"n_trials: it is {n_trials}; give 1 or more, or None for no limit")
    caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
    options = {"catch": (*caught, WorkerCrashedError), "callbacks": list(callbacks or ())}
    budget = _Budget(n_trials or _MOST_TRIALS, timeout)
    if caught:
        keys.setdefault("give_up_after", 0)
    if n_jobs > 0:
        keys.setdefault("max_concurrent", n_jobs)
    with (
        _Server(study, budget, options | {"gc_after_trial": gc_after_trial}) as server,
        _optuna_orphans.watched(study, server.address),
    ):
        trainable = functools.partial(run_objective, func, server.address)
        try:
            result = _run(study, trainable, budget, keys)
        finally:
            server.join()
    if server.error is not None:
        raise server.error
    errors = [trial.error for trial in result.trials if trial.error]
    if errors and (result.state == "gave_up" or not server.has_served):
        raise Error(f"the trials cannot run: {errors[-1]}")
    return result


class _Budget(Searcher):
    """Says whether more trials are wanted. Their parameters are Optuna's to choose, as they run."""

    def __init__(self, trials: int, timeout: float | None) -> None:
        self.left = trials
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def is_spent(self) -> bool:
        return self.left <= 0 or time.monotonic() >= self._deadline

    def ask(self, trial: int) -> Mapping[str, Any] | None:
        return None if self.is_spent else {}


def _metrics_of(study: optuna.Study) -> list[str]:
    count = len(study.directions)
    names = ["value"] if count == 1 else [f"value_{index}" for index in range(count)]
    return list(study.metric_names or names)


def _run(study: optuna.Study, trainable: Any, budget: _Budget, keys: dict[str, Any]) -> Result:
    keys |= {"search": budget, "policy": StopPruned()}
    out = keys.get("out")
    if out is not None and Path(out, "study.db").exists():
        trials = _driver.load(keys.pop("out")).trials
        finished = sum(trial.state in ("completed", "stopped", "failed") for trial in trials)
        total = min(max(finished + budget.left, len(trials)), _MOST_TRIALS)
        return _driver.resume(out, trainable, trials=total, **keys)
    modes = ["max" if each.name == "MAXIMIZE" else "min" for each in study.directions]
    keys.setdefault("name", "optuna")
    return _driver.run(trainable, metric=_metrics_of(study), mode=modes, trials=budget.left, **keys)


class _Server:
    """Gives each attempt whose ranks have all connected a thread, and a trial of the Optuna study.

    That thread is in `study.optimize`, so logging, heartbeats and callbacks are Optuna's own. Only
    one thread at a time uses the study.
    """

    def __init__(self, study: optuna.Study, budget: _Budget, options: dict[str, Any]) -> None:
        self._study, self._budget, self._options = study, budget, options
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._folder = tempfile.TemporaryDirectory(prefix="corral-optuna-")
        self.address = str(Path(self._folder.name, "socket"))
        self._listener = Listener(self.address, backlog=128)
        self._is_closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.error: Exception | None = None
        self.has_served = False

    def __enter__(self) -> "_Server":
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        Client(self.address).close()
        self._acceptor.join()
        self._listener.close()
        self._folder.cleanup()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _accept(self) -> None:
        arrived: dict[Any, dict[int, Connection]] = {}
        while not self._is_closing:
            connection = self._listener.accept()
            with contextlib.suppress(EOFError, OSError):
                attempt, rank, world_size = receive(connection)
                arrived.setdefault(attempt, {})[rank] = connection
                if len(arrived[attempt]) == world_size:
                    ranks = [each for _, each in sorted(arrived.pop(attempt).items())]
                    thread = threading.Thread(target=self._serve, args=(ranks,), daemon=True)
                    self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
                    thread.start()

    def _serve(self, ranks: list[Connection]) -> None:
        attempt = Attempt(ranks, self._unlocked, self.address)
        ended: list[Any] = []
        callbacks = [lambda _, trial: ended.append(trial), *self._options["callbacks"]]
        with self._lock:
            self.has_served = True
            is_wanted = not self._budget.is_spent
            attempt.tell_all(is_wanted)
            if is_wanted:
                self._budget.left -= 1
                try:
                    self._study.optimize(attempt, 1, **self._options | {"callbacks": callbacks})
                except Exception as error:
                    self.error = self.error or error
                self._note_stop()
        if not is_wanted:
            attempt.tell_all("PRUNED", [dict.fromkeys(_metrics_of(self._study), math.nan)])
        elif ended:
            attempt.tell_all(ended[0].state.name, _reports_of(ended[0], _metrics_of(self._study)))
        else:
            attempt.tell_all("FAIL", [])

    def _note_stop(self) -> None:
        """Each call of `study.optimize` clears the flag that `study.stop` sets."""
        if self._study._stop_flag or self.error is not None:
            self._budget.left = 0

    @contextlib.contextmanager
    def _unlocked(self) -> Iterator[None]:
        self._note_stop()
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()


def _reports_of(trial: Any, metrics: list[str]) -> list[dict[str, float]]:
    """A finished Optuna trial's curve, and then its result, as corral's reports."""
    fixed = {f"params.{k}": v for k, v in trial.params.items() if isinstance(v, int | float)}
    fixed["number"] = trial.number
    curve = [fixed | {metrics[0]: value} for _, value in sorted(trial.intermediate_values.items())]
    last = fixed | dict(zip(metrics, trial.values or [math.nan] * len(metrics), strict=True))
    return curve if curve[-1:] == [last] else [*curve, last]
