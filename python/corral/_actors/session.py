"""This process's part in a cluster: as its driver, as a trial's rank, or as a worker."""

import atexit
import contextlib
import dataclasses
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from .. import _core
from .._package import PROGRAM, announce_environment
from . import options, values
from .options import Request
from .output import OutputRelay

POOL = "corral's pool of workers"
_LARGE_LIBRARIES = ("numpy", "torch")


@dataclasses.dataclass(frozen=True)
class Inherited:
    """What the driver hands down to every worker."""

    output: str
    """The address of its OutputRelay, or empty."""
    cpus: int
    gpus: int
    env: dict[str, str]


class Session:
    def __init__(
        self, cluster: _core.Cluster, inherited: Inherited, relay: OutputRelay | None = None
    ) -> None:
        self.cluster = cluster
        self.inherited = inherited
        self.token = os.urandom(8)
        """With a call's id, it identifies an ObjectRef in every process."""
        self.on_wait: Callable[[bool], None] | None = None
        """In a function's worker, it is told when the function begins and ceases to wait."""
        self.lock = threading.RLock()
        self.held_back: dict[tuple[int, int], Any] = {}
        """By actor and rank, the calls that wait for their arguments or behind such a call."""
        self._relay = relay
        self._pool: _core.Ref | None = None
        self._callbacks: dict[int, list[Callable[[], None]]] = {}
        self._changed = threading.Condition(self.lock)
        self._pump: threading.Thread | None = None
        self._waits = 0
        self._is_closing = False

    def request(self, given: dict[str, Any], cpus: float) -> Request:
        cpus = given.get("num_cpus", cpus)
        env = self.inherited.env | options.env_of(given.get("runtime_env"))
        # Libraries read their variables, and start their threads, when they are imported.
        imports = (
            ()
            if env or cpus > 1
            else tuple(name for name in _LARGE_LIBRARIES if name in sys.modules)
        )
        return Request(
            given.get("num_gpus", 0),
            cpus,
            int(given.get("memory", 0)),
            tuple(sorted(env.items())),
            imports,
        )

    def spawn(
        self,
        role: str,
        label: str,
        request: Request,
        body: Any = None,
        *,
        description: str = "",
        name: str = "",
        restarts: int = 0,
        ranks: int = 1,
    ) -> _core.Ref:
        """Starts `worker.py` in a role. `description` is what `Cluster.find` gives for the name."""
        inherited = dataclasses.replace(self.inherited, env=dict(request.env))
        header = {"role": role, "label": label, "inherited": vars(inherited)}
        header |= {"path": list(map(str, sys.path)), "directory": os.fspath(Path.cwd())}
        return self.cluster.spawn(
            values.pack(self.cluster, body, json.dumps(header)),
            signature=f"{label} {description}",
            command=[sys.executable, "-u", "-m", "corral._actors.worker", *request.imports],
            env=inherited.env,
            name=name,
            max_restarts=restarts,
            ranks=ranks,
            gpus=request.gpus * ranks,
            cpus=int(request.cpus * ranks),
            memory_bytes=request.memory * ranks,
        )

    def pool(self) -> _core.Ref:
        """The actor that queues functions' calls. The first process to need it starts it."""
        while self._pool is None:
            try:
                self._pool = self.cluster.find(POOL)[0]
            except _core.InvalidInput:
                with contextlib.suppress(_core.InvalidInput):  # Another process was quicker.
                    request = dataclasses.replace(self.request({}, 0), env=())
                    self._pool = self.spawn("pool", "pool", request, name=POOL)
        return self._pool

    def when_done(self, call: _core.Call, callback: Callable[[], None]) -> None:
        """Has a thread of the session's call back, in the order in which the calls finish."""
        with self.lock:
            if call.id not in self._callbacks:
                self._callbacks[call.id] = []
                call.watch()
            self._callbacks[call.id].append(callback)
            self._changed.notify_all()
            if self._pump is None:
                self._pump = threading.Thread(target=self._call_back, name="corral", daemon=True)
                self._pump.start()

    def finish_callbacks(self, seconds: float | None) -> None:
        with self.lock:
            self._changed.wait_for(lambda: not self._callbacks, seconds)

    def count_wait(self, change: int) -> None:
        if self.on_wait is None:
            return
        with self.lock:
            self._waits += change
            if self._waits == (1 if change > 0 else 0):
                self.on_wait(change > 0)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self.count_wait(1)
        try:
            yield
        finally:
            self.count_wait(-1)

    def close(self) -> None:
        self.cluster.close()
        if self._pump is not None:
            wake = self.cluster.open_call()
            self.when_done(wake, lambda: setattr(self, "_is_closing", True))
            wake.settle(values.pack(self.cluster, None))
            self._pump.join()
        if self._relay is not None:
            self._relay.close()

    def _call_back(self) -> None:
        while not self._is_closing:
            # While it waits on the sockets, other threads' answers take a detour through it.
            with self.lock:
                self._changed.wait_for(lambda: self._callbacks)
            for finished in self.cluster.take_finished(True):
                with self.lock:
                    self._run_callbacks(finished)
                    self._changed.notify_all()

    def _run_callbacks(self, finished: int) -> None:
        for callback in self._callbacks.pop(finished):
            try:
                callback()
            except Exception:
                traceback.print_exc()


_session: Session | None = None
_starting = threading.RLock()


def existing() -> Session | None:
    return _session


def current() -> Session:
    """As in Ray, the first use starts a cluster if `init` has not."""
    return _session or start()


def adopt(session: Session) -> None:
    global _session
    _session = session
    atexit.unregister(stop)
    atexit.register(stop)


def start(
    node: _core.Node | None = None,
    gpus: int | None = None,
    cpus: int | None = None,
    store_bytes: int | None = None,
    env: dict[str, str] | None = None,
    relays_output: bool = True,
) -> Session:
    """In a trial it joins the study's cluster, where only `env` and `relays_output` count."""
    with _starting:
        if _session is not None:
            return _session
        if _has_been_forked:
            raise _core.Error("a forked child cannot use its parent's actors, or start any")
        cluster = _core.Cluster.of_rank()
        if cluster is None and _is_loading_for_ranks():
            raise _core.InvalidInput(
                "corral's actors cannot be used while a trial's module is imported; "
                "use them inside the trial, or under if __name__ == '__main__'"
            )
        if cluster is None:
            announce_environment()
            _core.become_driver(PROGRAM)
            name = Path(sys.argv[0]).stem.lstrip("-") if sys.argv else ""
            cluster = _core.Cluster.start(
                node or _core.Node(None, None, None), gpus, cpus, store_bytes, name or "python"
            )
        if (main := sys.modules["__main__"]).__name__ == "__mp_main__":
            cloudpickle.register_pickle_by_value(main)  # multiprocessing has run the script anew.
        relay = OutputRelay(cluster.folder() / f"output-{os.getpid()}") if relays_output else None
        inherited = Inherited(relay.address if relay else "", *cluster.capacity(), env or {})
        adopt(session := Session(cluster, inherited, relay))
        return session


def _is_loading_for_ranks() -> bool:
    return "CORRAL_TRIAL_GPUS" in os.environ and "CORRAL_DEVICE" not in os.environ


def stop() -> None:
    global _session
    with _starting:
        session = _session
        if session is None:
            return
        try:
            session.close()
        finally:
            _session = None


_has_been_forked = False


def _disown() -> None:
    """A forked child lacks the session's threads, so it must neither use nor close it."""
    global _session, _has_been_forked
    if _session is not None:
        _session.cluster.leak()
        _session, _has_been_forked = None, True


os.register_at_fork(after_in_child=_disown)
