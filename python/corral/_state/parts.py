"""The kinds of objects that are restored in place, apart from PyTorch's modules and optimizers."""

import contextlib
import copy
import copyreg
import functools
import pickle
import random
import types
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from .._pickling import Pickler
from .codec import SCALARS
from .libraries import is_dense_tensor, is_dtensor, is_instance, is_scheduler
from .shards import StoredTensor

Address = tuple[Any, ...]
"""The name that a thing is tracked under, and the keys and indexes that lead from it to a part."""


def label_of(address: Address) -> str:
    steps = (f".{step}" if isinstance(step, str) else f"[{step}]" for step in address[1:])
    return str(address[0]) + "".join(steps)


class Saved(NamedTuple):
    state: Any
    """What `load(name)` shows for the part."""
    notes: Any = None
    """Whatever else a restore needs."""
    deferred: Iterable[Any] = ()
    """The tensors in `state` that the part wants back as StoredTensors."""


class Context(Protocol):
    """What a part may ask about the trial's other parts."""

    def part_of(self, thing: Any) -> "Part | None": ...
    def part_at(self, address: Address) -> "Part | None": ...
    def parts(self) -> "Iterable[Part]": ...
    def warn(self, text: str) -> None: ...


class Part:
    """A live object with state. It is made at `track`, before anything is loaded into it."""

    is_data = False
    """Whether its saved state is a copy of it, which will do if the set-up has not built it."""
    is_sealed = False
    """Whether it takes its state back by its own code, which expects copies of its data."""
    holds_settings = False
    """Whether its plain values are hyperparameters, rather than whatever the trial keeps."""

    def __init__(self, thing: Any, address: Address, context: Context, call: int) -> None:
        self.thing = thing
        self.address = address
        self.context = context
        self.call = call
        """Counts the calls of `track`. A restore has only the parts of the calls so far."""
        self.note_built()

    @property
    def label(self) -> str:
        return label_of(self.address)

    def note_built(self) -> None:
        """Remembers whatever a save must compare with."""

    def check(self) -> None:
        """Raises TypeError if it could not be restored. All parts of the call are known by now."""

    def children(self) -> Iterable[tuple[Any, Any]]:
        """What it holds, each with the key that leads there."""
        return ()

    def save(self) -> Saved:
        raise NotImplementedError

    def load(self, state: Any, notes: Any) -> Any:
        """Gives the object, or one to take its place if the state does not fit into it."""
        raise NotImplementedError

    def settings(self) -> Any:
        """The dicts, lists and tuples in which it may keep hyperparameters."""
        return None

    def adopt(self, settings: Any) -> None:
        """Takes back what `settings` gave, with some values changed."""


def items_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """A key that would be another object in another process is replaced by its position."""
    if isinstance(value, Mapping):
        for position, (key, item) in enumerate(value.items()):
            yield (key if type(key) in SCALARS else (position,)), item
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)


class Container(Part):
    is_data = True

    @staticmethod
    def matches(thing: Any) -> bool:
        return isinstance(thing, dict | list | set | deque)

    def children(self) -> Iterable[tuple[Any, Any]]:
        return items_of(self.thing)

    def save(self) -> Saved:
        return Saved(copy.copy(self.thing))

    def load(self, state: Any, notes: Any) -> Any:
        self.thing.clear()
        if isinstance(self.thing, dict | set):
            self.thing.update(state)
        else:
            self.thing.extend(state)
        return self.thing

    def settings(self) -> Any:
        return copy.copy(self.thing)

    def adopt(self, settings: Any) -> None:
        self.load(settings, None)


class Stateful(Part):
    """Has `state_dict` and `load_state_dict`."""

    is_sealed = True
    holds_settings = True

    @staticmethod
    def matches(thing: Any) -> bool:
        # A dict that shows its items as attributes may raise anything for a missing one.
        owner = type(thing) if isinstance(thing, dict) else thing
        methods = (getattr(owner, name, None) for name in ("state_dict", "load_state_dict"))
        return not isinstance(thing, type | types.ModuleType) and all(map(callable, methods))

    def children(self) -> Iterable[tuple[Any, Any]]:
        return [*self._inner_schedulers().items(), *items_of(self.settings())]

    def save(self) -> Saved:
        state = self.thing.state_dict()
        inner = [each for each in self._inner_schedulers().values() if self.context.part_of(each)]
        return Saved(copy.copy(state) if state is self.thing else state, inner)

    def load(self, state: Any, notes: Any) -> Any:
        self.thing.load_state_dict(state)
        return self.thing

    def settings(self) -> Any:
        # Some have no state to give until they have been used. If that lasts, the save says so.
        with contextlib.suppress(Exception):
            return self.thing.state_dict()

    def adopt(self, settings: Any) -> None:
        self.thing.load_state_dict(copy.copy(settings))

    def _inner_schedulers(self) -> dict[str, Any]:
        """Some wrappers leave theirs out of their state dict, as timm's plateau scheduler does."""
        attributes = getattr(self.thing, "__dict__", {})
        return {name: value for name, value in attributes.items() if is_scheduler(value)}


class Instance(Part):
    """An object whose state pickle would set on an empty one, such as a dataclass."""

    is_data = True

    @staticmethod
    def matches(thing: Any) -> bool:
        if isinstance(thing, type | types.ModuleType | types.FunctionType):
            return False
        try:
            make, arguments, state, *items = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:  # It cannot be pickled as a whole, but its attributes may be.
            return False
        is_empty = make is vars(copyreg)["__newobj__"] and len(arguments) == 1
        has_state = state is not None or hasattr(thing, "__dict__")
        return isinstance(thing, types.SimpleNamespace) or (
            is_empty and has_state and not any(items)
        )

    def note_built(self) -> None:
        self.is_sealed = hasattr(type(self.thing), "__setstate__")

    def children(self) -> Iterable[tuple[Any, Any]]:
        return items_of(self.settings())

    def save(self) -> Saved:
        return Saved(copy.copy(self.thing))

    def load(self, state: Any, notes: Any) -> Any:
        self.adopt(self._state_of(state))
        return self.thing

    def settings(self) -> Any:
        return self._state_of(self.thing)

    def adopt(self, settings: Any) -> None:
        if self.is_sealed:
            self.thing.__setstate__(settings)
            return
        for name in self.settings().keys() - settings.keys():
            object.__delattr__(self.thing, name)
        for name, value in settings.items():
            if name in getattr(self.thing, "__dict__", ()):
                vars(self.thing)[name] = value
            else:
                object.__setattr__(self.thing, name, value)

    def _state_of(self, instance: Any) -> Any:
        state = instance.__reduce_ex__(pickle.DEFAULT_PROTOCOL)[2]
        if self.is_sealed:
            return state
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        return {**(attributes or {}), **(slots or {})}


class Tensor(Part):
    is_data = True

    @staticmethod
    def matches(thing: Any) -> bool:
        if is_dtensor(thing):
            return bool(thing.is_leaf)
        is_parameter = is_instance(thing, "torch.nn", "Parameter")
        if is_instance(thing, "torch.nn", "UninitializedParameter"):
            return True
        if not is_dense_tensor(thing.data if is_parameter else thing):
            return False
        return bool(thing.is_leaf and not thing.is_inference())

    def note_built(self) -> None:
        self._layout = layout_of(self.thing)

    def save(self) -> Saved:
        state = self.thing.detach().requires_grad_(self.thing.requires_grad)
        if is_dtensor(state):
            return Saved(state, False, [state])
        return Saved(state, layout_of(self.thing) != self._layout, [state])

    def load(self, state: StoredTensor, notes: bool) -> Any:
        tensor = self.thing
        if self._layout is None:
            tensor.materialize(state.shape)
        if notes or 0 in tensor.stride():  # Elements that share memory cannot be written.
            tensor.data = state.placed()
        elif tensor.shape != state.shape and not tensor.requires_grad:
            return state.placed()
        else:
            state.copy_to(tensor)
        return tensor if is_dtensor(tensor) else tensor.requires_grad_(state.requires_grad)

    def settings(self) -> Any:
        is_weight = self.thing.requires_grad or is_instance(self.thing, "torch.nn", "Parameter")
        return None if is_weight else self.thing


def layout_of(tensor: Any) -> tuple[Any, ...] | None:
    """None if a lazy module has not made it yet."""
    if is_instance(tensor, "torch.nn.parameter", "UninitializedTensorMixin"):
        return None
    stride = None if tensor.is_sparse or tensor.is_sparse_csr else tensor.stride()
    return tensor.shape, tensor.dtype, tensor.device, stride


class Array(Part):
    is_data = True

    @staticmethod
    def matches(thing: Any) -> bool:
        return is_instance(thing, "numpy", "ndarray") and bool(thing.flags.writeable)

    def save(self) -> Saved:
        return Saved(self.thing.view())

    def load(self, state: Any, notes: Any) -> Any:
        if (state.shape, state.dtype) != (self.thing.shape, self.thing.dtype):
            return state
        self.thing[...] = state
        return self.thing


class Generator(Part):
    """A random generator of Python, NumPy or PyTorch."""

    is_data = True

    @staticmethod
    def matches(thing: Any) -> bool:
        return (
            isinstance(thing, random.Random)
            or is_instance(thing, "numpy.random", "Generator", "RandomState")
            or is_instance(thing, "torch", "Generator")
        )

    def save(self) -> Saved:
        return Saved(copy.deepcopy(self.thing))

    def load(self, state: Any, notes: Any) -> Any:
        if isinstance(self.thing, random.Random):
            self.thing.setstate(state.getstate())
        elif hasattr(self.thing, "bit_generator"):
            self.thing.bit_generator.state = state.bit_generator.state
        else:
            self.thing.set_state(state.get_state())
        return self.thing


class Fixture(Part):
    """Is in a state dict and is no state, such as a function. It stays as the set-up built it."""

    @staticmethod
    def matches(thing: Any) -> bool:
        return isinstance(thing, types.FunctionType | types.MethodType | functools.partial)

    def save(self) -> Saved:
        return Saved(None)

    def load(self, state: Any, notes: Any) -> Any:
        return self.thing


def can_be_pickled(thing: Any) -> bool:
    class Nowhere:
        def write(self, _: bytes) -> None: ...

    try:
        Pickler(Nowhere()).dump(thing)
    except Exception:
        return False
    return True
