"""One rank's share of a sampler or of an iterable data set.

Every order is a function of a seed, the trial's iteration and the pass within that iteration, so a
checkpoint needs no state for it.
"""

import contextlib
import dataclasses
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, Sampler

_INDICES_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class Share:
    rank: int
    ranks: int
    even: bool

    def places(self, size: int) -> range:
        """This rank's indexes into `size` items. An index past the end wraps round to the start."""
        return range(self.rank, size + (-size % self.ranks if self.even else 0), self.ranks)


class PassSeeds:
    """Gives a seed for each pass over the data.

    A loader that `runs_ahead` begins its next pass before the trial has reported, so each of its
    passes is taken to be one iteration.
    """

    def __init__(self, seed: str, iteration: Callable[[], int], runs_ahead: bool) -> None:
        self._seed = seed
        self._iteration = iteration
        self.runs_ahead = runs_ahead
        self._last_pass: tuple[int, int] | None = None

    def branch(self, name: str) -> "PassSeeds":
        """An independent sequence of seeds, which counts its passes separately."""
        return PassSeeds(f"{self._seed}/{name}", self._iteration, self.runs_ahead)

    def peek(self) -> int:
        return random.Random(f"{self._seed}/{self._next_pass()}").getrandbits(63)

    def take(self) -> int:
        seed, self._last_pass = self.peek(), self._next_pass()
        return seed

    def _next_pass(self) -> tuple[int, int]:
        """The next pass's iteration, and its number within that iteration."""
        if self._last_pass is None:
            return self._iteration(), 0
        iteration, passes = self._last_pass
        if self.runs_ahead:
            return iteration + 1, 0
        return self._iteration(), passes + 1 if iteration == self._iteration() else 0


class Shard(Sampler):
    """A share of a whole data set, in order or shuffled."""

    def __init__(self, size: int, shuffles: bool, share: Share, seeds: PassSeeds) -> None:
        self._size = size
        self._shuffles = shuffles
        self._places = share.places(size)
        self._seeds = seeds

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[int]:
        order: Any = range(self._size)
        if self._shuffles:
            generator = torch.Generator().manual_seed(self._seeds.take())
            order = torch.randperm(self._size, generator=generator, device="cpu").tolist()
        for place in self._places:
            yield order[place % self._size]

    def set_epoch(self, epoch: int) -> None:
        """Does nothing. It exists for loops that were written for DistributedSampler."""


class SamplerShard(Sampler):
    """A share of what any sampler or batch sampler draws."""

    def __init__(self, source: Any, share: Share, seeds: PassSeeds) -> None:
        self._source = source
        self._share = share
        self._seeds = seeds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __len__(self) -> int:
        return len(self._share.places(len(self._source)))

    def __iter__(self) -> Iterator[Any]:
        draws = _CommonDraws(self._seeds.take(), generators_of(self._source))
        yield from _dealt(self._source, self._share, draws, _INDICES_AT_ONCE)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._source, "set_epoch"):
            self._source.set_epoch(epoch)


class StreamShard(IterableDataset):
    """A share of an iterable data set. Attributes are read from, and set on, that data set."""

    def __init__(self, source: Any, share: Share, batch_size: int) -> None:
        self.__dict__.update(_source=source, _share=share, _batch_size=batch_size, _pass_seed=0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_source" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._source, name, value)

    def __len__(self) -> int:
        return len(self._share.places(len(self._source)))

    def __iter__(self) -> Iterator[Any]:
        draws = _CommonDraws(self._pass_seed, generators_of(self._source))
        yield from _dealt(self._source, self._share, draws, self._batch_size)

    def begin_pass(self, seed: int) -> None:
        self.__dict__["_pass_seed"] = seed


def chain_of(source: Any) -> list[Any]:
    """A sampler or loader, the sampler that it wraps, and so on."""
    return [] if source is None else [source, *chain_of(getattr(source, "sampler", None))]


def generators_of(source: Any) -> list[torch.Generator]:
    found = (getattr(part, "generator", None) for part in chain_of(source))
    return [generator for generator in found if isinstance(generator, torch.Generator)]


def seed_host_generators(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed([seed % 2**32, seed >> 32])


class _CommonDraws:
    """Random numbers that are the same on all ranks, and leave each rank's own untouched."""

    def __init__(self, seed: int, generators: list[torch.Generator]) -> None:
        self._accessors: list[tuple[Any, Any]] = [(random.getstate, random.setstate)]
        for generator in (torch.default_generator, *generators):
            self._accessors.append((generator.get_state, generator.set_state))
        if numpy := sys.modules.get("numpy"):
            self._accessors.append((numpy.random.get_state, numpy.random.set_state))
        self._set_aside = [get() for get, _ in self._accessors]
        seed_host_generators(seed)
        for number, generator in enumerate(generators, 1):
            generator.manual_seed(seed + number)
        self._swap()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        current = [get() for get, _ in self._accessors]
        for (_, put), state in zip(self._accessors, self._set_aside, strict=True):
            put(state)
        self._set_aside = current


def _dealt(source: Iterable[Any], share: Share, draws: _CommonDraws, at_once: int) -> Iterator[Any]:
    """Yields this rank's share of the items. Every rank reads all, and must get the same ones.

    It reads `at_once` items for each rank at a time, since swapping the generators is slow.
    """
    with draws.in_use():
        items = iter(source)
    wanted = at_once * share.ranks
    while True:
        with draws.in_use():
            chunk = list(itertools.islice(items, wanted))
        for place in share.places(len(chunk)):
            yield chunk[place % len(chunk)]
        if len(chunk) < wanted:
            return
