"""Ends a rank as Python ends a script."""

import atexit
import gc
import io
import sys
import threading
from collections.abc import Iterable
from typing import Any

from ._files import buffered_writers, flush, open_files
from ._loading import is_library_file

_NOTE_AFTER_SECONDS = 3


class Shutdown:
    """A rank's shutdown. Make it in the launcher or a fresh rank, before the user's code runs."""

    def __init__(self) -> None:
        self._writers: list[Any] = []
        self._inherits_finalizer = False
        self._own_files: set[tuple[int, int]] = set()

    def inherit(self, objects: list[Any]) -> None:
        """Takes note of what the launcher's import made, which a rank's collector does not list."""
        self._writers = buffered_writers(objects)
        modules = (sys.modules.get(kind.__module__) for kind in _with_finalizer(objects))
        self._inherits_finalizer = any(
            not is_library_file(getattr(module, "__file__", None) or "") for module in modules
        )

    def begin_rank(self, users_descriptors: set[int]) -> None:
        """Records the open files, other than the user's, as corral's own."""
        self._own_files = {
            file.identity for file in open_files() if file.descriptor not in users_descriptors
        }

    def flush_files(self) -> None:
        """Flushes the user's buffered files, in case the rank is killed before it can shut down."""
        flush(self._writers + buffered_writers(gc.get_objects()))

    def run(self) -> bool:
        """Joins threads and calls exit handlers. Says whether to finalise the interpreter too.

        That last step destroys every object, which takes long once PyTorch is loaded. It is left
        out when it would neither close a file that is being written nor call a `__del__`.
        """
        gc.collect()
        _join_threads()
        atexit._run_exitfuncs()
        is_writing = any(
            file.is_on_disk
            and file.is_writable
            and file.descriptor > 2
            and file.identity not in self._own_files
            for file in open_files()
        )
        return is_writing or self._inherits_finalizer or bool(_with_finalizer(gc.get_objects()))


def _with_finalizer(objects: Iterable[Any]) -> list[type]:
    """The classes of those objects that have a `__del__`, other than files."""
    return [
        kind
        for kind in set(map(type, objects))
        if kind.__module__ != "builtins"
        and any("__del__" in vars(base) for base in kind.__mro__)
        and not issubclass(kind, io.IOBase)
    ]


def _join_threads() -> None:
    def awaited() -> list[str]:
        main = threading.main_thread()
        return [each.name for each in threading.enumerate() if not each.daemon and each is not main]

    def note() -> None:
        if names := awaited():
            print(f"corral: the rank waits for threads to end: {', '.join(names)}", file=sys.stderr)

    timer = threading.Timer(_NOTE_AFTER_SECONDS, note)
    timer.daemon = True
    if awaited():
        timer.start()
    vars(threading)["_shutdown"]()  # Python's own step, which also shuts executors down.
    timer.cancel()
