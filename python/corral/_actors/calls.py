"""Sends calls: in order, once their arguments are ready, and again if their actor restarts."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import _core, exceptions
from . import session as sessions
from . import values
from .refs import ObjectRef, failure, payload_of
from .session import Session

CANCEL = "!cancel"
"""The header of a call that cancels an earlier one. No method has such a name."""


@dataclass(frozen=True, slots=True)
class Target:
    """Where a call goes."""

    group: _core.Ref
    rank: int
    actor: str
    is_ordered: bool
    """Whether it runs one caller's calls in order. One that does not is sent CANCEL."""


def send(
    session: Session,
    target: Target,
    method: str,
    payload: _core.Payload,
    needs: list[_core.Call],
    returns: int = 1,
    retries: int = 0,
) -> Any:
    """Returns an ObjectRef, or a list if there are several results. `needs` must finish first."""
    canceller: Callable[[_core.Call, bool], None]
    if needs or retries or (session.held_back and _key(target) in session.held_back):
        canceller = deferred = _Deferred(session, target, method, payload, needs, retries)
        call = deferred.result
    else:
        call = target.group.submit(target.rank, target.actor, method, payload)
        canceller = _cancel_in_order if target.is_ordered else _cancel_unordered
    if returns == 1:
        return ObjectRef(session, call, canceller)
    return [ObjectRef(session, call, canceller, index) for index in range(returns)]


def pack_call(
    session: Session,
    header: str,
    arguments: tuple[Any, ...],
    keywords: Mapping[str, Any],
    extra: Any = None,
) -> tuple[_core.Payload, list[_core.Call]]:
    """The payload, and the calls whose results are among the arguments and are not there yet."""
    given = (*arguments, *keywords.values()) if keywords else arguments
    message = arguments, keywords, extra
    if values.PLAIN_TYPES.issuperset(map(type, (*given, extra))):
        return values.pack(session.cluster, message, header, plain=True), []
    payload = values.pack(session.cluster, message, header)
    return payload, [
        each._call for each in given if type(each) is ObjectRef and not each._call.done()
    ]


def cancel(ref: ObjectRef, *, force: bool = False, recursive: bool = True) -> None:
    """Withdraws a call that has not begun, and interrupts a function or an async method that has.

    `force` kills a function's worker instead. The calls that it has made itself go on.
    """
    if not isinstance(ref, ObjectRef):
        raise TypeError(f"cancel() takes an ObjectRef, and was given a {type(ref).__name__}")
    if ref._call.done():
        return
    if ref._cancel is None:
        raise _core.InvalidInput("only the process that has made a call can cancel it")
    ref._cancel(ref._call, force)


def _cancel_in_order(call: _core.Call, force: bool) -> None:
    if force:
        raise ValueError("force is for functions; to end an actor, use corral.kill()")
    call.cancel()


def _cancel_unordered(call: _core.Call, force: bool) -> None:
    """Such an actor takes calls off the core's queue at once, so it must be told itself."""
    call.follow_up(values.pack(sessions.current().cluster, (call.id, force), CANCEL, plain=True))


def _has_died(call: _core.Call) -> bool:
    try:
        call.result()
    except _core.Error as error:
        return isinstance(error, _core.ActorDied)
    return False


def _key(target: Target) -> tuple[int, int]:
    return target.group.id, target.rank


@dataclass
class _Deferred:
    """A call that this process's own thread sends, and whose result it hands on."""

    session: Session
    target: Target | None
    method: str
    payload: _core.Payload | None
    needs: list[_core.Call]
    retries: int
    result: _core.Call = field(init=False)
    _sent: _core.Call | None = None
    _line: "collections.deque[_Deferred]" = field(default_factory=collections.deque)

    def __post_init__(self) -> None:
        assert self.target is not None
        self.result = self.session.cluster.open_call()
        with self.session.lock:
            self._key = _key(self.target)
            if self.target.is_ordered:
                self._line = self.session.held_back.setdefault(self._key, self._line)
            self._line.append(self)
            for call in self.needs:
                self.session.when_done(call, self._advance_line)
            self._advance_line()

    def __call__(self, _: _core.Call, force: bool) -> None:
        """Cancels it."""
        with self.session.lock:
            self.retries = 0
            if self._sent is None:
                self._finish(
                    failure(
                        self.session,
                        exceptions.TaskCancelledError(
                            f"{self.method} was cancelled before it started"
                        ),
                    )
                )
                self._advance_line()
            elif self.target is not None:
                (_cancel_in_order if self.target.is_ordered else _cancel_unordered)(
                    self._sent, force
                )

    def _advance_line(self) -> None:
        line = self._line
        while line and line[0]._is_ready():
            line.popleft()._send()
        if not line and self.session.held_back.get(self._key) is line:
            del self.session.held_back[self._key]

    def _is_ready(self) -> bool:
        while self.needs and self.needs[-1].done():
            self.needs.pop()
        return not self.needs

    def _send(self) -> None:
        if self.target is None or self.payload is None:
            return  # It has been cancelled.
        self._sent = self.target.group.submit(
            self.target.rank, self.target.actor, self.method, self.payload
        )
        self.session.when_done(self._sent, self._answered)

    def _answered(self) -> None:
        assert self._sent is not None
        if (
            self.retries > 0
            and self.target is not None
            and _has_died(self._sent)
            and self.target.group.lives()
        ):
            self.retries -= 1
            self._send()
        else:
            self._finish(payload_of(self.session, self._sent))

    def _finish(self, result: _core.Payload) -> None:
        self.target, self.payload, self.needs = None, None, []
        self.result.settle(result)
