"""The objective that an Optuna study calls in the driver, which serves one attempt's ranks."""

import contextlib
import functools
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import optuna

from . import _optuna_orphans
from ._core import Error
from ._optuna_rank import receive, send
from .exceptions import RayTaskError, WorkerCrashedError


class Attempt:
    """Every rank gets the same values, since Optuna answers a repeated `suggest` alike.

    Each rank's nth `should_prune` gets the answer of rank 0's nth, since only rank 0's reports
    count. `unlocked` lets other threads use the study while this one waits.
    """

    def __init__(
        self,
        ranks: list[Connection],
        unlocked: Callable[[], contextlib.AbstractContextManager[None]],
        address: str,
    ) -> None:
        self._ranks, self._unlocked, self._address = ranks, unlocked, address
        self._verdicts: list[bool] = []
        self._verdicts_given = [0] * len(ranks)
        self._awaiting_verdict: set[int] = set()
        self._outcomes: dict[int, Any] = {}
        self._set_by_first: set[str] = set()

    def tell_all(self, *message: Any) -> None:
        for rank in range(len(self._ranks)):
            self._tell(rank, *message)

    def __call__(self, trial: Any) -> Any:
        _optuna_orphans.claim(trial, self._address)
        while len(self._outcomes) < len(self._ranks):
            for rank, (kind, *details) in self._requests().items():
                if kind == "raised" and not isinstance(details[0], optuna.TrialPruned):
                    error, text = details
                    raise RayTaskError("objective", text, error).as_instanceof_cause()
                if kind in ("raised", "returned"):
                    self._outcomes[rank] = details[0]
                elif kind == "should_prune" and rank > 0:
                    self._awaiting_verdict.add(rank)
                else:
                    self._answer(
                        rank, functools.partial(getattr(self, f"_{kind}"), trial, rank, *details)
                    )
            self._pass_verdicts_on()
        for outcome in self._outcomes.values():
            if isinstance(outcome, optuna.TrialPruned):
                raise outcome
        return self._outcomes[0]

    def _requests(self) -> dict[int, Any]:
        """All are read first: a death is the cause of the errors that other ranks then have."""
        with self._unlocked():
            ready = wait(self._ranks)
        requests = {}
        for rank, connection in enumerate(self._ranks):
            try:
                if connection in ready:
                    requests[rank] = receive(connection)
            except (EOFError, OSError):
                raise WorkerCrashedError(f"rank {rank} ended before the objective did") from None
        return requests

    def _answer(self, rank: int, compute: Callable[[], Any]) -> None:
        try:
            self._tell(rank, None, compute())
        except Exception as error:
            self._tell(rank, error, None)

    def _tell(self, rank: int, *message: Any) -> None:
        # A dead rank is noticed when it is next read from.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            send(self._ranks[rank], *message)

    def _pass_verdicts_on(self) -> None:
        for rank in sorted(self._awaiting_verdict):
            if self._verdicts_given[rank] < len(self._verdicts):
                self._tell(rank, None, self._verdicts[self._verdicts_given[rank]])
                self._verdicts_given[rank] += 1
            elif 0 in self._outcomes:
                self._tell(rank, Error("rank 0 did not call should_prune here, and must"), None)
            else:
                continue
            self._awaiting_verdict.remove(rank)

    def _get(self, trial: Any, rank: int, path: tuple[str, ...]) -> tuple[bool, Any]:
        """Says whether the attribute must stay in the driver, and gives it otherwise."""
        found = functools.reduce(getattr, path, trial)
        stays = callable(found) or isinstance(found, optuna.Study | optuna.storages.BaseStorage)
        return stays, None if stays else found

    def _call(
        self, trial: Any, rank: int, path: tuple[str, ...], arguments: Any, keywords: Any
    ) -> Any:
        return functools.reduce(getattr, path, trial)(*arguments, **keywords)

    def _should_prune(self, trial: Any, rank: int) -> bool:
        self._verdicts.append(bool(trial.should_prune()))
        return self._verdicts[-1]

    def _set_user_attr(self, trial: Any, rank: int, key: str, value: Any) -> None:
        """Any rank may set one, and rank 0's value wins."""
        if rank == 0:
            self._set_by_first.add(key)
        if rank == 0 or key not in self._set_by_first:
            trial.set_user_attr(key, value)
