"""Makes a forked rank behave as if it had imported the user's module itself.

If the import did something that cannot be shared by forking, that is reported as a hazard.
"""

import contextlib
import gc
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from ._files import OpenFile, open_files
from ._generators import UnseededGenerators
from ._loading import is_library_file
from ._patching import replaced

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}


class SharedImport:
    """The state that the launcher's import has left, which all ranks of all trials inherit."""

    def __init__(self) -> None:
        self._objects: list[Any] = []
        self.files: list[OpenFile] = []
        self._generators = UnseededGenerators()

    @contextlib.contextmanager
    def watching(self, on_hazard: Callable[[str], NoReturn]) -> Iterator[None]:
        """Watches an import made in this scope.

        `on_hazard` is called with a description if the import did something that a fork would
        spoil.
        """
        gc.freeze()  # The collector then lists only what the import makes.
        before = {file.identity for file in open_files()}
        with self._generators.watching(), _rank_variables_guarded(on_hazard):
            yield
        gc.collect()  # A file that the import has dropped is closed by now.
        self._objects = gc.get_objects()
        self.files = [
            file
            for file in open_files()
            if file.identity not in before and not stat.S_ISCHR(file.status.st_mode)
        ]
        hazards = [
            *self._remove_temporaries(),
            *map(_hazard_of, self.files),
            self._generators.find_among(self._objects),
            _lock_among(self._objects),
        ]
        if hazard := next(filter(None, hazards), ""):
            on_hazard(hazard)

    def take_objects(self) -> list[Any]:
        """Returns the objects that the import made, and drops them so they can be finalised."""
        objects, self._objects = self._objects, []
        return objects

    def make_own(self) -> None:
        """Gives this process its own file offsets and seeds. Call it once in each forked rank."""
        for file in self.files:
            file.reopen()
        self._generators.reseed()

    def _remove_temporaries(self) -> Iterator[str]:
        """Removes the import's temporary files and folders, and yields a hazard for each.

        Ranks cannot share them, since the first rank to end would remove them for all.
        """
        for each in self._objects:
            if type(each) is tempfile.TemporaryDirectory and Path(each.name).is_dir():
                each.cleanup()
                yield "made a temporary directory"
            elif type(each) is tempfile._TemporaryFileWrapper and not each.closed:
                each.close()
                yield "made a temporary file"


def _hazard_of(file: OpenFile) -> str:
    """Why ranks cannot inherit this file, or "" if it is on disk and only read or appended to."""
    if not file.is_on_disk:
        return f"left {file.name} open"
    if file.is_writable and not file.flags & os.O_APPEND:
        return f"opened {file.name} for writing"
    return ""


def _lock_among(objects: list[Any]) -> str:
    """A hazard if the import made a lock: a rank killed while holding it would block all others."""
    locks = sys.modules.get("multiprocessing.synchronize")
    if locks and any(issubclass(kind, locks.SemLock) for kind in set(map(type, objects))):
        return "made a multiprocessing lock"
    return ""


def _rank_variables_guarded(
    on_hazard: Callable[[str], NoReturn],
) -> contextlib.AbstractContextManager[None]:
    """Calls `on_hazard` when the user's code reads a variable that differs between ranks.

    Libraries look for these variables in passing while they are imported, which does not count.
    """
    look_up = type(os.environ).__getitem__
    wrappers = os.getenv.__code__, Mapping.get.__code__, Mapping.__contains__.__code__

    def guarded(environment: Any, name: str) -> Any:
        if name in _RANK_VARIABLES:
            frame = inspect.currentframe()
            while frame and (frame.f_code is guarded.__code__ or frame.f_code in wrappers):
                frame = frame.f_back
            if frame and not is_library_file(frame.f_code.co_filename):
                on_hazard(f"read {name}")
        return look_up(environment, name)

    return replaced(type(os.environ), "__getitem__", guarded)
