"""The global random generators of Python, NumPy and PyTorch, and when a restore sets them."""

import random
import sys
from collections.abc import Mapping
from typing import Any


def seed_all(seed: int) -> None:
    """A forked rank starts with its launcher's random state."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def get_states(on_gpu: bool) -> dict[str, Any]:
    states: dict[str, Any] = {"random": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = numpy.random.get_state()
    if torch := sys.modules.get("torch"):
        states["cpu"] = torch.get_rng_state()
        if on_gpu:
            states["cuda"] = torch.cuda.get_rng_state()
    return states


def set_states(states: Mapping[str, Any], on_gpu: bool) -> None:
    random.setstate(states["random"])
    if "numpy" in states:
        sys.modules["numpy"].random.set_state(states["numpy"])
    if "cpu" in states:
        sys.modules["torch"].set_rng_state(states["cpu"])
    if "cuda" in states and on_gpu:
        sys.modules["torch"].cuda.set_rng_state(states["cuda"])


class SetUpCalls:
    """Counts the calls of `track` and `shard`, to learn which is the last before the loop.

    A restore sets the generators there. So the set-up before it draws what it drew at first, such
    as the same validation split, and training goes on with the very next numbers.
    """

    def __init__(self) -> None:
        self.since_report = 0
        self._first: int | None = None
        self._in_loop: int | None = None

    def note_report(self) -> None:
        if self._first is None:
            self._first = self.since_report
        elif self._in_loop is None:
            self._in_loop = self.since_report
        self.since_report = 0

    def before_loop(self, restored: int | None) -> int:
        """The first iteration's calls look like the set-up's, until a second has made its own."""
        first = self.since_report if self._first is None else self._first
        if self._in_loop is not None:
            return max(first - self._in_loop, 1)
        return first if restored is None else restored
