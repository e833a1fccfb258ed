"""The options of `corral.remote` and `.options`, which are some of Ray's."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core import InvalidInput

UNLIMITED = 2**31 - 1

_SHARED = {"num_cpus", "num_gpus", "memory", "name", "runtime_env"}
OF_ACTORS = _SHARED | {
    "max_restarts",
    "max_task_retries",
    "max_concurrency",
    "get_if_exists",
    "ranks",
}
OF_FUNCTIONS = _SHARED | {"num_returns", "max_retries", "retry_exceptions", "max_calls"}
OF_METHODS = {"num_returns", "name", "max_task_retries"}

_LEAST = {
    "num_returns": 1,
    "max_concurrency": 1,
    "ranks": 1,
    "max_calls": 0,
    "max_retries": -1,
    "max_restarts": -1,
    "max_task_retries": -1,
}
_GROUP = "for ranks that are placed together, give an actor ranks=N"
_REMEDIES = {
    "lifetime": "nothing outlives the driver; an actor with a name lives as long as that",
    "scheduling_strategy": _GROUP,
    "placement_group": _GROUP,
    "resources": "it counts only num_gpus, num_cpus and memory",
    "accelerator_type": "choose the GPUs with corral.init(devices=...)",
    "address": "it starts a cluster of its own on this node; leave it out",
    "include_dashboard": "'corral top' shows the node",
    "namespace": "a driver has one, and so has each trial",
    "concurrency_groups": "max_concurrency counts for the whole actor",
}


class BadOption(InvalidInput, ValueError):
    """Ray raises ValueError for these."""


def checked(given: Mapping[str, Any], known: set[str], of_what: str) -> dict[str, Any]:
    """The options that are not None. Raises BadOption, and names the option."""
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, 0.8)
            remedy = (
                f"did you mean '{close[0]}'?" if close else f"it has: {', '.join(sorted(known))}"
            )
            raise BadOption(
                f"corral has no option '{name}' for {of_what}; {_REMEDIES.get(name, remedy)}"
            )
        if name in _LEAST and not (type(value) is int and value >= _LEAST[name]):
            raise BadOption(
                f"{name} must be a whole number from {_LEAST[name]} up, and is {value!r}"
            )
        is_amount = isinstance(value, int | float) and 0 <= value < math.inf
        if name in ("num_cpus", "num_gpus", "memory") and not is_amount:
            raise BadOption(f"{name} must be a number from 0 up, and is {value!r}")
    if options.get("num_gpus", 0) > 1 and options["num_gpus"] % 1:
        raise BadOption("num_gpus above 1 must be whole; a share is a part of one GPU")
    if not isinstance(options.get("name", "name"), str) or options.get("name") == "":
        raise BadOption("name must be text that is not empty")
    env_of(options.get("runtime_env"))
    return options


def count_of(limit: int) -> int:
    """Ray writes -1 for no limit."""
    return UNLIMITED if limit < 0 else min(limit, UNLIMITED)


def env_of(runtime_env: Mapping[str, Any] | None) -> dict[str, str]:
    for key in (runtime_env or {}).keys() - {"env_vars"}:
        raise BadOption(
            f"corral has no '{key}' in runtime_env, only env_vars; "
            "workers have the driver's interpreter, packages and folder"
        )
    env = dict((runtime_env or {}).get("env_vars") or {})
    if not all(isinstance(text, str) for pair in env.items() for text in pair):
        raise BadOption("the names and values of env_vars must be text")
    return env


@dataclass(frozen=True)
class Request:
    """What each rank of an actor, or a function's worker, is to have."""

    gpus: float = 0
    cpus: float = 0
    memory: int = 0
    env: tuple[tuple[str, str], ...] = ()
    imports: tuple[str, ...] = ()
    """The large libraries to import once, before workers are forked."""
