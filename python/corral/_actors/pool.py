"""The actor that queues the calls of remote functions, and hands them to workers that it reuses.

It counts the CPUs of running calls against the cluster's. A call that waits for another gives its
CPUs back meanwhile, so the pool grows rather than deadlocks. GPUs and memory are leased for a
worker, which therefore ends soon after its last call.
"""

import collections
import contextlib
import dataclasses
import functools
import json
import os
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from .. import _core, exceptions
from . import values
from .calls import CANCEL
from .options import Request
from .refs import failure
from .session import Session

# The headers of what pool and workers tell each other.
HELLO = "!hello"
RETIRE = "!retire"
WAITING = "!waiting"

_QUICK_SECONDS = 0.002
_MOST_AHEAD = 32
"""A worker is sent this many calls ahead, if their function has been quick so far."""
_STUCK_SECONDS = 0.02
_MOST_STARTING = 8
_QUIET_SECONDS = 1
_IDLE_SECONDS = 60
_IDLE_SECONDS_WITH_A_LEASE = 0.25
_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class Job:
    """A function with its options, as a call's header has them."""

    key: str
    name: str
    returns: int
    retries: int
    most_calls: int
    request: Request


@functools.lru_cache(maxsize=4096)
def job_in(header: str) -> Job:
    fields = json.loads(header)
    request = fields["request"]
    request |= {"env": tuple(map(tuple, request["env"])), "imports": tuple(request["imports"])}
    return Job(**fields | {"request": Request(**request)})


def interruption_file(session: Session, call: int) -> Path:
    """Says which call a SIGINT is meant for, since the worker may have gone on to the next."""
    return session.cluster.folder() / f"interrupt-{session.pool().id}-{call}"


@dataclass(eq=False, slots=True)
class _Task:
    received: _core.ReceivedCall
    job: Job
    retries: int
    worker: "_Worker | None" = None
    call: _core.Call | None = None
    is_cancelled: bool = False


@dataclass(eq=False)
class _Worker:
    group: _core.Ref
    hello: _core.Call
    queue: "_Queue"
    since: float
    """When it was spawned, or last began or finished a call."""
    pid: int = 0
    tasks: collections.deque[_Task] = field(default_factory=collections.deque)
    calls: collections.Counter[str] = field(default_factory=collections.Counter)
    is_waiting: bool = False
    is_spent: bool = False


@dataclass(eq=False)
class _Queue:
    """The calls and the workers that have the same request."""

    request: Request
    tasks: collections.deque[_Task] = field(default_factory=collections.deque)
    workers: list[_Worker] = field(default_factory=list)
    has_explained: bool = False
    grows_again_at: float = 0


class Pool:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._queues: dict[Request, _Queue] = {}
        self._tasks: dict[tuple[int, int], _Task] = {}
        self._sent: dict[int, _Task | _Worker] = {}
        self._quick: set[str] = set()
        self._nothing = values.pack(session.cluster, None)

    def serve(self) -> None:
        next_tick = 0.0
        while not _core.told_to_quit():
            self._take_news()
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + _TICK_SECONDS
                self._tick(now)
            self._dispatch()

    def _take_news(self) -> None:
        """Its variables must not outlast it: one would keep a retired worker, and its GPU."""
        is_quiet = not self._tasks and not any(map(_needs_a_lease, self._queues))
        for received in _core.next_calls(
            4 * _MOST_AHEAD, _QUIET_SECONDS if is_quiet else _TICK_SECONDS
        ):
            self._receive(received)
        for call in self._session.cluster.take_finished(False):
            sent = self._sent.pop(call)
            self._finish(sent) if isinstance(sent, _Task) else self._greet(sent)

    def _receive(self, received: _core.ReceivedCall) -> None:
        header = received.arguments.header()
        if header == CANCEL:
            call, force = values.load(received.arguments.unpack())
            if task := self._tasks.get((received.caller, call)):
                self._cancel(task, force)
            received.answer(self._nothing)
        elif header == WAITING:
            pid, is_waiting = values.load(received.arguments.unpack())
            for worker in self._workers():
                if worker.pid == pid:
                    worker.is_waiting = is_waiting
                    self._withdraw_ahead(worker)
            received.answer(self._nothing)
        else:
            job = job_in(header)
            task = self._tasks[received.caller, received.id] = _Task(received, job, job.retries)
            if (queue := self._queues.get(job.request)) is None:
                queue = self._queues[job.request] = _Queue(job.request)
            queue.tasks.append(task)

    def _workers(self) -> list[_Worker]:
        return [worker for queue in self._queues.values() for worker in queue.workers]

    def _dispatch(self) -> None:
        if not any(queue.tasks for queue in self._queues.values()):
            return
        busy = (worker for worker in self._workers() if worker.tasks and not worker.is_waiting)
        free = (
            self._session.inherited.cpus - sum(worker.queue.request.cpus for worker in busy) + 1e-9
        )
        for queue in self._queues.values():
            cpus = queue.request.cpus
            if cpus > self._session.inherited.cpus:
                self._fail_all(queue, _core.Infeasible(self._lack_of_cpus(cpus)))
            for worker in queue.workers:
                if (
                    queue.tasks
                    and cpus <= free
                    and worker.pid
                    and not (worker.tasks or worker.is_spent)
                ):
                    free -= cpus
                    self._send(worker)
            wanted = len(queue.tasks) if cpus == 0 else min(len(queue.tasks), int(free / cpus))
            if wanted > 0:
                self._grow(queue, wanted)
            self._send_ahead(queue)

    def _lack_of_cpus(self, cpus: float) -> str:
        return (
            f"a function needs {cpus:g} of the {self._session.inherited.cpus} CPUs that there are; "
            "lower num_cpus, raise it in corral.init(), or raise the study's helpers.cpus"
        )

    def _send(self, worker: _Worker) -> None:
        task = worker.queue.tasks.popleft()
        if not worker.tasks:
            worker.since = time.monotonic()
        task.worker = worker
        task.call = worker.group.submit(0, "worker", task.job.name, task.received.arguments)
        task.call.watch()
        self._sent[task.call.id] = task
        worker.tasks.append(task)
        if task.job.most_calls:
            worker.calls[task.job.key] += 1
            worker.is_spent |= worker.calls[task.job.key] >= task.job.most_calls

    def _send_ahead(self, queue: _Queue) -> None:
        """Spares a quick function the round trip between its calls."""
        quick = self._quick
        workers = [
            worker
            for worker in queue.workers
            if worker.tasks and worker.tasks[0].job.key in quick and not worker.is_waiting
        ]
        while workers := [w for w in workers if len(w.tasks) < _MOST_AHEAD and not w.is_spent]:
            for worker in workers:
                if not queue.tasks or queue.tasks[0].job.key not in quick:
                    return
                self._send(worker)

    def _withdraw_ahead(self, worker: _Worker) -> None:
        """Asks for the calls back that lie behind a slow one. Those that come are queued again."""
        if worker.tasks:
            self._quick.discard(worker.tasks[0].job.key)
        for task in list(worker.tasks)[1:]:
            assert task.call is not None
            task.call.cancel()

    def _grow(self, queue: _Queue, wanted: int) -> None:
        # A worker that waits for a lease may never be needed, so only one does at a time.
        most = 1 if _needs_a_lease(queue.request) else _MOST_STARTING
        if time.monotonic() < queue.grows_again_at:
            return
        for _ in range(min(wanted, most) - sum(not worker.pid for worker in queue.workers)):
            try:
                name = queue.tasks[0].job.name.replace(" ", "_")
                group = self._session.spawn(
                    "worker", name, dataclasses.replace(queue.request, cpus=0), queue.request.cpus
                )
            except _core.Error as error:
                # A trial's reservation refuses what the pool's other workers may yet make room for.
                if any(
                    _needs_a_lease(worker.queue.request) for worker in self._workers()
                ) and _needs_a_lease(queue.request):
                    queue.grows_again_at = time.monotonic() + _IDLE_SECONDS_WITH_A_LEASE
                else:
                    self._fail_all(queue, error)
                return
            hello = group.submit(
                0, "worker", "start", values.pack(self._session.cluster, None, HELLO)
            )
            hello.watch()
            queue.workers.append(worker := _Worker(group, hello, queue, time.monotonic()))
            self._sent[hello.id] = worker

    def _greet(self, worker: _Worker) -> None:
        if worker not in worker.queue.workers:
            return
        try:
            worker.pid = values.load(worker.hello.result().unpack())
            worker.since = time.monotonic()
        except _core.Error as error:
            worker.queue.workers.remove(worker)
            if not worker.queue.workers:
                self._fail_all(worker.queue, exceptions.WorkerCrashedError(str(error)))

    def _finish(self, task: _Task) -> None:
        worker, call = task.worker, task.call
        assert worker is not None and call is not None
        had_begun = worker.tasks[0] is task and worker in worker.queue.workers
        worker.tasks.remove(task)
        task.worker = None
        if task.is_cancelled:
            interruption_file(self._session, call.id).unlink(missing_ok=True)
        try:
            result = call.result()
        except _core.Error as error:
            is_withdrawn = isinstance(error, _core.Cancelled)
            if not is_withdrawn and worker in worker.queue.workers:
                worker.queue.workers.remove(worker)
            self._retry(task, worker.queue, error if had_begun and not is_withdrawn else None)
            return
        now = time.monotonic()
        if now - worker.since < _QUICK_SECONDS:
            self._quick.add(task.job.key)
        worker.since = now
        self._answer(task, result)

    def _retry(self, task: _Task, queue: _Queue, crash: Exception | None) -> None:
        if task.is_cancelled:
            self._fail(task, exceptions.TaskCancelledError(f"{task.job.name} was cancelled"))
        elif crash is not None and task.retries == 0:
            self._fail(
                task, exceptions.WorkerCrashedError(f"the worker of {task.job.name} died: {crash}")
            )
        else:
            task.retries -= crash is not None
            self._queues.setdefault(queue.request, queue).tasks.appendleft(task)

    def _cancel(self, task: _Task, force: bool) -> None:
        task.is_cancelled = True
        worker, call = task.worker, task.call
        if worker is None or call is None:
            queue = self._queues[task.job.request]
            queue.tasks.remove(task)
            self._retry(task, queue, None)
        elif force and worker.tasks[0] is task:
            worker.group.restart("its call was cancelled")
        else:
            call.cancel()
            interruption_file(self._session, call.id).touch()
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGINT)

    def _tick(self, now: float) -> None:
        for queue in list(self._queues.values()):
            patience = (
                _IDLE_SECONDS_WITH_A_LEASE if _needs_a_lease(queue.request) else _IDLE_SECONDS
            )
            for worker in list(queue.workers):
                age = now - worker.since
                if worker.tasks:
                    if age > _STUCK_SECONDS and worker.tasks[0].job.key in self._quick:
                        self._withdraw_ahead(worker)
                elif worker.is_spent or (age > patience and not queue.tasks):
                    self._retire(worker)
                elif age > _QUIET_SECONDS and (reason := worker.hello.why_waiting()):
                    self._explain(queue, reason)
            if not queue.workers and not queue.tasks:
                del self._queues[queue.request]

    def _explain(self, queue: _Queue, reason: str) -> None:
        """Calls that merely wait for the queue's own workers need no explanation."""
        if len(queue.workers) == 1 and queue.tasks and not queue.has_explained:
            queue.has_explained = True
            print(
                f"corral: {queue.tasks[0].job.name} waits for a worker: it {reason}",
                file=sys.stderr,
            )

    def _retire(self, worker: _Worker) -> None:
        """The call keeps the worker alive until it has kept the promises that it has made."""
        worker.queue.workers.remove(worker)
        if worker.pid:
            worker.group.submit(
                0, "worker", "retire", values.pack(self._session.cluster, None, RETIRE)
            )
        else:
            worker.group.end("no call needs it")

    def _answer(self, task: _Task, result: _core.Payload) -> None:
        del self._tasks[task.received.caller, task.received.id]
        task.received.answer(result)

    def _fail(self, task: _Task, error: Exception) -> None:
        self._answer(task, failure(self._session, error))

    def _fail_all(self, queue: _Queue, error: Exception) -> None:
        while queue.tasks:
            self._fail(queue.tasks.popleft(), error)


def _needs_a_lease(request: Request) -> bool:
    return request.gpus > 0 or request.memory > 0
