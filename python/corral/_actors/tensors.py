"""Sends PyTorch's tensors as raw storages, which the receiver maps."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import torch

AddBuffer = Callable[[Any], int]
"""Sends bytes beside the pickle, and returns the number by which the receiver finds them."""

_MOST_SPARE_BYTES = 4096


class TensorReducer:
    """The reductions for one pickle. Tensors that share a storage still do on arrival."""

    def __init__(self, add_buffer: AddBuffer, load_buffer: Callable[[int], memoryview]) -> None:
        self._add_buffer = add_buffer
        self._load_buffer = load_buffer
        self._storages: dict[int, tuple[Any, _Storage]] = {}

    def reduce(self, value: Any) -> Any:
        if type(value) is torch.Tensor and _is_small_part_of_its_storage(value):
            return value.detach().clone().requires_grad_(value.requires_grad).__reduce_ex__(5)
        if isinstance(value, torch.storage.TypedStorage):
            return _typed, (self._sent(value._untyped_storage), value.dtype)
        if isinstance(value, torch.UntypedStorage):
            return _same, (self._sent(value),)
        return NotImplemented

    def _sent(self, storage: Any) -> "_Storage":
        if storage._cdata not in self._storages:
            on_host = storage.cpu()
            view = (ctypes.c_char * on_host.nbytes()).from_address(on_host.data_ptr())
            view.owner = on_host
            sent = _Storage(self._load_buffer, self._add_buffer(view), storage.is_cuda)
            self._storages[storage._cdata] = storage, sent
        return self._storages[storage._cdata][1]


class _Storage:
    """Unpickles as an untyped storage."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._arguments


def _is_small_part_of_its_storage(tensor: Any) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or vars(tensor):
        return False
    return bool(tensor.untyped_storage().nbytes() > 2 * tensor.nbytes + _MOST_SPARE_BYTES)


def _received(load_buffer: Callable[[int], memoryview], number: int, was_on_a_gpu: bool) -> Any:
    """A process that corral has given no GPU, as a driver, gets CUDA tensors on the CPU."""
    buffer = load_buffer(number)
    flat = torch.frombuffer(buffer, dtype=torch.uint8) if buffer else torch.empty(0)
    return flat.to(
        os.environ.get("CORRAL_DEVICE", "cpu") if was_on_a_gpu else "cpu"
    ).untyped_storage()


def _typed(storage: Any, dtype: Any) -> Any:
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _same(storage: Any) -> Any:
    return storage
