"""Carries a trainable from the script or notebook that calls corral.run() to its ranks.

The script is not run again: it may have no file or no `__main__` guard, and may have changed by
the time that its study is resumed. What it defines travels by value, into a new `__main__`.

A file holds two pickles. The first describes the script, and the second has the trainable with the
definitions that it uses. In the files of early studies they are `sys.path` and the bare trainable.
"""

import contextlib
import io
import linecache
import multiprocessing.spawn
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

from ._pickling import Call, Pickler

_SPARE_LIMIT_BYTES = 1 << 20
_DRAWN_ENTROPY_BITS = 96


def dump(trainable: Callable[..., Any], stream: IO[bytes]) -> None:
    main = sys.modules["__main__"]
    sources: dict[str, list[str]] = {}
    body = io.BytesIO()
    pickler = _ScriptPickler(body, sources)
    pickler.dump((trainable, pickler.used))  # Pickling the trainable fills `used`.
    if pickler.has_unseeded_generator:
        warnings.warn(
            "the trainable uses a NumPy generator that seems to have no seed, and every rank gets "
            "a copy that draws the same numbers; make it inside the trainable",
            stacklevel=1,
        )

    # Spares are the script's other definitions. A trial may still need one, such as the class of a
    # model that it loads from a file.
    spares = {}
    for name in pickler.definitions.values():
        if name not in pickler.used:
            with contextlib.suppress(Exception), _SmallFile() as spare:
                _SparePickler(spare, sources).dump(vars(main)[name])
                spares[name] = spare.getvalue()

    script = {
        "path": [str(Path(entry).absolute()) for entry in sys.path],
        "argv": list(sys.argv),
        "attributes": {
            key: vars(main)[key] for key in ("__file__", "__package__") & vars(main).keys()
        },
        "sources": sources,
        "spares": spares,
    }
    pickle.dump(script, stream)
    stream.write(body.getbuffer())


def load(file: Path) -> Any:
    """Returns the trainable, and makes `__main__` and `sys.argv` those of its script."""
    with file.open("rb") as stream:
        script = pickle.load(stream)
        path = script if isinstance(script, list) else script["path"]
        sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path)]
        if isinstance(script, list):
            return pickle.load(stream)
        sys.argv = script["argv"]
        for name, lines in script["sources"].items():
            # An entry with no modification time is never checked against a file.
            linecache.cache[name] = sum(map(len, lines)), None, lines, name
        _replace_main(script["attributes"], script["spares"])
        _load_in_spawned_children(file.absolute())
        trainable, used = pickle.load(stream)
    main_globals().update(used)
    return trainable


def main_globals() -> dict[str, Any]:
    """The globals of `__main__`. Stored studies refer to this function by name."""
    return vars(sys.modules["__main__"])


def reopened(name: str, mode: str, offset: int | None, options: dict[str, Any]) -> IO[Any]:
    """Opens a file that the script had open. Stored studies refer to this function by name."""
    file = Path(name).open(mode, **options)  # noqa: SIM115
    if offset is not None:
        file.seek(offset)
    return file


class _ScriptPickler(Pickler):
    def __init__(self, stream: IO[bytes], sources: dict[str, list[str]]) -> None:
        super().__init__(stream)
        self.definitions = {
            id(value): name
            for name, value in main_globals().items()
            if issubclass(type(value), type | FunctionType)
            and (value.__module__, value.__qualname__) == ("__main__", name)
        }
        self.used: dict[str, Any] = {}
        self.has_unseeded_generator = False
        self._sources = sources
        # cloudpickle would give the script's functions a dict of globals that is no module's.
        self.globals_ref[id(main_globals())] = Call(main_globals)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self.definitions:
            self.used[self.definitions[id(value)]] = value
        elif kind is CodeType:
            if lines := linecache.getlines(value.co_filename):
                self._sources[value.co_filename] = lines
        elif kind in (io.BufferedReader, io.BufferedWriter, io.FileIO, io.TextIOWrapper):
            if reduction := _reopening(value):
                return reduction
        elif kind is getattr(sys.modules.get("numpy.random"), "SeedSequence", None):
            is_long = isinstance(value.entropy, int) and value.entropy >> _DRAWN_ENTROPY_BITS
            self.has_unseeded_generator |= bool(is_long)
        return super().reducer_override(value)


class _SparePickler(_ScriptPickler):
    """Gives up on a definition that would bring the script's data along."""

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "nbytes") and value.nbytes > _SPARE_LIMIT_BYTES:
            raise OverflowError
        return super().reducer_override(value)


class _SmallFile(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > _SPARE_LIMIT_BYTES:
            raise OverflowError
        return super().write(data)


def _reopening(file: Any) -> tuple[Any, ...] | None:
    """A pickle reduction that reopens a file that is appended to, or read as bytes.

    Returns None for other files. cloudpickle copies the contents of one that is read as text.
    """
    name, mode = getattr(file, "name", None), getattr(file, "mode", "")
    if not isinstance(name, str) or file.closed or not Path(name).is_file():
        return None
    name = os.fspath(Path(name).absolute())
    if mode in ("a", "at"):
        options = {"encoding": file.encoding, "buffering": 1 if file.line_buffering else -1}
        return reopened, (name, mode, None, options)
    if mode in ("rb", "ab"):
        options = {"buffering": 0 if type(file) is io.FileIO else -1}
        return reopened, (name, mode, file.tell() if mode == "rb" else None, options)
    return None


def _replace_main(attributes: dict[str, Any], spares: dict[str, bytes]) -> None:
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")

    def load_spare(name: str) -> Any:
        if name not in spares:
            raise AttributeError(
                f"module '__main__' has no attribute '{name}'; "
                "refer to it in the trainable, so that it is sent to the ranks"
            )
        current = dict(vars(main))
        vars(main)[name] = pickle.loads(spares[name])
        vars(main).update(current)  # Loading the spare has overwritten globals with copies.
        return vars(main)[name]

    vars(main).update(attributes, __getattr__=load_spare)


def _load_in_spawned_children(file: Path) -> None:
    """Makes spawned children load `file`, since multiprocessing would run the script again."""
    describe = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = describe(name)
        data.pop("init_main_from_path", None)
        return data | {"corral_script": Call(_load_in_child, file)}

    multiprocessing.spawn.get_preparation_data = get_preparation_data


def _load_in_child(file: Path) -> None:
    load(file)
