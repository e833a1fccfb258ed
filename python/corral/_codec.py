"""State as checkpoint entries: NAME.safetensors has its tensors, and NAME.pickle the rest."""

import io
import json
import pickle
import sys
from collections.abc import Callable, Container, Iterator, Mapping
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

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor:
            return None
        if value.layout != torch.strided or str(value.dtype) not in _DTYPES:
            return None
        keys = self._keys.setdefault(id(value), [f"#{len(self.tensors)}"])
        self.tensors.update(dict.fromkeys(keys, value))
        return keys[0], str(value.device)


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


def decode(
    name: str,
    read: Callable[[str], memoryview],
    place: Callable[[str], str] = lambda _: "cpu",
    left_on_host: Container[str] = (),
) -> Any:
    """`place` gives the device for what was on a GPU, such as "cuda:1".

    The tensors whose keys are `left_on_host` stay there, for an owner that copies them in.
    """
    entries: dict[str, Any] = {}
    data, start = memoryview(b""), 0

    def device_for(saved: str) -> str:
        return place(saved) if saved.startswith("cuda") else saved

    class Joiner(pickle.Unpickler):
        def persistent_load(self, pid: tuple[str, str | bool]) -> Any:
            nonlocal data, start
            if not entries:
                data = read(f"{name}.safetensors")
                start = 8 + int.from_bytes(data[:8], "little")
                entries.update(json.loads(bytes(data[8:start])))
            key, saved = pid
            if isinstance(saved, bool):  # The first checkpoints say only whether it was on a GPU.
                saved = "cuda:0" if saved else "cpu"
            device = "cpu" if key in left_on_host else device_for(saved)
            return _tensor_at(data, start, entries[key]).to(device, copy=True)

        def find_class(self, module: str, name: str) -> Any:
            """PyTorch pickles other tensors, and devices, with the saving rank's ordinal."""
            found = super().find_class(module, name)
            torch = sys.modules.get("torch")
            if torch is not None and found is torch.device:
                return lambda *parts: torch.device(device_for(str(torch.device(*parts))))
            if torch is not None and found is torch.storage._load_from_bytes:
                restore = torch.serialization.default_restore_location
                return lambda saved: torch.load(
                    io.BytesIO(saved),
                    lambda storage, device: restore(storage, device_for(device)),
                    weights_only=False,
                )
            return found

    return Joiner(io.BytesIO(read(f"{name}.pickle"))).load()
