"""Parameters of a space. Each function gives the dict that a study file would have."""

from collections.abc import Iterable, Mapping
from typing import Any

Parameter = dict[str, Any]
When = Mapping[str, Any] | None


def _parameter(**keys: Any) -> Parameter:
    return {name: value for name, value in keys.items() if value is not None}


def uniform(low: float, high: float, *, step: float | None = None, when: When = None) -> Parameter:
    return _parameter(uniform=[low, high], step=step, when=when)


def loguniform(low: float, high: float, *, when: When = None) -> Parameter:
    return _parameter(loguniform=[low, high], when=when)


def integer(
    low: int, high: int, *, step: int | None = None, log: bool = False, when: When = None
) -> Parameter:
    """Both ends are included."""
    return _parameter(**{"logint" if log else "int": [low, high]}, step=step, when=when)


def choice(values: Iterable[Any], *, when: When = None) -> Parameter:
    return _parameter(choice=list(values), when=when)


def const(value: Any, *, when: When = None) -> Parameter:
    """Needed only for a constant that is a dict, or that has a condition."""
    return {"const": value, **_parameter(when=when)}


def group(parameters: Mapping[str, Any], *, when: When = None) -> Parameter:
    """A nested dict in the config."""
    return _parameter(group=parameters, when=when)
