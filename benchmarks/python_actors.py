"""Microbenchmarks of the kinds that Ray has, with Python on both sides, beside Ray.

Run it through `scripts/bench python_actors`. The same code runs under both modules.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import table
import with_ray
import work
from notes import Samples
from table import Against, Line

Case = Callable[[Any], tuple[Callable[[], object], int]]
"""Given the module, it gives a round of work and the number of operations in that."""

CALLS = 1000
ACTORS = 2


class Echo:
    def nothing(self) -> bytes:
        return b"ok"

    def takes(self, _: object) -> bytes:
        return b"ok"


class AsyncEcho:
    async def nothing(self) -> bytes:
        return b"ok"


def nothing() -> bytes:
    return b"ok"


def small_gets(ray: Any) -> tuple[Callable[[], object], int]:
    ref = ray.put(0)
    return lambda: [ray.get(ref) for _ in range(CALLS)], CALLS


def small_puts(ray: Any) -> tuple[Callable[[], object], int]:
    return lambda: [ray.put(0) for _ in range(CALLS)], CALLS


def large_puts(ray: Any) -> tuple[Callable[[], object], int]:
    array = np.ones(work.OBJECT_BYTES, np.uint8)
    for _ in range(100):  # Many of Ray's first puts take ten times as long as the later ones.
        ray.put(array)
    return lambda: ray.get(ray.put(array))[-1], 1


def nested_gets(ray: Any) -> tuple[Callable[[], object], int]:
    ref = ray.remote(lambda: [ray.put(1) for _ in range(10_000)]).remote()
    return lambda: ray.get(ref), 1


def waits(ray: Any) -> tuple[Callable[[], object], int]:
    task = ray.remote(nothing)

    def one_by_one() -> None:
        refs = [task.remote() for _ in range(CALLS)]
        while refs:
            _, refs = ray.wait(refs)

    return one_by_one, 1


def tasks(at_once: int, ray: Any) -> tuple[Callable[[], object], int]:
    task = ray.remote(nothing)
    rounds = range(CALLS // at_once)
    return lambda: [ray.get([task.remote() for _ in range(at_once)]) for _ in rounds], CALLS


def tasks_from_actors(ray: Any) -> tuple[Callable[[], object], int]:
    task = ray.remote(nothing)

    class Client:
        def run(self) -> None:
            ray.get([task.remote() for _ in range(CALLS)])

    clients = [ray.remote(Client).remote() for _ in range(ACTORS)]
    return lambda: ray.get([client.run.remote() for client in clients]), ACTORS * CALLS


def calls(
    kind: type, actors: int, at_once: int, ray: Any, **options: Any
) -> tuple[Callable[[], object], int]:
    callees = [ray.remote(kind).options(**options).remote() for _ in range(actors)]

    def batch() -> None:
        ray.get([callees[i % actors].nothing.remote() for i in range(at_once)])

    return lambda: [batch() for _ in range(CALLS // at_once)], CALLS  # type: ignore[func-returns-value]


def calls_between_actors(with_argument: bool, ray: Any) -> tuple[Callable[[], object], int]:
    class Client:
        def run(self, callees: list[Any]) -> None:
            ref = ray.put(0)
            chosen = (callees[i % ACTORS] for i in range(CALLS))
            ray.get(
                [
                    each.takes.remote(ref) if with_argument else each.nothing.remote()
                    for each in chosen
                ]
            )

    callees = [ray.remote(Echo).remote() for _ in range(ACTORS)]
    clients = [ray.remote(Client).remote() for _ in range(ACTORS)]
    return lambda: ray.get([client.run.remote(callees) for client in clients]), ACTORS * CALLS


def starts(ray: Any) -> tuple[Callable[[], object], int]:
    """Five at a time, each until its first answer, so that Ray's idle workers run out."""
    kind = ray.remote(Echo)
    return lambda: [ray.get(kind.remote().nothing.remote()) for _ in range(5)], 5


def measure(module: str, case: Case) -> Samples:
    with with_ray.actors_of(module, cpus=2) as (ray, _):
        once, operations = case(ray)
        once()
        samples: Samples = []
        while len(samples) < 5 or sum(samples) * operations < 2:
            began = time.perf_counter()
            once()
            samples.append((time.perf_counter() - began) / operations)
        return samples


def line(key: str, title: str, case: Case, times: float = 1) -> Line:
    theirs = Against("Ray", [partial(measure, "ray", case)], 1 / times)
    return Line(key, title, partial(measure, "corral", case), [theirs])


LINES = [
    line("calls", "Actor call, round trip", partial(calls, Echo, 1, 1), 5),
    line("calls", "Actor calls, pipelined", partial(calls, Echo, 1, CALLS), 15),
    line("calls", "The same, to two actors", partial(calls, Echo, ACTORS, CALLS)),
    line("calls", "The same, from two actors to two", partial(calls_between_actors, False)),
    line(
        "calls", "The same, with a reference as the argument", partial(calls_between_actors, True)
    ),
    line(
        "calls",
        "Pipelined, to an actor with 16 threads",
        partial(calls, Echo, 1, CALLS, max_concurrency=16),
    ),
    line("async", "Async actor, round trip", partial(calls, AsyncEcho, 1, 1)),
    line("async", "Async actor, pipelined", partial(calls, AsyncEcho, 1, CALLS)),
    line("tasks", "Task, round trip", partial(tasks, 1), 5),
    line("tasks", "Tasks, pipelined", partial(tasks, CALLS), 5),
    line("tasks", "The same, from two actors", tasks_from_actors),
    line("tasks", "Waiting for 1,000 tasks, one by one", waits),
    line("objects", "Get of a small value", small_gets),
    line("objects", "Put of a small value", small_puts),
    line("objects", "Put and get of 100 MB", large_puts),
    line("objects", "Get of a list of 10,000 references", nested_gets),
    line("starts", "An actor's start, until its first answer", starts, 20),
]

if __name__ == "__main__":
    table.main(
        LINES, argparse.ArgumentParser(prog="scripts/bench python_actors", description=__doc__)
    )
