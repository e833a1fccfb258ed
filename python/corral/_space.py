"""Parameters of a space. Each function gives the dict that a study file would have."""

from collections.abc import Iterable, Mapping
from typing import Any

Parameter = dict[str, Any]
When = Mapping[str, Any] | None


def _parameter(**keys: Any) -> Parameter:
    return {name: value for name, value in keys.items() if value is not None}


def uniform(low: float, high: float, *, step: float | None = None, when: When = None) -> Parameter:
    """A float from `low` to `high`. With a `step`, it is `low` plus a multiple of that."""
    return _parameter(uniform=[low, high], step=step, when=when)


def loguniform(low: float, high: float, *, when: When = None) -> Parameter:
    """A float from `low` to `high`, uniform in the logarithm. Both must be above 0."""
    return _parameter(loguniform=[low, high], when=when)


def integer(
    low: int, high: int, *, step: int | None = None, log: bool = False, when: When = None
) -> Parameter:
    """An integer from `low` to `high`, both included."""
    return _parameter(**{"logint" if log else "int": [low, high]}, step=step, when=when)


def choice(values: Iterable[Any], *, when: When = None) -> Parameter:
    """One of `values`. PBT moves between neighbours, so list them in order if they have one."""
    return _parameter(choice=list(values), when=when)


def const(value: Any, *, when: When = None) -> Parameter:
    """A constant. It is needed only for one that is a dict, or that has a condition."""
    return {"const": value, **_parameter(when=when)}


def group(parameters: Mapping[str, Any], *, when: When = None) -> Parameter:
    """A group of parameters, which becomes a nested dict in the config."""
    return _parameter(group=parameters, when=when)
