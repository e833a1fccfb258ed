"""Writes and reads the safetensors format in a checkpoint's own memory, with no copy between."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Fill = Callable[[memoryview], None]

_CODES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint64": "U64",
    "uint32": "U32",
    "uint16": "U16",
    "uint8": "U8",
    "bool": "BOOL",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_WIDEST_BYTES = 16


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_storage_only(tensor: Any) -> bool:
    """Whether PyTorch may be unable to copy its dtype, as with uint4."""
    return dtype_of(tensor) not in _CODES and not tensor.dtype.is_complex


def copy_values(target: Any, source: Any) -> None:
    """As `target.copy_(source)`, for any dtype."""
    import torch

    target, source = target.detach(), source.detach()
    if target.dtype == source.dtype and is_storage_only(source):
        bits = getattr(torch, f"int{8 * source.element_size()}")
        target, source = target.view(bits), source.view(bits)
    target.copy_(source)


def write(tensors: Mapping[str, Any]) -> tuple[int, Fill]:
    """The file's size, and what fills it. A dtype that the format lacks is listed as bytes."""
    entries: dict[str, Any] = {}
    end = 0
    # The format allows no padding, so the widest come first to keep all aligned.
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.numel() * tensor.element_size()
        code = _CODES.get(dtype_of(tensor))
        shape = list(tensor.shape) if code else [end - start]
        entries[key] = {"dtype": code or "U8", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % _WIDEST_BYTES)
    header = len(header).to_bytes(8, "little") + header

    def fill(data: memoryview) -> None:
        data[: len(header)] = header
        file = File(data)
        for key, tensor in tensors.items():
            copy_values(file.view(key, dtype_of(tensor), tensor.shape), tensor)

    return len(header) + end, fill


class File:
    def __init__(self, data: memoryview) -> None:
        start = 8 + int.from_bytes(data[:8], "little")
        self._entries = json.loads(bytes(data[8:start]))
        self._data = data[start:]

    def view(self, key: str, dtype: str | None = None, shape: Sequence[int] | None = None) -> Any:
        """A tensor in the file's own memory. `dtype` and `shape` override those that it lists."""
        import torch

        entry = self._entries[key]
        element = getattr(torch, dtype or _DTYPES[entry["dtype"]])
        shape = entry["shape"] if shape is None else shape
        first, last = entry["data_offsets"]
        if first == last:
            return torch.empty(shape, dtype=element, device="cpu")
        return torch.frombuffer(self._data[first:last], dtype=element).view(shape)
