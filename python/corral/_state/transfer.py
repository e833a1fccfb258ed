"""How tensors get from a GPU into a checkpoint's memory, and back."""

import ctypes
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

_HALF_BYTES = 8 << 20


@dataclass
class _Half:
    pinned: Any = None
    used_bytes: int = 0
    downloads: list[tuple[Any, Any]] = field(default_factory=list)
    done: Any = None


class Staging:
    """Moves bytes between one GPU and ordinary host memory, on the current stream.

    A copy to or from such memory blocks, once for each tensor. So these go through two pinned
    buffers: the GPU works on one while the host works on the other.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        self._halves = [_Half(), _Half()]

    def download(self, source: Any, target: Any) -> None:
        """`target` is contiguous and of the same type. It is whole only after `finish`."""
        source, target = _bytes_of(source.resolve_conj().resolve_neg()), _bytes_of(target)
        while len(source):
            staged = self._take(len(source))
            staged.copy_(source[: len(staged)], non_blocking=True)
            self._halves[0].downloads.append((target, staged))
            source, target = source[len(staged) :], target[len(staged) :]

    def finish(self) -> None:
        self._turn()
        self._turn()

    def upload(self, source: Any, target: Any) -> None:
        """`target` is contiguous and of the same type. Work that is issued later sees it."""
        source, target = _bytes_of(source), _bytes_of(target)
        while len(source):
            staged = self._take(len(source))
            _move(staged, source, len(staged))
            target[: len(staged)].copy_(staged, non_blocking=True)
            source, target = source[len(staged) :], target[len(staged) :]

    def _take(self, wanted_bytes: int) -> Any:
        if self._halves[0].used_bytes == _HALF_BYTES:
            self._turn()
        half = self._halves[0]
        if half.pinned is None:
            half.pinned = torch.empty(_HALF_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
        first, half.used_bytes = half.used_bytes, min(half.used_bytes + wanted_bytes, _HALF_BYTES)
        return half.pinned[first : half.used_bytes]

    def _turn(self) -> None:
        """Leaves one half to the GPU, and empties the other."""
        if self._halves[0].used_bytes:
            self._halves[0].done = torch.cuda.current_stream(self._device).record_event()
        self._halves.reverse()
        half = self._halves[0]
        if half.used_bytes:
            half.done.synchronize()
        for target, staged in half.downloads:
            _move(target, staged, len(staged))
        half.used_bytes, half.downloads = 0, []


def _bytes_of(tensor: Any) -> Any:
    if tensor.numel() == 0:
        return ()
    return tensor.detach().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)


def _move(target: Any, source: Any, size_bytes: int) -> None:
    """Unlike `copy_`, this starts no pool of threads. It releases the GIL too."""
    ctypes.memmove(target.data_ptr(), source.data_ptr(), size_bytes)


class Restorer:
    """Fills tensors from a checkpoint that is being restored.

    With `is_replicated`, only rank 0 reads what goes to a GPU, and sends it to the others. All
    ranks must then make the same calls.
    """

    def __init__(self, is_replicated: bool) -> None:
        self._is_replicated = is_replicated
        self._stagings: dict[Any, Staging] = {}

    def fill(self, target: Any, saved: Any) -> None:
        """As `target.copy_(saved)`, for a tensor on a GPU and one on the host of the same shape."""
        target = target.detach()
        is_direct = target.is_contiguous() and target.dtype == saved.dtype and not target.is_conj()
        values = target if is_direct else target.new_empty(saved.shape, dtype=saved.dtype)
        if not self._is_replicated or dist.get_rank() == 0:
            self._stagings.setdefault(target.device, Staging(target.device)).upload(saved, values)
        if self._is_replicated and values.numel():
            dist.broadcast(_bytes_of(values), 0)
        if not is_direct:
            target.copy_(values)
