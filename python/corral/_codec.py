"""State as checkpoint entries: NAME.safetensors has its tensors, and NAME.pickle the rest."""

import io
import json
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._pickling import Pickler

Fill = Callable[[memoryview], None]

_DTYPES = {
    "torch.float64": "F64",
    "torch.float32": "F32",
    "torch.float16": "F16",
    "torch.bfloat16": "BF16",
    "torch.int64": "I64",
    "torch.int32": "I32",
    "torch.int16": "I16",
    "torch.int8": "I8",
    "torch.uint8": "U8",
    "torch.bool": "BOOL",
}
_DTYPE_NAMES = {code: name.removeprefix("torch.") for name, code in _DTYPES.items()}


class _Splitter(Pickler):
    """Leaves the tensors out, and gathers them: by their keys if the state is a flat dict."""

    def __init__(self, stream: io.BytesIO, state: Any) -> None:
        super().__init__(stream)
        self.tensors: dict[str, Any] = {}
        self._keys: dict[int, list[str]] = {}
        for key, value in state.items() if isinstance(state, Mapping) else ():
            self._keys.setdefault(id(value), []).append(str(key))

    def persistent_id(self, value: Any) -> tuple[str, bool] | None:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor:
            return None
        if value.layout != torch.strided or str(value.dtype) not in _DTYPES:
            return None
        keys = self._keys.setdefault(id(value), [f"#{len(self.tensors)}"])
        self.tensors.update(dict.fromkeys(keys, value))
        return keys[0], value.is_cuda


def _tensor_at(data: memoryview, start: int, entry: Mapping[str, Any]) -> Any:
    import torch

    dtype = getattr(torch, _DTYPE_NAMES[entry["dtype"]])
    first, last = entry["data_offsets"]
    if first == last:
        return torch.empty(entry["shape"], dtype=dtype, device="cpu")
    return torch.frombuffer(data[start + first : start + last], dtype=dtype).view(entry["shape"])


def _safetensors(tensors: Mapping[str, Any]) -> tuple[int, Fill]:
    entries: dict[str, Any] = {}
    end = 0
    # The format allows no padding, so the widest come first to keep all aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.numel() * tensor.element_size()
        dtype = _DTYPES[str(tensor.dtype)]
        entries[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    header = len(header).to_bytes(8, "little") + header

    def fill(data: memoryview) -> None:
        data[: len(header)] = header
        for name, entry in entries.items():
            _tensor_at(data, len(header), entry).copy_(tensors[name].detach())

    return len(header) + end, fill


def encode(name: str, state: Any) -> Iterator[tuple[str, int, Fill]]:
    """Each entry's path and size, and what writes it. Tensors are copied only then, and once."""
    stream = io.BytesIO()
    splitter = _Splitter(stream, state)
    splitter.dump(state)
    rest = stream.getvalue()

    def fill(data: memoryview) -> None:
        data[:] = rest

    yield f"{name}.pickle", len(rest), fill
    if splitter.tensors:
        yield f"{name}.safetensors", *_safetensors(splitter.tensors)


def decode(name: str, read: Callable[[str], memoryview], gpu: str = "cpu") -> Any:
    """Tensors that were on a GPU are put on `gpu`."""
    entries: dict[str, Any] = {}
    data, start = memoryview(b""), 0

    class Joiner(pickle.Unpickler):
        def persistent_load(self, pid: tuple[str, bool]) -> Any:
            nonlocal data, start
            if not entries:
                data = read(f"{name}.safetensors")
                start = 8 + int.from_bytes(data[:8], "little")
                entries.update(json.loads(bytes(data[8:start])))
            key, was_on_gpu = pid
            return _tensor_at(data, start, entries[key]).to(gpu if was_on_gpu else "cpu", copy=True)

    return Joiner(io.BytesIO(read(f"{name}.pickle"))).load()
