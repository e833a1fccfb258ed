"""The launcher of Python actors and workers: python -m corral._actors.worker [MODULE]...

It imports those modules once, and every actor is forked from it.
"""

import asyncio
import gc
import importlib
import json
import os
import sys
from typing import Any

from .. import _core
from .._loading import describe
from .._shutdown import Shutdown
from . import api, serving, values
from . import session as sessions
from .group import GroupRank
from .output import send_output_to
from .pool import Pool
from .remote import load_definition
from .session import Inherited, Session

_SECONDS_FOR_PROMISES = 4


class Worker:
    def __init__(self) -> None:
        self._shutdown = Shutdown()
        self._group: GroupRank | None = None

    def live(self, parts: values.Parts) -> str | None:
        """Serves calls until it is told to quit. Returns the text of a failure to begin."""
        try:
            header = json.loads(parts[0])
            session = self._join(header)
            if header["role"] == "pool":
                Pool(session).serve()
            elif header["role"] == "worker":
                _use_threads(int(values.load(parts)))
                serving.FunctionServer(session).serve()
            else:
                self._be_actor(session, values.load(parts))
        except BaseException as error:
            return describe(
                error.__cause__
                if isinstance(error, serving.FailedArgument) and error.__cause__
                else error
            )
        session.finish_callbacks(_SECONDS_FOR_PROMISES)
        return None

    def finish(self) -> bool:
        must_finalise = self._shutdown.run()
        if self._group is not None:
            self._group.leave()
        return must_finalise

    def _join(self, header: dict[str, Any]) -> Session:
        cluster, inherited = _core.Cluster.of_rank(), Inherited(**header["inherited"])
        assert cluster is not None
        # os.environ is still the copy that the launcher made when it started.
        os.environ.update(_core.environment())
        for name in ("CORRAL_ROLE", "CORRAL_CHANNEL"):
            os.environ.pop(name, None)
        self._shutdown.begin_rank(set())
        rank, ranks, threads, _ = _core.own_place()
        label = "task" if header["role"] == "worker" else header["label"]
        if inherited.output:
            send_output_to(inherited.output, label if ranks == 1 else f"{label} rank={rank}")
        else:
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        os.chdir(header["directory"])
        sys.path[:] = header["path"]
        # Every worker would otherwise draw the launcher's numbers.
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].seed()
            sys.modules["torch"].set_num_threads(max(threads, 1))
        api.own.role = header["role"]
        sessions.adopt(session := Session(cluster, inherited))
        return session

    def _be_actor(self, session: Session, body: tuple[Any, ...]) -> None:
        packed, arguments, keywords, interface, concurrency, is_async = body
        api.own.interface = interface
        if interface.ranks is not None:
            self._group = GroupRank(session)
            self._group.join()

        def build() -> serving.ActorServer:
            given, named = serving.resolved(arguments, keywords)
            return serving.ActorServer(session, load_definition(packed)(*given, **named), interface)

        async def build_and_serve() -> None:
            await build().serve_on_this_loop(concurrency)

        if is_async:
            asyncio.run(build_and_serve())
        elif interface.is_ordered:
            build().serve_in_order()
        else:
            build().serve_on_threads(
                concurrency, self._group.enter_thread if self._group else lambda: None
            )


def _use_threads(count: int) -> None:
    """The pool counts a function's CPUs, so the head has given its worker only one thread."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        if count > 1 and os.environ.get(name) == "1" and name not in _STARTED_WITH:
            os.environ[name] = str(count)


_STARTED_WITH = set(os.environ)


def main() -> None:
    if sys.argv[1:]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # OpenBLAS would start threads.
    for name in sys.argv[1:]:
        importlib.import_module(name)
    del sys.argv[1:]
    worker = Worker()
    gc.freeze()  # Otherwise a worker's collections would copy every page of the launcher's.
    _core.serve_actors(worker.live, worker.finish)


if __name__ == "__main__":
    main()
