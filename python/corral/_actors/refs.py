"""ObjectRef, and the ways to make one and to wait for one."""

import concurrent.futures
import contextlib
import math
import sys
import time
from collections.abc import Callable, Generator
from typing import Any

from .. import _core, exceptions
from . import session as sessions
from . import values
from .session import Session

FAILED = "failed"
"""The header of a payload whose value is an error to raise."""

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1
_QUIET_SECONDS = 1
_MOST_WAITED_FOR_AT_ONCE = 2048

_ERRORS: dict[type[Exception], type[Exception]] = {
    _core.ActorDied: exceptions.ActorDiedError,
    _core.Cancelled: exceptions.TaskCancelledError,
    _core.RemoteError: exceptions.ObjectLostError,
}


class ObjectRef:
    """A value, or the result of a call that may still run. It can be awaited, and passed on."""

    __slots__ = ("__weakref__", "_call", "_cancel", "_id", "_index", "_promise", "_session")

    def __init__(
        self,
        session: Session,
        call: _core.Call,
        cancel: Callable[[_core.Call, bool], None] | None = None,
        index: int | None = None,
    ) -> None:
        self._session = session
        self._call = call
        self._cancel = cancel
        """Cancels the call, if this process has made it."""
        self._index = index
        """Which of the call's results it is, if the call has several."""
        self._id: tuple[bytes, int, int | None] | None = None
        self._promise: _core.Ref | None = None

    def __class_getitem__(cls, _: Any) -> type["ObjectRef"]:
        return cls

    def hex(self) -> str:
        token, number, index = self._identity()
        return f"{token.hex()}{number:012x}{index or 0:04x}"

    def future(self) -> "concurrent.futures.Future[Any]":
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def deliver() -> None:
            self._session.count_wait(-1)
            try:
                value = self._value()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(value)

        self._session.count_wait(1)
        self._session.when_done(self._call, deliver)
        return future

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self.future()).__await__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectRef) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"ObjectRef({self.hex()})"

    def __copy__(self) -> "ObjectRef":
        return self

    def __deepcopy__(self, _: Any) -> "ObjectRef":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """One that is done travels with its payload. Another travels as a promise of that."""
        values.require_packing("an ObjectRef")
        session, call = self._session, self._call
        if call.done():
            return _received, (self._identity(), payload_of(session, call))
        if self._promise is None:
            promise = self._promise = session.cluster.promise()
            session.when_done(call, lambda: promise.fulfil(payload_of(session, call)))
        return _received, (self._identity(), self._promise)

    def _identity(self) -> tuple[bytes, int, int | None]:
        if self._id is None:
            self._id = self._session.token, self._call.id, self._index
        return self._id

    def _value(self) -> Any:
        try:
            parts = self._call.result().unpack()
        except _core.Error as error:
            raise _translated(error) from None
        value = values.load(parts)
        if parts[0] == FAILED:
            raise value
        return value if self._index is None else value[self._index]


def _received(
    identity: tuple[bytes, int, int | None], source: _core.Payload | _core.Ref
) -> ObjectRef:
    session = sessions.current()
    if isinstance(source, _core.Payload):
        ref = _holding(session, source)
    else:
        ref = ObjectRef(session, source.awaited())
        ref._promise = source
    ref._id, ref._index = identity, identity[2]
    return ref


def _holding(session: Session, payload: _core.Payload) -> ObjectRef:
    call = session.cluster.open_call()
    call.settle(payload)
    return ObjectRef(session, call)


def _translated(error: Exception) -> Exception:
    return _ERRORS.get(type(error), type(error))(str(error))


def failure(session: Session, error: BaseException) -> _core.Payload:
    return values.pack(session.cluster, error, FAILED)


def payload_of(session: Session, call: _core.Call) -> _core.Payload:
    """The result of a call that is done, or else its error as a payload."""
    try:
        return call.result()
    except _core.Error as error:
        return failure(session, _translated(error))


def put(value: Any) -> ObjectRef:
    """Stores a copy of the value, which other processes read without copying its arrays."""
    if isinstance(value, ObjectRef):
        raise TypeError("put() takes a value, not an ObjectRef; put a list that holds it")
    session = sessions.current()
    return _holding(session, values.pack(session.cluster, value))


def get(object_refs: ObjectRef | list[ObjectRef], *, timeout: float | None = None) -> Any:
    """Waits for the value, or for a list of them. Raises as soon as one has failed."""
    if isinstance(object_refs, ObjectRef):
        if not object_refs._call.done():
            _require([object_refs], _deadline(timeout))
        return object_refs._value()
    _require_list(object_refs, "get")
    deadline = _deadline(timeout)
    for first in range(0, len(object_refs), _MOST_WAITED_FOR_AT_ONCE):
        _require(object_refs[first : first + _MOST_WAITED_FOR_AT_ONCE], deadline)
    return [ref._value() for ref in object_refs]


def wait(
    ray_waitables: list[ObjectRef],
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[ObjectRef], list[ObjectRef]]:
    """Returns `num_returns` that are ready, or fewer after `timeout`, and the rest, in order."""
    refs = ray_waitables
    _require_list(refs, "wait")
    if not refs:
        return [], []
    if not 0 < num_returns <= len(refs):
        raise ValueError(f"num_returns must be from 1 to {len(refs)}, and is {num_returns}")
    if len(set(map(id, refs))) < len(refs):
        raise ValueError("wait() needs a list in which no ObjectRef comes twice")
    chosen = _wait(refs, num_returns, _deadline(timeout), lambda _: None)[:num_returns]
    rest = list(refs)
    for index in reversed(chosen):
        del rest[index]
    return [refs[index] for index in chosen], rest


def _require_list(refs: Any, function: str) -> None:
    if not isinstance(refs, list) or not set(map(type, refs)) <= {ObjectRef}:
        kinds = (
            {type(each) for each in refs} - {ObjectRef} if isinstance(refs, list) else {type(refs)}
        )
        takes = "an ObjectRef or a list of them" if function == "get" else "a list of ObjectRefs"
        error = ValueError if function == "get" and not isinstance(refs, list) else TypeError
        raise error(f"{function}() takes {takes}, and was given a {kinds.pop().__name__}")


def _deadline(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if timeout < 0:
        raise ValueError(f"timeout must be 0 or more, and is {timeout}")
    return time.monotonic() + timeout


def _require(refs: list[ObjectRef], deadline: float) -> None:
    """Waits for all. One rank's error may keep the others from answering, so that is raised."""
    checked: set[int] = set()

    def raise_failure(done: list[int]) -> None:
        for index in sorted(set(done) - checked):
            if payload_of(refs[index]._session, refs[index]._call).header() == FAILED:
                refs[index]._value()
        checked.update(done)

    done = _wait(refs, len(refs), deadline, raise_failure)
    if len(done) < len(refs):
        raise_failure(done)
        raise exceptions.GetTimeoutError("; ".join(["get() timed out", *_why_waiting(refs)]))


def _wait(
    refs: list[ObjectRef], count: int, deadline: float, meanwhile: Callable[[list[int]], None]
) -> list[int]:
    """The indexes of those that are done. It waits in short spells, so that Ctrl-C is heard."""
    calls = [ref._call for ref in refs]
    session = refs[0]._session
    if session.on_wait is not None and len(done := _core.wait(calls, count, 0)) >= count:
        return done
    now = time.monotonic()
    explain_at = now + _QUIET_SECONDS
    with session.waiting() if session.on_wait is not None else _NOTHING:
        while True:
            done = _core.wait(
                calls, count, max(min(deadline - now, _SECONDS_BETWEEN_SIGNAL_CHECKS), 0)
            )
            if len(done) >= count or (now := time.monotonic()) >= deadline:
                return done
            meanwhile(done)
            if now > explain_at:
                explain_at = math.inf
                for reason in _why_waiting(refs):
                    print(f"corral: {reason}", file=sys.stderr)


_NOTHING = contextlib.nullcontext()


def _why_waiting(refs: list[ObjectRef]) -> list[str]:
    reason = next(filter(None, (ref._call.why_waiting() for ref in refs)), None)
    return [f"an actor waits to be placed: it {reason}"] if reason else []
