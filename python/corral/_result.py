"""A study's results."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _core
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
    values: dict[str, float] = field(default_factory=dict)
    """The values of the further objectives and the constrained metrics that it is judged by."""
    feasible: bool = True
    """Whether `values` meet the study's constraints."""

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
    values: dict[str, float] = field(default_factory=dict)
    """As in TrialResult."""
    repeats: list[int] = field(default_factory=list)
    """With `repeats`, the trials whose means `value` and `values` are. `id` is the best of them."""
    spread: float | None = None
    """The standard deviation of their scores."""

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
    front: list[TrialResult] = field(default_factory=list, repr=False)
    """With several objectives, the feasible trials that no other beats in all, best first."""

    def top(self, count: int) -> list[Best]:
        """The best `count` configs, as the study's folder has them now."""
        return [_best_from(best) for best in json.loads(_core.top(self.folder, count))]

    def importance(self, metric: str = "") -> dict[str, float]:
        """Each parameter's share of the effect on an objective, largest first.

        Raises corral.Error if the trials are too few to tell.
        """
        shares: dict[str, float] = json.loads(_core.importance(self.folder, metric))
        return dict(sorted(shares.items(), key=lambda entry: -entry[1]))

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
    return {name: entries[name] for name in kind.__dataclass_fields__.keys() & entries.keys()}


def _with_nans(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in metrics.items()}


def _best_from(best: dict[str, Any]) -> Best:
    best["checkpoint"] = _absolute(best["checkpoint"])
    best["values"] = _with_nans(best.get("values", {}))
    return Best(**_fields_of(Best, best))


def _absolute(path: str | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def parse_result(text: str) -> Result:
    status = json.loads(text)
    status["folder"] = Path(status["folder"]).absolute()
    for trial in status["trials"]:
        trial["metrics"] = _with_nans(trial["metrics"])
        trial["values"] = _with_nans(trial.get("values", {}))
        trial["checkpoint"] = _absolute(trial["checkpoint"])
    status["trials"] = [TrialResult(**_fields_of(TrialResult, t)) for t in status["trials"]]
    status["front"] = [status["trials"][trial] for trial in status.get("front", ())]
    if status["best"]:
        status["best"] = _best_from(status["best"])
    return Result(**_fields_of(Result, status))
