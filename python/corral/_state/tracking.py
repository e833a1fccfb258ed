"""Pickles a tracked thing with its parts marked, and unpickles it into the live parts.

A part's first mention is the persistent id ("part", address, is_data, state, notes). Later ones are
("same", address, type). Whatever joined the thing after `track` is pickled by value.
"""

import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import shards
from .codec import SCALARS, Decoder, Encoder, Entry, Read
from .libraries import is_instance, is_tensor
from .parts import Address, Container, Fixture, Instance, Part, items_of, label_of
from .registry import Registry
from .safetensors import Upload


def check_trackable(label: str, thing: Any, registry: Registry) -> None:
    """Raises TypeError unless a restore can reach the trial through `thing`."""
    if isinstance(thing, tuple) and thing:
        for index, item in enumerate(thing):
            check_trackable(f"{label}[{index}]", item, registry)
    elif registry.part_of(thing) is None:
        raise TypeError(
            f"{label} is of the type {type(thing).__name__}, which cannot be restored in place; "
            "track a dict or a list that holds it, or an object with state_dict() and "
            "load_state_dict()"
        )


class _Saver(Encoder):
    def __init__(self, name: str, per_rank: bool, registry: Registry, call: int) -> None:
        super().__init__(name, per_rank, registry.meshes)
        self._registry = registry
        self._call = call
        self._prefixes: dict[int, str] = {}
        self._saved: dict[Address, Any] = {}

    def dump_root(self, name: str, thing: Any) -> None:
        if is_instance(thing, "torch.nn", "Module"):
            self.unnamed_file = f"{name}.extra"  # The model's file must load into the plain model.
        self._prefixes[id(thing)] = ""
        self.dump(thing)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in SCALARS:
            return None
        part = self._registry.part_of(value)
        if part is None:
            return super().persistent_id(value)
        if part.address in self._saved:
            return "same", part.address, type(value) if part.is_data else None
        if part.call > self._call and not isinstance(part, Fixture):
            raise TypeError(
                f"it has come to hold {part.label}, which is tracked later; track that first"
            )
        saved = self._saved[part.address] = part.save()
        self._name_tensors(saved.state, self._prefixes.get(id(value)))
        for tensor in saved.deferred:
            self.defer(tensor)
        state = saved.state
        return "part", part.address, part.is_data, state, saved.notes

    def _name_tensors(self, state: Any, prefix: str | None) -> None:
        """By the keys that lead to them through dicts, as in "net.0.weight"."""
        if prefix is not None and is_tensor(state):
            self.name_tensor(state, prefix.removesuffix(".") or "tensor")
        elif prefix is not None and isinstance(state, Mapping):
            for key, value in state.items():
                if self._registry.part_of(value) is not None:
                    self._prefixes.setdefault(id(value), f"{prefix}{key}.")
                elif is_tensor(value):
                    self.name_tensor(value, f"{prefix}{key}")


class _Viewer(Decoder):
    """Gives each part's state in its place."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._found: dict[Address, Any] = {}

    def persistent_load(self, pid: tuple[Any, ...]) -> Any:
        if len(pid) == 2 or pid[0] not in ("part", "same"):
            return self.load_tensor(pid)
        if pid[0] == "part":
            return self.load_part(*pid[1:])
        _, address, kind = pid
        if address not in self._found:
            self._found[address] = self.unfinished_part(address, kind)
        return self._found[address]

    def load_tensor(self, pid: tuple[Any, ...]) -> Any:
        return super().persistent_load(pid)

    def load_part(self, address: Address, is_data: bool, state: Any, notes: Any) -> Any:
        state = shards.placed(state) if isinstance(state, shards.StoredTensor) else state
        if (blank := self._found.get(address)) is not None:
            kind = Container if Container.matches(blank) else Instance
            state = kind(blank, address, Registry(print), 0).load(state, None)
        self._found[address] = state
        return state

    def unfinished_part(self, address: Address, kind: Any) -> Any:
        """For a part that holds itself. `load_part` fills it."""
        return None if kind is None else kind.__new__(kind)


class _Loader(_Viewer):
    """Loads each part's state into the live part, and gives that in its place."""

    def __init__(self, name: str, root: Any, registry: Registry, **options: Any) -> None:
        super().__init__(name, meshes=registry.meshes, **options)
        self._registry = registry
        self._root = registry.part_of(root)
        self.loaded: list[Part] = []
        self.failed_at: Address = (name,)

    def load_part(self, address: Address, is_data: bool, state: Any, notes: Any) -> Any:
        outer, self.failed_at = self.failed_at, address
        part = self._registry.part_at(address)
        if part is None or not _fits(part, is_data, state):
            if not is_data and state is not None:
                raise ValueError("the set-up has not built it; build it before track()")
            result = super().load_part(address, is_data, state, notes)
        elif address[0] == self._name or part is self._root:
            result = part.load(state, notes)
            self.loaded.append(part)
        else:
            result = part.thing  # It is restored under its own name.
        self._found[address] = result = self._registry.wrappers.get(address, result)
        self.failed_at = outer
        return result

    def unfinished_part(self, address: Address, kind: Any) -> Any:
        part = self._registry.part_at(address)
        return super().unfinished_part(address, kind) if part is None else part.thing


def _fits(part: Part, is_data: bool, state: Any) -> bool:
    """Whether the set-up has built the same kind of object as was saved."""
    if not (is_data and part.is_data):
        return is_data == part.is_data
    if isinstance(state, shards.StoredTensor):
        return is_tensor(part.thing)
    # A class that is defined in the trial's function is another one in each process.
    return type(state).__qualname__ == type(part.thing).__qualname__


def save(
    name: str, thing: Any, per_rank: bool, registry: Registry, call: int, is_stored: bool
) -> Iterator[Entry]:
    """Every rank must call it. `is_stored` says whether this rank's pickle is one that counts."""

    def encode(value: Any) -> _Saver:
        saver = _Saver(name, per_rank, registry, call)
        saver.dump_root(name, value)
        if is_stored:
            _read_back(name, saver)
        return saver

    try:
        return encode(thing).entries()
    except Exception as error:
        label = label_of(_culprit((name,), thing, encode))
        raise TypeError(
            f"{label} cannot be saved: {error}. Keep it out of what you track, or give its owner a "
            "state_dict() without it"
        ) from error


def _read_back(name: str, saver: _Saver) -> None:
    """Some objects can be pickled and not unpickled. No tensor is copied for this."""

    class Reader(_Viewer):
        def load_tensor(self, pid: tuple[Any, ...]) -> Any:
            return saver.originals[pid[1]]

    Reader(name, lambda _: memoryview(saver.pickled()), place=lambda saved: saved).load()


def _culprit(address: Address, thing: Any, encode: Callable[[Any], Any]) -> Address:
    """Follows containers down to the item that fails. It stops at a model, which may be sharded."""
    seen = set()
    while id(thing) not in seen:
        seen.add(id(thing))
        holder = vars(thing) if Instance.matches(thing) and hasattr(thing, "__dict__") else thing
        items = [] if hasattr(type(thing), "state_dict") else items_of(holder)
        for step, item in items:
            try:
                if not is_instance(item, "torch.nn", "Module"):
                    encode(item)
            except Exception:
                address, thing = (*address, step), item
                break
    return address


def restore(
    name: str,
    thing: Any,
    registry: Registry,
    read: Read,
    read_ranks: Callable[[], Sequence[Read]],
    place: Callable[[str], str],
    upload: Upload | None,
) -> list[Part]:
    """Gives the parts that were loaded."""
    loader = _Loader(
        name, thing, registry, read=read, read_ranks=read_ranks, place=place, upload=upload
    )
    try:
        _check_in_place(thing, loader.load())
    except Exception as error:
        raise RuntimeError(
            f"{label_of(loader.failed_at)} cannot be restored from the checkpoint: {error}"
        ) from error
    return loader.loaded


def _check_in_place(thing: Any, result: Any) -> None:
    if isinstance(thing, tuple) and isinstance(result, tuple) and len(thing) == len(result):
        for pair in zip(thing, result, strict=True):
            _check_in_place(*pair)
    elif result is not thing:
        raise ValueError("it was saved with another type or shape; build it as it was built then")


def read(folder: Path, name: str) -> Any:
    """The state of what was tracked as `name`, from a checkpoint on disk, whole and on the CPU."""

    def reader(*folders: Path) -> Read:
        def read_entry(path: str) -> memoryview:
            file = next((each / path for each in folders if (each / path).exists()), folder / path)
            with file.open("rb") as stream:
                return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))

        return read_entry

    ranks = sorted(folder.glob("ranks/*"), key=lambda each: int(each.name))
    return _Viewer(name, reader(folder, *ranks[:1]), lambda: list(map(reader, ranks))).load()
