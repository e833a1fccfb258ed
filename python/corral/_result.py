"""A study's results."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._state import tracking
from ._state.tracker import flattened


def _required(checkpoint: Path | None, trial: int) -> Path:
    if checkpoint is None:
        raise FileNotFoundError(f"trial {trial} has no checkpoint; have it track() its state")
    return checkpoint


@dataclass(frozen=True)
class TrialResult:
    id: int
    state: str
    config: dict[str, Any]
    metrics: dict[str, float]
    """Its latest report. A value that was not finite is NaN."""
    score: float | None
    """The value that it is judged by, if that is finite."""
    iterations: int
    attempts: int
    node: str | None
    """In a batch job, the name of the node that has `gpus`."""
    gpus: list[int]
    error: str | None
    checkpoint: Path | None = None
    """The folder with the state that earned `score`, or else the trial's latest on disk."""

    def load(self, name: str = "model") -> Any:
        """The `state_dict()` of what the trial tracked under this name, on the CPU."""
        return tracking.read(_required(self.checkpoint, self.id), name)


@dataclass(frozen=True)
class Best:
    id: int
    config: dict[str, Any]
    value: float
    iteration: int
    checkpoint: Path | None
    """The folder with the state that earned `value`."""
    schedule: list[dict[str, Any]] = field(repr=False)

    def load(self, name: str = "model") -> Any:
        """The `state_dict()` of what the trial tracked under this name, on the CPU."""
        return tracking.read(_required(self.checkpoint, self.id), name)


@dataclass(frozen=True)
class Result:
    folder: Path
    state: str
    simulated: bool
    best: Best | None
    trials: list[TrialResult] = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each trial, as `pandas.DataFrame` takes them."""
        return [
            {
                "id": trial.id,
                "state": trial.state,
                "score": trial.score,
                "iterations": trial.iterations,
                **dict(flattened(trial.config, "config.")),
                **dict(flattened(trial.metrics, "metrics.")),
                "error": trial.error,
            }
            for trial in self.trials
        ]


def _fields_of(kind: Any, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: entries[name] for name in kind.__dataclass_fields__}


def _absolute(path: str | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def parse_result(text: str) -> Result:
    status = json.loads(text)
    status["folder"] = Path(status["folder"]).absolute()
    for trial in status["trials"]:
        trial["metrics"] = {k: math.nan if v is None else v for k, v in trial["metrics"].items()}
        trial["checkpoint"] = _absolute(trial["checkpoint"])
    status["trials"] = [TrialResult(**_fields_of(TrialResult, t)) for t in status["trials"]]
    if best := status["best"]:
        best["checkpoint"] = _absolute(best["checkpoint"])
        status["best"] = Best(**_fields_of(Best, best))
    return Result(**_fields_of(Result, status))
