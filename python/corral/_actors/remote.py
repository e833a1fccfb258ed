"""The decorator `corral.remote`, and the classes and functions that it makes."""

import contextlib
import functools
import inspect
import json
import os
from collections.abc import Callable
from typing import Any

from .. import _core
from . import calls, options, values
from . import session as sessions
from .handles import ActorHandle, Interface, get_actor, handle_to
from .options import BadOption
from .refs import ObjectRef, put
from .session import Session

READY = "__ray_ready__"
TERMINATE = "__ray_terminate__"

_DEFAULT_RETRIES = 3
_DEFAULT_ASYNC_CONCURRENCY = 1000
_LONGEST_INLINE_FUNCTION = 2048


def remote(*target: Any, **given: Any) -> Any:
    """Makes a class an actor's, or a function one that runs on a worker. It may take options."""
    if not target:
        return lambda decorated: _made_remote(decorated, given)
    if len(target) > 1 or given:
        raise TypeError("write @corral.remote, or @corral.remote(option=value)")
    return _made_remote(target[0], {})


def method(**given: Any) -> Callable[[Any], Any]:
    """Gives one method of an actor its options, as in `@corral.method(num_returns=2)`."""

    def decorate(function: Any) -> Any:
        function.__corral_options__ = options.checked(given, options.OF_METHODS, "a method")
        return function

    return decorate


def _made_remote(target: Any, given: dict[str, Any]) -> "ActorClass | RemoteFunction":
    if inspect.isclass(target):
        return ActorClass(_Definition(target), given)
    if not callable(target) or isinstance(target, ActorClass | RemoteFunction):
        raise TypeError(f"corral.remote takes a function or a class, and was given {target!r}")
    if inspect.iscoroutinefunction(target):
        raise BadOption("a remote function cannot be async; call asyncio.run() in a plain one")
    return RemoteFunction(_Definition(target), given)


def _name_of(target: Any) -> str:
    return str(getattr(target, "__name__", type(target).__name__))


class _Definition:
    """A class or a function. As in Ray, it is pickled at its first use, with its globals."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.key = os.urandom(8).hex()
        self._packed: tuple[Session, bytes | list[ObjectRef]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None}

    def packed(self, session: Session) -> bytes | list[ObjectRef]:
        """A short pickle goes with every call. `load_definition` takes either form."""
        if self._packed is None or self._packed[0] is not session:
            ref = put(self.target)
            _, pickled, buffers, refs = ref._call.result().unpack()
            is_short = len(pickled) <= _LONGEST_INLINE_FUNCTION and not buffers and not refs
            self._packed = session, pickled if is_short else [ref]
        return self._packed[1]


def load_definition(packed: bytes | list[ObjectRef]) -> Any:
    return values.load(("", packed, [], [])) if isinstance(packed, bytes) else packed[0]._value()


class RemoteFunction:
    def __init__(self, definition: _Definition, given: dict[str, Any]) -> None:
        functools.update_wrapper(self, definition.target, updated=())
        self._definition = definition
        self._options = options.checked(given, options.OF_FUNCTIONS, "a function")
        self._name = self._options.get("name", _name_of(definition.target))
        self._prepared: tuple[Session, calls.Target, str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": None}

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"a remote function is called as {self._name}.remote(...)")

    def options(self, **given: Any) -> "RemoteFunction":
        return RemoteFunction(self._definition, self._options | given)

    def remote(self, /, *arguments: Any, **keywords: Any) -> Any:
        session = sessions.current()
        if self._prepared is None or self._prepared[0] is not session:
            self._prepared = (
                session,
                calls.Target(session.pool(), 0, "pool", False),
                self._header(session),
            )
        _, target, header = self._prepared
        extra: Any = self._definition.packed(session)
        if retried := self._options.get("retry_exceptions"):
            extra = extra, (Exception,) if retried is True else tuple(retried)
        payload, needs = calls.pack_call(session, header, arguments, keywords, extra)
        return calls.send(
            session, target, self._name, payload, needs, self._options.get("num_returns", 1)
        )

    def _header(self, session: Session) -> str:
        """What `pool.Job` is read from."""
        given = self._options
        job = {
            "key": self._definition.key,
            "name": self._name,
            "returns": given.get("num_returns", 1),
        }
        job["retries"] = options.count_of(given.get("max_retries", _DEFAULT_RETRIES))
        job["most_calls"] = given.get("max_calls", 0)
        return json.dumps(job | {"request": vars(session.request(given, cpus=1))})


class ActorClass:
    def __init__(self, definition: Any, given: Any, *rest: Any) -> None:
        if rest:  # Python takes this class for the metaclass of one that derives from an instance.
            raise TypeError(
                f"{definition} cannot derive from a remote class; derive from a plain one"
            )
        functools.update_wrapper(self, definition.target, updated=())
        self._definition: _Definition = definition
        self._options = options.checked(given, options.OF_ACTORS, "an actor")
        ranks, gpus = self._options.get("ranks"), self._options.get("num_gpus", 0)
        if ranks is not None and (gpus > 1 or (gpus * ranks > 1 and gpus * ranks % 1)):
            raise BadOption("in a group, num_gpus is each rank's: 1 at most, and whole GPUs in all")

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"an actor is made with {_name_of(self)}.remote(...)")

    def __getattr__(self, name: str) -> Any:
        """Its methods may name their class, for its constants and static methods."""
        if name.startswith("__") or "_definition" not in vars(self):
            raise AttributeError(name)
        return getattr(self._definition.target, name)

    def options(self, **given: Any) -> "ActorClass":
        return ActorClass(self._definition, self._options | given)

    def remote(self, /, *arguments: Any, **keywords: Any) -> ActorHandle:
        """Returns at once. Raises Infeasible if the actor could never be placed."""
        given = self._options
        if not given.get("get_if_exists"):
            return self._spawn(arguments, keywords)
        if "name" not in given:
            raise BadOption("get_if_exists needs a name")
        try:
            return self._spawn(arguments, keywords)
        except BadOption:
            with contextlib.suppress(ValueError):
                return get_actor(given["name"])
            raise

    def _spawn(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> ActorHandle:
        session, given, kind = sessions.current(), self._options, self._definition.target
        members = dict(
            inspect.getmembers(
                kind, lambda each: inspect.isfunction(each) or inspect.ismethod(each)
            )
        )
        is_async = any(map(inspect.iscoroutinefunction, members.values()))
        concurrency = given.get("max_concurrency", _DEFAULT_ASYNC_CONCURRENCY if is_async else 1)
        shared = {name: given[name] for name in given.keys() & {"max_task_retries"}}
        methods = {
            name: shared | getattr(members.get(name), "__corral_options__", {})
            for name in [*members, READY, TERMINATE]
            if name not in ("__init__", "__del__")
        }
        interface = Interface(
            _name_of(kind), methods, not is_async and concurrency == 1, given.get("ranks")
        )
        body = (
            self._definition.packed(session),
            arguments,
            keywords,
            interface,
            concurrency,
            is_async,
        )
        try:
            group = session.spawn(
                "actor",
                interface.name.replace(" ", "_"),
                session.request(given, cpus=0),
                body,
                description=interface.text(),
                name=given.get("name", ""),
                restarts=options.count_of(given.get("max_restarts", 0)),
                ranks=interface.ranks or 1,
            )
        except _core.InvalidInput as error:
            raise BadOption(str(error)) from None
        return handle_to(group, interface)
