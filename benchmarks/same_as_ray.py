"""One program that prints the same under Ray and under corral. It takes the name of the module.

`scripts/bench same_as_ray` runs both, and compares. The tests run corral's side against
same_as_ray.txt, which is what Ray printed.
"""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import with_ray

SHOWN = os.fdopen(os.dup(1), "w", buffering=1)


def show(title: str, *values: object) -> None:
    print(f"{title}:", *values, file=SHOWN)


@contextlib.contextmanager
def raising(title: str, *kinds: type[BaseException]) -> Iterator[None]:
    try:
        yield
        show(title, "nothing was raised")
    except Exception as error:
        show(title, *(f"{kind.__name__} {isinstance(error, kind)}" for kind in kinds))


class Refusal(Exception):
    def __init__(self, code: int, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code


class Counter:
    def __init__(self, start: int = 0) -> None:
        self.total = start

    def add(self, amount: int = 1) -> int:
        self.total += amount
        return self.total

    def pid(self) -> int:
        return os.getpid()

    def variable(self, name: str) -> str | None:
        return os.environ.get(name)

    def die_once(self, mark: str) -> str:
        if not Path(mark).exists():
            Path(mark).touch()
            os._exit(1)
        return "survived"


class Gate:
    def __init__(self) -> None:
        self.opened = asyncio.Event()
        self.arrived = asyncio.Event()

    async def enter(self) -> str:
        self.arrived.set()
        await self.opened.wait()
        return "entered"

    async def has_a_visitor(self) -> None:
        await self.arrived.wait()

    async def open(self) -> None:
        self.opened.set()

    async def total(self, refs: list[Any]) -> int:
        return sum(await asyncio.gather(*refs))


class Meeting:
    def __init__(self) -> None:
        self.barrier = threading.Barrier(3)

    def meet(self) -> int:
        return self.barrier.wait(60)


def functions(ray: Any) -> None:
    square = ray.remote(lambda x: x * x)
    add = ray.remote(lambda x, y=0: x + y)
    show("many", sum(ray.get([square.remote(i) for i in range(3000)])))
    show("futures as arguments", ray.get(add.remote(square.remote(3), y=square.remote(ray.put(4)))))
    kinds = ray.remote(lambda refs: [type(ref).__name__ for ref in refs] + ray.get(refs))
    show("futures in a list", ray.get(kinds.remote([square.remote(5), ray.put("x")])))
    show("a future as a result", ray.get(ray.get(ray.remote(lambda: square.remote(6)).remote())))
    show("two results", ray.get(ray.remote(num_returns=2)(lambda: divmod(7, 2)).remote()))

    def fibonacci(n: int) -> int:
        return n if n < 2 else sum(ray.get([remote_fibonacci.remote(n - k) for k in (1, 2)]))

    remote_fibonacci = ray.remote(fibonacci)
    show("more nesting than CPUs", ray.get(remote_fibonacci.remote(5)))
    ref = square.remote(2)
    show("identity", ray.get(ray.remote(lambda refs: refs).remote([ref])) == [ref], ref in {ref})


def actors(ray: Any, folder: Path) -> None:
    remote_counter = ray.remote(Counter)
    counter = remote_counter.remote(ray.put(10))
    slow = ray.remote(lambda: time.sleep(0.3) or 100)  # type: ignore[func-returns-value]
    show("in order", ray.get([counter.add.remote(slow.remote()), counter.add.remote(amount=1)]))
    use = ray.remote(lambda handle: ray.get(handle.add.remote(5)))
    show("a handle passed on", ray.get(counter.add.remote(use.remote(counter))))

    named = remote_counter.options(name="c", runtime_env={"env_vars": {"HUE": "red"}}).remote(7)
    show("by name", ray.get(ray.get_actor("c").add.remote()), ray.get(named.variable.remote("HUE")))
    show(
        "get_if_exists",
        ray.get(remote_counter.options(name="c", get_if_exists=True).remote().add.remote()),
    )
    with raising("a name that is taken", ValueError):
        remote_counter.options(name="c").remote()
    with raising("an unknown name", ValueError):
        ray.get_actor("d")
    with raising("an unknown method", AttributeError):
        named.subtract.remote()
    ray.kill(named)
    with raising("killed", ray.exceptions.RayActorError, ray.exceptions.ActorDiedError):
        for _ in range(1000):  # Ray kills it a moment later.
            ray.get(named.add.remote())

    phoenix = remote_counter.options(max_restarts=1, max_task_retries=1).remote(3)
    first = ray.get(phoenix.pid.remote())
    show("retried", ray.get(phoenix.die_once.remote(str(folder / "actor"))))
    show("restarted", ray.get(phoenix.pid.remote()) != first, ray.get(phoenix.add.remote()))
    with raising("a constructor that fails", ray.exceptions.RayActorError):
        ray.get(
            ray.remote(type("Bad", (), {"__init__": lambda _: 1 / 0, "f": lambda _: 1}))
            .remote()
            .f.remote()
        )

    meeting = ray.remote(max_concurrency=3)(Meeting).remote()
    show("threads", sorted(ray.get([meeting.meet.remote() for _ in range(3)])))


def waiting(ray: Any) -> None:
    gate, one = ray.remote(Gate).remote(), ray.remote(lambda: 1)
    blocked, done = gate.enter.remote(), ray.put(0)
    show(
        "wait",
        ray.wait([blocked, done]) == ([done], [blocked]),
        ray.wait([blocked], timeout=0.05)[0],
    )
    with raising("a timeout", ray.exceptions.GetTimeoutError, TimeoutError):
        ray.get(blocked, timeout=0.05)
    ray.get(gate.has_a_visitor.remote())
    ray.cancel(blocked)
    with raising("a cancelled method", ray.exceptions.TaskCancelledError):
        ray.get(blocked)

    other = ray.remote(Gate).remote()
    running = ray.remote(lambda: ray.get(other.enter.remote())).remote()
    behind = ray.remote(lambda x: x).remote(running)
    ray.get(other.has_a_visitor.remote())
    ray.cancel(running)
    with raising("a cancelled function", ray.exceptions.TaskCancelledError):
        ray.get(running)
    with raising("one that needed it", ray.exceptions.RayError):
        ray.get(behind)

    async def awaiting() -> list[Any]:
        entering = gate.enter.remote()
        await gate.open.remote()
        return [await entering, await gate.total.remote([one.remote() for _ in range(4)])]

    show("awaited", *asyncio.run(awaiting()))


def failures(ray: Any, folder: Path) -> None:
    def refuses() -> None:
        raise Refusal(7, "no")

    try:
        ray.get(ray.remote(lambda x: x).remote(ray.remote(refuses).remote()))
    except Refusal as error:
        is_rays = isinstance(error, ray.exceptions.RayTaskError)
        show("its own type", error.code, is_rays, 'raise Refusal(7, "no")' in str(error))
    with raising("a built-in one", KeyError, ray.exceptions.RayTaskError):
        ray.get(ray.remote(lambda: {"a": 1}["b"]).remote())
    with raising("a crash", ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
    show(
        "a crash, retried",
        ray.get(ray.remote(lambda: Counter().die_once(str(folder / "task"))).remote()),
    )

    def flaky() -> str:
        if not (folder / "flaky").exists():
            (folder / "flaky").touch()
            raise OSError
        return "second time"

    show("an exception, retried", ray.get(ray.remote(retry_exceptions=True)(flaky).remote()))
    with raising("a direct call", TypeError):
        ray.remote(flaky)()


def arrays(ray: Any) -> None:
    given = np.arange(1 << 20).reshape(1024, -1)
    ref = ray.put({"plain": given, "turned": given.T, "strided": given[::2, 1]})
    given[0, 1] = -1
    describe = ray.remote(lambda got: {name: (int(a.sum()), a.shape) for name, a in got.items()})
    show("arrays", ray.get(describe.remote(ref)))
    show("shared", ray.get(ref)["plain"].flags.writeable, ray.get(ref)["plain"].flags.owndata)


def main(module: str) -> None:
    with with_ray.actors_of(module, cpus=2) as (ray, folder):
        show("started", ray.is_initialized(), ray.cluster_resources()["CPU"])
        functions(ray)
        actors(ray, folder)
        waiting(ray)
        failures(ray, folder)
        arrays(ray)
    show("ended", ray.is_initialized())


if __name__ == "__main__":
    main(sys.argv[1])
