"""Runs the calls that reach a worker: an actor's methods, or the pool's functions."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import signal
import threading
import traceback
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from .. import _core, exceptions
from .._loading import describe
from . import pool, values
from .api import ActorExit, exit_actor
from .calls import CANCEL
from .handles import Interface
from .refs import ObjectRef, failure, get
from .remote import READY, TERMINATE, load_definition
from .session import Session


class FailedArgument(Exception):
    """The call whose result is an argument has failed, and this one fails in the same way."""


def resolved(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """ObjectRefs that are arguments themselves become their values. Those inside arguments stay."""
    if ObjectRef not in map(type, (*arguments, *keywords.values()) if keywords else arguments):
        return arguments, keywords

    def value_of(given: Any) -> Any:
        return get(given) if type(given) is ObjectRef else given

    try:
        return [*map(value_of, arguments)], {
            name: value_of(given) for name, given in keywords.items()
        }
    except _core.Error as error:
        raise FailedArgument from error


def _result(session: Session, name: str, value: Any, returns: int) -> _core.Payload:
    if type(value) is GeneratorType and returns == 1:
        raise TypeError(f"{name} yields, and corral has no streaming results; return a list")
    if returns > 1 and len(value := tuple(value)) != returns:
        raise ValueError(f"{name} returned {len(value)} values, and num_returns is {returns}")
    return values.pack(session.cluster, value)


def _failure(session: Session, name: str, error: BaseException) -> _core.Payload:
    """As much of the error as can be pickled."""
    if isinstance(error, FailedArgument) and error.__cause__ is not None:
        return failure(session, error.__cause__)
    text = f"{name} (pid={os.getpid()}) raised {describe(error)}"
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    traceback.clear_frames(error.__traceback__)  # They may hold GPU memory.
    with contextlib.suppress(Exception):
        return failure(session, exceptions.RayTaskError(name, text, cause))
    with contextlib.suppress(Exception):
        assert cause is not None
        bare = values.new_exception(type(cause), (str(cause),))
        return failure(session, exceptions.RayTaskError(name, text, bare))
    return failure(session, exceptions.RayTaskError(name, text, None))


def _cancellation(session: Session, name: str) -> _core.Payload:
    return failure(session, exceptions.TaskCancelledError(f"{name} was cancelled"))


class FunctionServer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._functions: dict[str, Callable[..., Any]] = {}
        self._running: int | None = None
        self._was_signalled = False
        signal.signal(signal.SIGINT, self._interrupt)
        session.on_wait = self._tell_pool

    def serve(self) -> None:
        session = self._session
        while (received := _core.next_call()) is not None:
            parts = received.arguments.unpack()
            if parts[0] == pool.RETIRE:
                session.finish_callbacks(None)
            if parts[0] in (pool.HELLO, pool.RETIRE):
                received.answer(values.pack(session.cluster, os.getpid()))
                continue
            job = pool.job_in(parts[0])
            try:
                result = _result(session, job.name, self._run(received.id, job, parts), job.returns)
            except KeyboardInterrupt:
                result = _cancellation(session, job.name)
            except Exception as error:
                result = _failure(session, job.name, error)
            received.answer(result)
            del parts, result

    def _run(self, call: int, job: pool.Job, parts: values.Parts) -> Any:
        arguments, keywords, extra = values.load(parts)
        packed, retried = extra if type(extra) is tuple else (extra, ())
        if job.key not in self._functions:
            self._functions[job.key] = load_definition(packed)
        arguments, keywords = resolved(arguments, keywords)
        try:
            self._running = call
            if self._was_signalled:  # Perhaps for this call, just before it began.
                self._was_signalled = False
                self._interrupt()
            for _ in range(job.retries if retried else 0):
                with contextlib.suppress(*retried):
                    return self._functions[job.key](*arguments, **keywords)
                arguments, keywords = resolved(*values.load(parts)[:2])
            return self._functions[job.key](*arguments, **keywords)
        finally:
            self._running = None

    def _interrupt(self, *signalled: object) -> None:
        if self._running is None:
            self._was_signalled = True
        elif pool.interruption_file(self._session, self._running).exists():
            self._running = None
            raise KeyboardInterrupt

    def _tell_pool(self, is_waiting: bool) -> None:
        payload = values.pack(
            self._session.cluster, (os.getpid(), is_waiting), pool.WAITING, plain=True
        )
        self._session.pool().submit(0, "pool", "waiting", payload)


class ActorServer:
    def __init__(self, session: Session, actor: Any, interface: Interface) -> None:
        self._session = session
        self._actor = actor
        self._interface = interface
        self._pending: dict[tuple[int, int], concurrent.futures.Future[None]] = {}

    def serve_in_order(self) -> None:
        while (received := _core.next_call()) is not None:
            self._run(received)

    def serve_on_threads(self, count: int, enter_thread: Callable[[], None]) -> None:
        with concurrent.futures.ThreadPoolExecutor(count, initializer=enter_thread) as threads:
            self._hand_out(lambda received: threads.submit(self._run, received))
            threads.shutdown(cancel_futures=True)

    async def serve_on_this_loop(self, most_at_once: int) -> None:
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(most_at_once)
        ended = asyncio.Event()

        def read() -> None:
            self._hand_out(
                lambda received: asyncio.run_coroutine_threadsafe(
                    self._run_async(received, room), loop
                )
            )
            loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, name="corral-calls", daemon=True).start()
        await ended.wait()

    def _hand_out(
        self, start: Callable[[_core.ReceivedCall], "concurrent.futures.Future[None]"]
    ) -> None:
        while (received := _core.next_call()) is not None:
            if received.arguments.header() != CANCEL:
                self._track(received, start(received))
                continue
            call, _ = values.load(received.arguments.unpack())
            if future := self._pending.get((received.caller, call)):
                future.cancel()
            received.answer(values.pack(self._session.cluster, None))

    def _track(
        self, received: _core.ReceivedCall, future: "concurrent.futures.Future[None]"
    ) -> None:
        def forget(_: object) -> None:
            del self._pending[received.caller, received.id]
            if future.cancelled():
                received.answer(_cancellation(self._session, "the call"))

        self._pending[received.caller, received.id] = future
        future.add_done_callback(forget)

    def _call(self, parts: values.Parts) -> tuple[Any, int]:
        """Returns the method's value, and the number of results that the caller expects."""
        name = parts[0]
        arguments, keywords, returns = values.load(parts)
        if name == TERMINATE:
            exit_actor()
        if name == READY:
            return True, 1
        arguments, keywords = resolved(arguments, keywords)
        return getattr(self._actor, name)(*arguments, **keywords), returns

    def _run(self, received: _core.ReceivedCall) -> None:
        parts = received.arguments.unpack()
        try:
            received.answer(_result(self._session, parts[0], *self._call(parts)))
        except BaseException as error:
            self._fail(received, parts[0], error)

    async def _run_async(self, received: _core.ReceivedCall, room: asyncio.Semaphore) -> None:
        async with room:
            parts = received.arguments.unpack()
            try:
                value, returns = self._call(parts)
                if inspect.iscoroutine(value):
                    value = await value
                received.answer(_result(self._session, parts[0], value, returns))
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self._fail(received, parts[0], error)

    def _fail(self, received: _core.ReceivedCall, method: str, error: BaseException) -> None:
        name = f"{self._interface.name}.{method}"
        if not isinstance(error, ActorExit | SystemExit):
            received.answer(_failure(self._session, name, error))
            return
        if isinstance(error, SystemExit) and error.code:
            os._exit(
                error.code if isinstance(error.code, int) else 1
            )  # A death, which restarts it.
        _core.own_group().end(f"{name} ended it")
        received.answer(
            failure(self._session, exceptions.ActorDiedError(f"{name} ended its actor"))
        )
