"""Checks that a trial is restored and cloned faithfully."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._driver import AnyPath, Devices, Source, _described, _node


@dataclass(frozen=True)
class CheckResult:
    """What `corral check --json` prints. It is true if the check passed, and prints as a report."""

    passed: bool
    config: dict[str, Any]
    iterations: int
    restored_after: int
    noise: dict[str, float | None]
    """For each metric that varies between unbroken runs, by how much. None if without bound."""
    mutations: list[dict[str, Any]]
    problems: list[dict[str, Any]]
    warnings: list[str]
    _text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self._text


def check(
    study: Source = None,
    /,
    *,
    iterations: int | None = None,
    tolerance: float | None = None,
    simulate: int | None = None,
    topology: AnyPath | None = None,
    devices: Devices = None,
    quiet: bool = False,
    **keys: Any,
) -> CheckResult:
    """Runs one config for a few `iterations`: unbroken, restored, and under PBT cloned.

    The study is given as to `run`. A fault of the trial is in the result, and is not raised.
    Unless it is `quiet`, it prints its progress and its report on stderr.
    """
    node = _node(simulate, topology, devices)
    with _described(study, keys) as described:
        as_json, text = _core.check(described, iterations, tolerance, node, quiet)
    found = json.loads(as_json)
    if found.pop("interrupted"):
        raise KeyboardInterrupt
    if not quiet:
        print(text, end="", file=sys.stderr)
    return CheckResult(**found, _text=text)
