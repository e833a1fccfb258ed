"""Brings what actors print to the driver's sys.stdout and sys.stderr, marked with the actor.

Each worker sends the driver two pipes, and makes them its descriptors 1 and 2. So the output of C
libraries and child processes arrives too, and so do the last words of a worker that is killed.
"""

import contextlib
import os
import selectors
import socket
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

_LONGEST_LINE = 1 << 16
_LONGEST_LABEL = 1024


def send_output_to(address: str, label: str) -> None:
    pipes = os.pipe(), os.pipe()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(address)
        mark = f"({label} pid={os.getpid()}) ".encode()[-_LONGEST_LABEL:]
        socket.send_fds(sender, [mark], [reading for reading, _ in pipes])
    for descriptor, (reading, writing) in enumerate(pipes, 1):
        os.dup2(writing, descriptor)
        os.close(reading)
        os.close(writing)


@dataclass
class _Pipe:
    mark: str
    stream: str
    unfinished: bytes = b""


class OutputRelay:
    """The driver's end: a thread that reads all those pipes."""

    def __init__(self, address: Path) -> None:
        self.address = os.fspath(address)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        address.unlink(missing_ok=True)
        self._socket.bind(self.address)
        self._wake = os.eventfd(0)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._selector.register(self._wake, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run, name="corral-output", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Passes on what has been written so far."""
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            if key.data is not None:
                self._end(key.fd, key.data)
        self._selector.close()
        self._socket.close()
        os.close(self._wake)
        Path(self.address).unlink(missing_ok=True)

    def _run(self) -> None:
        most_rounds_after_closing = 100  # A trial's helper may be writing still.
        while most_rounds_after_closing > 0:
            ready = [key for key, _ in self._selector.select()]
            if any(key.fd == self._wake for key in ready):
                most_rounds_after_closing -= 1 if len(ready) > 1 else most_rounds_after_closing
            for key in ready:
                if key.fileobj is self._socket:
                    self._accept()
                elif key.data is not None:
                    self._read(key.fd, key.data)

    def _accept(self) -> None:
        mark, descriptors, _, _ = socket.recv_fds(self._socket, _LONGEST_LABEL, 2)
        for descriptor, stream in zip(descriptors, ("stdout", "stderr"), strict=False):
            os.set_inheritable(descriptor, False)
            pipe = _Pipe(mark.decode(errors="replace"), stream)
            self._selector.register(descriptor, selectors.EVENT_READ, pipe)

    def _read(self, descriptor: int, pipe: _Pipe) -> None:
        if not (more := os.read(descriptor, _LONGEST_LINE)):
            self._end(descriptor, pipe)
            return
        *lines, pipe.unfinished = (pipe.unfinished + more).split(b"\n")
        # A progress bar redraws its line and never ends it, so only its latest state is kept.
        pipe.unfinished = pipe.unfinished[pipe.unfinished.rfind(b"\r", 0, -1) + 1 :]
        if len(pipe.unfinished) > _LONGEST_LINE:
            lines.append(pipe.unfinished)
            pipe.unfinished = b""
        _write(pipe, lines)

    def _end(self, descriptor: int, pipe: _Pipe) -> None:
        _write(pipe, [pipe.unfinished] if pipe.unfinished else [])
        self._selector.unregister(descriptor)
        os.close(descriptor)


def _write(pipe: _Pipe, lines: list[bytes]) -> None:
    text = "".join(f"{pipe.mark}{line.decode(errors='replace')}\n" for line in lines)
    # Workers would block on their pipes if a closed stream ended this thread.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        stream = getattr(sys, pipe.stream)
        stream.write(text)
        stream.flush()
