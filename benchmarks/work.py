"""The sizes of the work that every system is given, and what they need to measure it."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from notes import Samples

FASHION = Path(os.environ.get("CORRAL_FASHION_DATA", "/usr/share/datasets/fashion-mnist"))
OBJECT_BYTES = 100_000_000
STATE_MEGABYTES = 90
REPORTERS = 8
MLP_STEPS = 50
LOADER_BATCH = 128
LOADER_SAMPLES = 60_000 // LOADER_BATCH * LOADER_BATCH

# Without these, glibc returns each gradient's pages to the kernel and faults them in again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def timed(
    work: Callable[[], object], items: int = 1, samples: int = 9, warm_ups: int = 2
) -> Samples:
    times = []
    for _ in range(warm_ups + samples):
        began = time.monotonic()
        work()
        times.append((time.monotonic() - began) / items)
    return times[warm_ups:]


def memory_of(process: int) -> float:
    """The proportional set size of a process and its descendants, in bytes."""
    total = 0.0
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
        total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{process}\n" in status.read_text():
                total += memory_of(int(status.parent.name))
    return total
