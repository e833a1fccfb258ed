"""Finds the parts of the things that a trial tracks, and knows each by its address."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import parts
from .codec import SCALARS
from .libraries import is_dtensor, is_instance, is_scheduler, is_tensor
from .parts import Address, Part


def unwrapped(thing: Any) -> Any:
    """Accelerate hands out wrappers for optimizers and schedulers."""
    if is_instance(thing, "accelerate.optimizer", "AcceleratedOptimizer"):
        return unwrapped(thing.optimizer)
    if is_instance(thing, "accelerate.scheduler", "AcceleratedScheduler"):
        return thing.scheduler
    return thing


def _stateful_kind(thing: Any) -> type[Part] | None:
    if is_instance(thing, "torch.nn", "Module"):
        from .modules import Module

        return Module
    if is_instance(thing, "torch.optim", "Optimizer"):
        from .optimizers import kind_of_optimizer

        return kind_of_optimizer(thing)
    if is_scheduler(thing):
        from .optimizers import Scheduler

        return Scheduler
    return parts.Stateful if parts.Stateful.matches(thing) else None


def _data_kind(thing: Any) -> type[Part] | None:
    if is_tensor(thing):
        return parts.Tensor if parts.Tensor.matches(thing) else None
    kinds = parts.Container, parts.Array, parts.Generator, parts.Instance
    return next((kind for kind in kinds if kind.matches(thing)), None)


class Registry:
    """An object that is reached twice is one part, at the first address."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned: set[str] = set()
        self._by_id: dict[int, Part] = {}
        self._by_address: dict[Address, Part] = {}
        self._calls = 0
        self.meshes: list[Any] = []
        """The device meshes of the DTensors that were met, in order."""
        self.wrappers: dict[Address, Any] = {}
        """For a part that was met inside a library's wrapper, that wrapper."""

    def add(self, things: Mapping[str, Any]) -> list[Part]:
        """Gives the new parts. They count as one call of `track`."""
        self._calls += 1
        known = len(self._by_address)
        for name, thing in things.items():
            try:
                self._walk(thing, (name,), owner=None)
            except RecursionError:
                raise TypeError(f"{name} is nested too deeply to be tracked") from None
        return list(self._by_address.values())[known:]

    def part_of(self, thing: Any) -> Part | None:
        return self._by_id.get(id(thing))

    def part_at(self, address: Address) -> Part | None:
        return self._by_address.get(address)

    def parts(self) -> Iterable[Part]:
        return self._by_address.values()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)

    def _walk(self, thing: Any, address: Address, owner: Part | None) -> None:
        """`owner` is the sealed part, if any, whose state `thing` is in."""
        if type(thing) in SCALARS or id(thing) in self._by_id:
            return
        if is_dtensor(thing) and thing.device_mesh not in self.meshes:
            self.meshes.append(thing.device_mesh)
        inner = unwrapped(thing)
        if inner is not thing:
            self._walk(inner, address, owner)
            part = self._by_id[id(thing)] = self._by_id[id(inner)]
            self.wrappers[part.address] = thing
            return
        children = parts.items_of(thing)
        if kind := _stateful_kind(thing) or self._other_kind(thing, owner):
            part = kind(thing, address, self, self._calls)
            self._by_id[id(thing)] = self._by_address[address] = part
            children, owner = part.children(), part if part.is_sealed else None
        elif isinstance(thing, Mapping) and not isinstance(thing, dict):
            return  # Its items may be made on demand.
        for step, child in children:
            self._walk(child, (*address, step), owner)

    @staticmethod
    def _other_kind(thing: Any, owner: Part | None) -> type[Part] | None:
        if owner is None:
            return None if isinstance(thing, tuple) else _data_kind(thing)
        if isinstance(thing, dict | list | tuple) or is_tensor(thing):
            return None
        # A scheduler's state dict has all of its attributes, whatever they are.
        is_no_state = is_scheduler(owner.thing) and not parts.can_be_pickled(thing)
        return parts.Fixture if is_no_state or parts.Fixture.matches(thing) else None
