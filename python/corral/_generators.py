"""Finds the random generators that an import made without a seed.

Each process that imported the module would get other numbers from them, whereas forks all get the
same. A generator that was given a seed is the same either way, and is left alone.
"""

import contextlib
import gc
import random
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ._patching import replaced

_DRAWN_SEED_BITS = 40
"""A seed for PyTorch that is longer than this is taken to have come from Generator.seed()."""


class UnseededGenerators:
    def __init__(self) -> None:
        self._plain: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
        self._numpy: list[Any] = []
        self._entropy: set[int] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Records each generator that is seeded from the system while this scope lasts."""
        seed, setstate = random.Random.seed, random.Random.setstate
        urandom = vars(random)["_urandom"]

        def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, a, version)
            self._plain.pop(id(generator), None)
            if a is None:
                self._plain[id(generator)] = generator

        def noting_setstate(generator: random.Random, state: Any) -> None:
            setstate(generator, state)
            self._plain.pop(id(generator), None)

        # NumPy takes its entropy from random.SystemRandom, and keeps it as an integer.
        def noting_urandom(size: int) -> bytes:
            drawn: bytes = urandom(size)
            self._entropy.add(int.from_bytes(drawn, "big"))
            return drawn

        with (
            replaced(random.Random, "seed", noting_seed),
            replaced(random.Random, "setstate", noting_setstate),
            replaced(random, "_urandom", noting_urandom),
        ):
            yield

    def find_among(self, objects: list[Any]) -> str:
        """Finds the unseeded generators among the import's objects. Call it once.

        Returns a hazard if one of them cannot be reseeded, and otherwise "".
        """
        if numpy := sys.modules.get("numpy.random"):
            global_one = numpy.mtrand._rand._bit_generator  # Each trial seeds this one.
            self._numpy = [
                each
                for each in _instances(numpy.BitGenerator, objects)
                if each is not global_one and self._has_drawn_entropy(each)
            ]
        # A state that differs from a fresh one may have been set on purpose, as by jumped().
        if any(repr(each.state) != repr(type(each)(each._seed_seq).state) for each in self._numpy):
            return "used a NumPy generator that has no seed"
        if torch := sys.modules.get("torch"):
            seeds = {
                each.initial_seed()
                for each in _instances(torch.Generator, objects)
                if each is not torch.default_generator
            }
            seeds.discard(torch.Generator().initial_seed())
            if any(seed.bit_length() > _DRAWN_SEED_BITS for seed in seeds):
                return "gave a torch.Generator a seed that looks random"
        return ""

    def reseed(self) -> None:
        """Gives each unseeded generator a new seed from the system. Call it in a forked rank."""
        for generator in list(self._plain.values()):
            generator.seed()
        for bits in self._numpy:
            bits.__init__()

    def _has_drawn_entropy(self, bits: Any) -> bool:
        entropy = getattr(bits._seed_seq, "entropy", None)
        return isinstance(entropy, int) and entropy in self._entropy


def _instances(kind: type, objects: list[Any]) -> list[Any]:
    """The instances of `kind` among `objects` and the objects that they refer to.

    The collector lists neither a torch.Generator nor a dict or tuple that holds only such objects.
    """
    found = {}
    held = objects + gc.get_referents(*objects)
    while held:
        kinds = {each for each in set(map(type, held)) if type.__subclasscheck__(kind, each)}
        found.update({id(each): each for each in held if type(each) in kinds})
        unlisted = [x for x in held if type(x) in (dict, tuple) and not gc.is_tracked(x)]
        held = gc.get_referents(*unlisted)
    return list(found.values())
