"""Writes and reads the safetensors format in a checkpoint's own memory, with no copy between."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Fill = Callable[[memoryview], None]
Upload = Callable[[Any, Any], None]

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


def _copyable(tensor: Any) -> Any:
    """The tensor without its graph, and as integers if PyTorch could not copy it otherwise."""
    import torch

    bits = getattr(torch, f"int{8 * tensor.element_size()}") if is_storage_only(tensor) else None
    return tensor.detach() if bits is None else tensor.detach().view(bits)


def copy_values(target: Any, source: Any, upload: Upload | None = None) -> None:
    """As `target.copy_(source)`, for any dtype. `upload` does it if that is from host to GPU."""
    if target.dtype == source.dtype:
        target, source = _copyable(target), _copyable(source)
    if upload is not None and target.is_cuda and source.is_cpu:
        upload(target, source)
    else:
        target.detach().copy_(source.detach())


class Writer:
    """The file for some tensors. A dtype that the format lacks is listed as bytes."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = {key: _copyable(tensor) for key, tensor in tensors.items()}
        self._snapshot_on: Any = None
        entries: dict[str, Any] = {}
        end = 0
        # The format allows no padding, so the widest come first to keep all aligned.
        for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
            start, end = end, end + tensor.nbytes
            code = _CODES.get(dtype_of(tensor))
            shape = list(tensor.shape) if code else [end - start]
            entries[key] = {"dtype": code or "U8", "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(entries).encode()
        header += b" " * (-(8 + len(header)) % _WIDEST_BYTES)
        self._header = len(header).to_bytes(8, "little") + header
        self.size_bytes = len(self._header) + end
        self.gpu_bytes: int = sum(tensor.nbytes for tensor in tensors.values() if tensor.is_cuda)

    def can_snapshot(self) -> bool:
        """Whether all tensors that are on a GPU are on the current one."""
        import torch

        gpus = {tensor.device.index for tensor in self._tensors.values() if tensor.is_cuda}
        return not gpus or gpus == {torch.cuda.current_device()}

    def snapshot(self) -> None:
        """Replaces each tensor by a copy on its own device, so that another thread may `fill`.

        It waits for the copies, since other streams and processes may write the originals next.
        """
        import torch

        for key, tensor in self._tensors.items():
            self._tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
        if self.gpu_bytes:
            self._snapshot_on = torch.cuda.current_device()
            torch.cuda.current_stream().synchronize()

    def fill(self, data: memoryview) -> None:
        import torch

        from .transfer import Staging

        if self._snapshot_on is not None:  # This thread is the save's own.
            torch.cuda.set_device(self._snapshot_on)
            torch.cuda.set_stream(torch.cuda.Stream())
        data[: len(self._header)] = self._header
        file = File(data)
        stagings: dict[Any, Staging] = {}
        tensors, self._tensors = self._tensors, {}
        for key, tensor in tensors.items():
            target = file.view(key, dtype_of(tensor), tensor.shape)
            if tensor.is_cuda:
                stagings.setdefault(tensor.device, Staging(tensor.device)).download(tensor, target)
            else:
                target.copy_(tensor)
        for staging in stagings.values():
            staging.finish()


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
