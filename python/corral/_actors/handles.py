"""Handles to actors and to groups of them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import _core
from . import calls, options, values
from . import session as sessions
from .calls import Target


@dataclass(frozen=True)
class Interface:
    """What a caller must know of an actor, without its class."""

    name: str
    methods: dict[str, dict[str, Any]]
    """Each with its options."""
    is_ordered: bool
    ranks: int | None
    """None if it is no group."""

    def text(self) -> str:
        return json.dumps(vars(self))


class ActorHandle:
    """Calls an actor, as in `handle.method.remote(1)`. On a group, that calls every rank."""

    def __init__(self, group: _core.Ref, interface: Interface, rank: int | None = None) -> None:
        self._group = group
        self._interface = interface
        self._rank = rank
        is_whole_group = interface.ranks is not None and rank is None
        ranks = range(interface.ranks or 1) if is_whole_group else [rank or 0]
        targets = [Target(group, each, interface.name, interface.is_ordered) for each in ranks]
        # Methods do not refer back to the handle, so the actor ends as soon as that is dropped.
        for name, given in interface.methods.items():
            vars(self).setdefault(name, ActorMethod(targets, is_whole_group, name, given))

    def __class_getitem__(cls, _: Any) -> type["ActorHandle"]:
        return cls

    def __getattr__(self, name: str) -> "ActorMethod":
        raise AttributeError(f"the actor {vars(self)['_interface'].name} has no method '{name}'")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and (self._group.id, self._rank) == (
            other._group.id,
            other._rank,
        )

    def __hash__(self) -> int:
        return hash((self._group.id, self._rank))

    def __repr__(self) -> str:
        rank = "" if self._rank is None else f", rank {self._rank}"
        return f"Actor({self._interface.name}, {self._group.id}{rank})"

    def __copy__(self) -> "ActorHandle":
        return self

    def __deepcopy__(self, _: Any) -> "ActorHandle":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        values.require_packing("an actor's handle")
        return handle_to, (self._group, self._interface, self._rank)


class GroupHandle(ActorHandle):
    """A call gives a list with an ObjectRef for each rank. `group[rank]` calls one."""

    def __len__(self) -> int:
        return self._interface.ranks or 1

    def __getitem__(self, rank: int) -> ActorHandle:
        return ActorHandle(self._group, self._interface, range(len(self))[rank])

    def __iter__(self) -> Iterator[ActorHandle]:
        return (self[rank] for rank in range(len(self)))


def handle_to(group: _core.Ref, interface: Interface, rank: int | None = None) -> ActorHandle:
    kind = GroupHandle if interface.ranks is not None and rank is None else ActorHandle
    return kind(group, interface, rank)


class ActorMethod:
    __slots__ = ("_is_whole_group", "_name", "_options", "_retries", "_returns", "_targets")

    def __init__(
        self, targets: list[Target], is_whole_group: bool, name: str, given: dict[str, Any]
    ) -> None:
        self._targets = targets
        self._is_whole_group = is_whole_group
        self._name = name
        self._options = given
        self._returns = given.get("num_returns", 1)
        self._retries = options.count_of(given.get("max_task_retries", 0))

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"an actor's method is called as {self._name}.remote(...)")

    def options(self, **given: Any) -> "ActorMethod":
        given = self._options | options.checked(given, options.OF_METHODS, "a method")
        return ActorMethod(self._targets, self._is_whole_group, self._name, given)

    def remote(self, /, *arguments: Any, **keywords: Any) -> Any:
        session, name = sessions.current(), self._name
        payload, needs = calls.pack_call(session, name, arguments, keywords, self._returns)
        if not self._is_whole_group:
            return calls.send(
                session, self._targets[0], name, payload, needs, self._returns, self._retries
            )
        return [
            calls.send(session, target, name, payload, list(needs), self._returns, self._retries)
            for target in self._targets
        ]


def get_actor(name: str, namespace: str | None = None) -> ActorHandle:
    """The actor of this name. Raises ValueError if there is none."""
    options.checked({"namespace": namespace}, set(), "get_actor")
    try:
        group, signature = sessions.current().cluster.find(name)
        return handle_to(group, Interface(**json.loads(signature.partition(" ")[2])))
    except _core.InvalidInput as error:
        raise ValueError(str(error)) from None
    except json.JSONDecodeError:
        raise ValueError(f"the actor named '{name}' is not written in Python") from None


def kill(actor: ActorHandle, *, no_restart: bool = True) -> None:
    """Ends an actor at once, with all of its group. Its pending calls fail."""
    if not isinstance(actor, ActorHandle):
        raise ValueError(f"kill() takes an actor's handle, and was given a {type(actor).__name__}")
    if no_restart:
        actor._group.kill()
    else:
        actor._group.restart("it was killed by a call to kill()")
