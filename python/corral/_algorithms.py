"""Searchers and policies that are written in Python, and run in the driver."""

import contextlib
import inspect
import json
import math
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, overload

from . import _core
from ._loading import find_object
from ._settings import to_yaml

Config = dict[str, Any]
Next = Literal["go_on", "yield", "hold", "stop"]


@dataclass(frozen=True)
class Observation:
    """What a searcher is told about a trial. With `repeats`, it has the means of one config's."""

    trial: int
    config: Config
    state: str = "pending"
    """ "pending" when it is made, "paused" when a policy holds it, and at last how it finished."""
    cost: float = math.inf
    """The score, negated if need be so that less is better. Infinite if there is no finite one."""
    step: float = 0
    metrics: dict[str, float] = field(default_factory=dict)
    secondary_costs: list[float] = field(default_factory=list)
    """As `cost`, for each objective after the first."""
    violations: list[float] = field(default_factory=list)
    """How far it lies beyond each bound of the constraints: 0 or less if met, NaN if unknown."""


@dataclass(frozen=True)
class Report:
    """One report of a trial, as a policy sees it."""

    trial: int
    iteration: int
    step: float
    """The iteration, or the study's `unit` if it has one."""
    previous_step: float
    cost: float
    """The metric, negated if need be so that less is better. Infinite if missing or not finite."""
    repeated: bool = False
    """The trial was allowed past this step before, and has since gone back to a checkpoint."""
    config: Config = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    def crosses(self, interval: float) -> bool:
        """Whether the trial has reached a multiple of `interval` since its previous report."""
        return self.step // interval > self.previous_step // interval


@dataclass(frozen=True)
class TrialSnapshot:
    """One trial, as a policy sees it."""

    id: int
    config: Config
    metrics: dict[str, float]
    step: float
    finished: bool
    completed: bool
    held: bool
    last_exploit: int
    saved_cost: float | None
    """The cost of its latest checkpoint, or None if it cannot be cloned."""


class Trials(Sequence[TrialSnapshot]):
    """The study's trials, by number. It is valid only during the call that is given it."""

    def __init__(self, native: _core.Trials) -> None:
        self._native = native

    @property
    def at_rest(self) -> bool:
        """Whether every unfinished trial is held, and no new one will start."""
        return self._native.at_rest()

    def __len__(self) -> int:
        return self._native.size()

    @overload
    def __getitem__(self, index: int) -> TrialSnapshot: ...
    @overload
    def __getitem__(self, index: slice) -> list[TrialSnapshot]: ...
    def __getitem__(self, index: int | slice) -> TrialSnapshot | list[TrialSnapshot]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        config, *rest = self._native.fields(chosen)
        return TrialSnapshot(chosen, json.loads(config), *rest, self._native.saved_cost(chosen))  # type: ignore[call-arg]


@dataclass(frozen=True)
class Clone:
    """Replaces a trial's state by the latest checkpoint of `source`, and its config by `config`."""

    source: int
    config: Mapping[str, Any]


@dataclass(frozen=True)
class Ruling:
    """What a trial does after a report. Only "go_on" and "stop" work without `uses_checkpoints`."""

    next: Next = "go_on"
    """ "yield" pauses it if another trial waits. "hold" pauses it until the policy wakes it."""
    save: bool = False
    clone: Clone | None = None


@dataclass(frozen=True)
class Wakeup:
    """Lets a held trial go on, after replacing it by `clone` if that is given."""

    trial: int
    clone: Clone | None = None


class Searcher:
    """Chooses each trial's config. It needs no storage: a resume tells it of every trial again."""

    def setup(self, space: dict[str, Any], seed: int) -> None:
        """Called before anything else, perhaps several times.

        `space` has each parameter under its dotted name, in the form of a study file.
        """

    def ask(self, trial: int) -> Mapping[str, Any] | None:
        """The config for this trial, or None if none is left. Earlier trials may still run."""
        raise NotImplementedError(f"{type(self).__name__} needs an ask(self, trial)")

    def tell(self, observation: Observation) -> None:
        """Called when a trial is made, is held or finishes. It replaces what was told before."""


class Policy:
    """Decides which trials go on. It needs no storage: a resume shows it every report again."""

    uses_checkpoints = False
    """Must be true if it ever yields, holds, saves or clones."""

    def setup(self, space: dict[str, Any], seed: int) -> None:
        """As for a Searcher."""

    def observe(self, report: Report) -> None:
        """Called for each report, before `judge`."""

    def judge(self, report: Report, trials: Trials) -> Ruling | Next | None:
        """Says what the trial does next. None lets it go on. The trial waits for the answer."""
        raise NotImplementedError(f"{type(self).__name__} needs a judge(self, report, trials)")

    def wake(self, trials: Trials) -> Iterable[Wakeup | int]:
        """The held trials that may go on. Called whenever some trial is held and one could run."""
        return ()


def is_algorithm(value: Any) -> bool:
    """Whether it is a Searcher or a Policy, or a class of one."""
    return issubclass(value if inspect.isclass(value) else type(value), Searcher | Policy)


def name_of(algorithm: Any) -> str:
    """The name under which a study stores it. No built-in one can have such a name."""
    return f"{(algorithm if inspect.isclass(algorithm) else type(algorithm)).__name__}(...)"


def find(name: str, directory: Path) -> Any:
    """What FILE:NAME or MODULE:NAME stands for."""
    place, _, inner = name.rpartition(":")
    with _as_if_started_in(directory):
        return find_object(f"{directory / place}:{inner}" if place.endswith(".py") else name)


@contextlib.contextmanager
def _as_if_started_in(directory: Path) -> Iterator[None]:
    arguments = sys.argv
    sys.path.insert(0, str(directory))
    try:
        yield
    finally:
        sys.argv = arguments
        sys.path.remove(str(directory))


def _set_up(kind: type, given: Any, space: str, seed: int, options: str) -> Any:
    if not issubclass(given if inspect.isclass(given) else type(given), kind):
        raise _core.InvalidInput(f"{given!r} must derive from corral.{kind.__name__}")
    keywords = json.loads(options)
    if keywords and not inspect.isclass(given):
        raise _core.InvalidInput("options go to a class's constructor, and this is an object")
    made = given(**keywords) if inspect.isclass(given) else given
    made.setup(json.loads(space), seed)
    return made


def _config_text(config: Mapping[str, Any]) -> str:
    if not isinstance(config, Mapping):
        raise _core.InvalidInput(f"a config must be a dict, and is {config!r}")
    return to_yaml("config", config)


def _clone_fields(clone: Clone | None) -> tuple[int, str] | None:
    return None if clone is None else (operator.index(clone.source), _config_text(clone.config))


def _report_from(fields: tuple[Any, ...]) -> Report:
    *first, config, metrics = fields
    return Report(*first, json.loads(config), metrics)  # type: ignore[call-arg]


class SearcherAdapter:
    """A Searcher as the C++ driver calls it, with configs as JSON."""

    def __init__(self, given: Any, space: str, seed: int, options: str) -> None:
        self._searcher: Searcher = _set_up(Searcher, given, space, seed, options)

    def ask(self, trial: int) -> str | None:
        config = self._searcher.ask(trial)
        return None if config is None else _config_text(config)

    def tell(self, trial: int, config: str, *rest: Any) -> None:
        self._searcher.tell(Observation(trial, json.loads(config), *rest))


class PolicyAdapter:
    """A Policy as the C++ driver calls it."""

    def __init__(self, given: Any, space: str, seed: int, options: str) -> None:
        self._policy: Policy = _set_up(Policy, given, space, seed, options)
        if callable(self._policy.uses_checkpoints):
            raise _core.InvalidInput("write 'uses_checkpoints = True'; it is not a method")
        self.uses_checkpoints = bool(self._policy.uses_checkpoints)

    def observe(self, report: tuple[Any, ...]) -> None:
        self._policy.observe(_report_from(report))

    def judge(
        self, report: tuple[Any, ...], trials: _core.Trials
    ) -> tuple[int, bool, tuple[int, str] | None]:
        answer = self._policy.judge(_report_from(report), Trials(trials))
        ruling = (
            answer if isinstance(answer, Ruling) else Ruling("go_on" if answer is None else answer)
        )
        choices = get_args(Next)
        if ruling.next not in choices:
            raise _core.InvalidInput(
                f"judge() returned {ruling.next!r}; return None, a Ruling, or one of {choices}"
            )
        return choices.index(ruling.next), bool(ruling.save), _clone_fields(ruling.clone)

    def wake(self, trials: _core.Trials) -> list[tuple[int, tuple[int, str] | None]]:
        woken = self._policy.wake(Trials(trials)) or ()
        wakeups = (each if isinstance(each, Wakeup) else Wakeup(each) for each in woken)
        return [(operator.index(each.trial), _clone_fields(each.clone)) for each in wakeups]
