"""The files that this process has open."""

import contextlib
import fcntl
import io
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple


class OpenFile(NamedTuple):
    descriptor: int
    name: str
    flags: int
    status: os.stat_result

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def is_writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def is_on_disk(self) -> bool:
        """False for a pipe, a socket, a device, and a file that has no name."""
        mode = self.status.st_mode
        return (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and self.status.st_nlink > 0

    def reopen(self) -> None:
        """Gives the descriptor an offset of its own, where it shared one with other processes."""
        own = os.open(f"/proc/self/fd/{self.descriptor}", self.flags & ~os.O_NOFOLLOW)
        with contextlib.suppress(OSError):  # Some files have no offset.
            os.lseek(own, os.lseek(self.descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, self.descriptor, os.get_inheritable(self.descriptor))
        os.close(own)


def open_files() -> list[OpenFile]:
    found = []
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            descriptor = int(link.name)
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            found.append(OpenFile(descriptor, str(link.readlink()), flags, os.fstat(descriptor)))
    return found


def buffered_writers(objects: Iterable[Any]) -> list[Any]:
    kinds = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
    return [each for each in objects if issubclass(type(each), kinds)]


def flush(writers: Iterable[Any]) -> None:
    """Flushes the writers of regular files. Flushing a pipe or a socket could block for ever."""
    for writer in writers:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if stat.S_ISREG(os.fstat(writer.fileno()).st_mode):
                writer.flush()
