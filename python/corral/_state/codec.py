"""A value as checkpoint entries.

NAME.safetensors has its tensors, and NAME.pickle the rest, with a persistent id in each tensor's
place. Each rank's blocks of sharded tensors form a second value, ranks/N/NAME.shards.
"""

import io
import pickle
import sys
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from cloudpickle import cloudpickle

from .._pickling import Pickler
from . import safetensors, shards
from .libraries import is_dense_tensor, is_dtensor, is_instance, is_sharded_tensor
from .safetensors import Fill, Upload
from .shards import StoredTensor

Read = Callable[[str], memoryview]

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


class Entry(NamedTuple):
    path: str
    per_rank: bool
    size_bytes: int
    fill: Fill
    """Tensors are copied only when this is called, and once."""
    snapshot: Callable[[], None] | None = lambda: None
    """After this the trial may train on, while another thread calls `fill`."""
    gpu_bytes: int = 0


class Scattered(dict[Any, Any]):
    """A dict of which each rank has some items. It is read back whole, with StoredTensors."""


class Encoder(Pickler):
    """Encodes one value. If that has sharded tensors, every rank must encode it.

    `meshes` are the device meshes that a DTensor may lie on. The decoder is given its own, in the
    same order.
    """

    def __init__(self, name: str, per_rank: bool = False, meshes: Sequence[Any] = ()) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream)
        self._name = name
        self._per_rank = per_rank
        self._meshes = meshes
        self.unnamed_file = name
        """Where the tensors go that have been given no key."""
        self.defers_all = False

        # These go by id(), and hold the object so that its id is not used again.
        self._keys: dict[int, tuple[Any, list[str]]] = {}
        self._deferred: dict[int, Any] = {}
        self._ids: dict[int, tuple[Any, tuple[Any, ...]]] = {}

        self._keys_taken = {"__metadata__"}
        self._files: dict[str, dict[str, Any]] = {}
        self._shards: dict[str, Any] = {}
        self.originals: dict[str, Any] = {}
        """What each persistent id stands for, by its key."""

    def name_tensor(self, tensor: Any, key: str) -> None:
        """Gives it a key in NAME.safetensors, for readers of that file."""
        if key not in self._keys_taken and not key.startswith("#"):
            self._keys_taken.add(key)
            self._keys.setdefault(id(tensor), (tensor, []))[1].append(key)

    def defer(self, tensor: Any) -> None:
        """A restore gets it as a StoredTensor, since a second copy might not fit on the GPU."""
        self._deferred[id(tensor)] = tensor

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in SCALARS or type(value) is tuple:
            return None
        if id(value) not in self._ids:
            if is_dense_tensor(value):
                pid = self._tensor_id(value)
            elif is_sharded_tensor(value):
                pid = self._sharded_id(value)
            elif is_instance(value, "torch", "Generator"):
                state = bytes(value.get_state().tolist())
                pid = "generator", f"#{len(self._ids)}", str(value.device), state
            elif isinstance(value, Scattered):
                pid = "scattered", self._add_shards(dict(value)), None
            else:
                return None
            self._ids[id(value)] = value, pid
            self.originals[pid[1]] = value
        return self._ids[id(value)][1]

    def pickled(self) -> bytes:
        return self._stream.getvalue()

    def entries(self) -> Iterator[Entry]:
        """Call it after `dump`."""
        pickled = self.pickled()

        def fill(data: memoryview) -> None:
            data[:] = pickled

        yield Entry(f"{self._name}.pickle", self._per_rank, len(pickled), fill)
        for file, tensors in self._files.items():
            writer = safetensors.Writer(tensors)
            snapshot = writer.snapshot if writer.can_snapshot() else None
            path, size_bytes = f"{file}.safetensors", writer.size_bytes
            yield Entry(path, self._per_rank, size_bytes, writer.fill, snapshot, writer.gpu_bytes)
        if self._shards:
            own = Encoder(f"{self._name}.shards", per_rank=True)
            own.defers_all = True
            own.dump(self._shards)
            yield from own.entries()

    def _tensor_id(self, tensor: Any) -> tuple[Any, ...]:
        import torch

        _, keys = self._keys.get(id(tensor), (tensor, []))
        file = self._name if keys else self.unnamed_file
        keys = keys or [f"#{len(self._ids)}"]
        self._files.setdefault(file, {}).update(dict.fromkeys(keys, tensor))
        # A view with gaps or overlaps becomes dense, with its dimensions in the same order.
        stride = (
            None if tensor.is_contiguous() else torch.empty_like(tensor, device="meta").stride()
        )
        if stride is None and tensor.numel() and 1 in tensor.shape:
            stride = tensor.stride()  # Only that shows whether a 1x1 kernel is channels-last.
        return "tensor", keys[0], file.removeprefix(self._name), stride, *self._describe(tensor)

    def _sharded_id(self, tensor: Any) -> tuple[Any, ...]:
        ranks = shards.ranks_holding(tensor)
        is_read = self._per_rank or 0 in ranks  # A restore follows rank 0's pickle.
        key = self._add_shards(shards.shards_to_save(tensor) if is_read else [])
        layout = None
        if is_dtensor(tensor) and id(tensor) not in self._deferred:
            if tensor.device_mesh not in self._meshes:
                raise TypeError("a DTensor lies on a device mesh that no tracked model has")
            layout = self._meshes.index(tensor.device_mesh), tuple(tensor.placements)
        return "sharded", key, ranks, layout, *self._describe(tensor)

    def _add_shards(self, value: Any) -> str:
        key = f"#shards {len(self._shards)}"
        self._shards[key] = value
        return key

    def _describe(self, tensor: Any) -> tuple[Any, ...]:
        is_deferred = self.defers_all or id(tensor) in self._deferred
        shape, dtype = tuple(tensor.shape), safetensors.dtype_of(tensor)
        return shape, dtype, str(tensor.device), tensor.requires_grad, is_deferred


def encode(name: str, value: Any, per_rank: bool) -> Iterator[Entry]:
    encoder = Encoder(name, per_rank)
    encoder.dump(value)
    return encoder.entries()


class Decoder(pickle.Unpickler):
    """Decodes one value. By default every tensor comes back whole, and on the CPU.

    `read_ranks` gives a reader for each saved rank's own entries. `place` gives the device for what
    was on a GPU such as "cuda:1". With `meshes`, the value is for a running trial: sharded tensors
    are sharded again, and deferred ones stay StoredTensors. `upload` takes a tensor that is not
    sharded to its GPU.
    """

    def __init__(
        self,
        name: str,
        read: Read,
        read_ranks: Callable[[], Sequence[Read]] = list,
        place: Callable[[str], str] = lambda _: "cpu",
        meshes: Sequence[Any] | None = None,
        upload: Upload | None = None,
    ) -> None:
        super().__init__(io.BytesIO(read(f"{name}.pickle")))
        self._name = name
        self._read = read
        self._read_ranks = read_ranks
        self._place = place
        self._meshes = meshes
        self._upload = upload
        self.left_on_host: Container[str] = ()
        """For layout 1, which defers nothing: the keys of tensors that their owner copies in."""

        self._files: dict[str, safetensors.File] = {}
        self._ranks: Sequence[Read] = ()
        self._shards: dict[int, dict[str, Any]] = {}
        self._tensors: dict[str, Any] = {}
        self._known_classes = set(cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)

    def persistent_load(self, pid: tuple[Any, ...]) -> Any:
        if len(pid) == 2:
            return self._tensor_of_layout_1(*pid)
        kind, key, *details = pid
        if key not in self._tensors:
            load: dict[str, Callable[..., Any]] = {
                "tensor": self._tensor,
                "sharded": self._sharded,
                "scattered": self._scattered,
                "generator": self._generator,
            }
            self._tensors[key] = load[kind](key, *details)
        return self._tensors[key]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is cloudpickle._class_setstate:
            # For a class that travels by value. It would replace the methods of the one in use.
            return lambda cls, state: cls if cls in self._known_classes else found(cls, state)
        # PyTorch pickles devices, and tensors of other kinds, with the saving rank's ordinal.
        torch = sys.modules.get("torch")
        if torch is not None and found is torch.device:
            return lambda *parts: torch.device(self._device(str(torch.device(*parts))))
        if torch is not None and found is torch.storage._load_from_bytes:
            restore = torch.serialization.default_restore_location
            return lambda saved: torch.load(
                io.BytesIO(saved),
                lambda storage, device: restore(storage, self._device(device)),
                weights_only=False,
            )
        return found

    def _tensor(self, key: str, suffix: str, stride: Any, *description: Any) -> Any:
        shape, dtype, device, requires_grad, is_deferred = description
        view = self._file(suffix).view(key, dtype, shape)
        whole = shards.local_shards(view)
        stored = StoredTensor(
            shape, view.dtype, self._device(device), whole, stride, requires_grad, self._upload
        )
        return stored if is_deferred and self._meshes is not None else stored.placed()

    def _sharded(self, key: str, ranks: list[int], layout: Any, *description: Any) -> Any:
        import torch

        shape, dtype, device, requires_grad, is_deferred = description
        saved = [shard for rank in ranks for shard in self._shards_of(rank)[key]]
        views = [(offsets, block.on_host()) for offsets, block in saved]
        stored = StoredTensor(shape, getattr(torch, dtype), self._device(device), views)
        if self._meshes is None:
            return stored.placed()
        if is_deferred:
            return stored
        if layout is None:
            return stored.copy_to(shards.empty_sharded_tensor(shape, stored.dtype, stored.device))
        mesh, placements = self._meshes[layout[0]], layout[1]
        tensor = shards.empty_dtensor(shape, stored.dtype, stored.device, mesh, placements)
        return stored.copy_to(tensor).requires_grad_(requires_grad)

    def _scattered(self, key: str, _: None) -> dict[Any, Any]:
        ranks = range(len(self._readers()))
        items = {k: value for rank in ranks for k, value in self._shards_of(rank)[key].items()}
        return items if self._meshes is not None else dict(shards.placed(items))

    def _generator(self, _: str, saved: str, state: bytes) -> Any:
        import torch

        generator = torch.Generator(self._device(saved))
        if generator.device.type != torch.device(saved).type:  # A GPU's state does not fit a CPU's.
            return generator.manual_seed(zlib.crc32(state))
        return generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    def _tensor_of_layout_1(self, key: str, saved: str | bool) -> Any:
        if isinstance(saved, bool):  # It says only whether the tensor was on a GPU.
            saved = "cuda:0" if saved else "cpu"
        device = "cpu" if key in self.left_on_host else self._device(saved)
        return self._file("").view(key).to(device, copy=True)

    def _file(self, suffix: str) -> safetensors.File:
        if suffix not in self._files:
            self._files[suffix] = safetensors.File(self._read(f"{self._name}{suffix}.safetensors"))
        return self._files[suffix]

    def _readers(self) -> Sequence[Read]:
        self._ranks = self._ranks or self._read_ranks()  # The views last as long as these do.
        return self._ranks

    def _shards_of(self, rank: int) -> dict[str, Any]:
        if rank not in self._shards:
            name, read = f"{self._name}.shards", self._readers()[rank]
            self._shards[rank] = Decoder(name, read, place=self._place, meshes=()).load()
        return self._shards[rank]

    def _device(self, saved: str) -> str:
        return self._place(saved) if saved.startswith("cuda") else saved
