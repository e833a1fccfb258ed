"""Tensors that are split among the ranks, and saved tensors that can be split in another way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .libraries import is_dtensor, is_sharded_tensor
from .safetensors import Upload, copy_values

Shard = tuple[tuple[int, ...], Any]
"""Where a block of a tensor begins in each dimension, and the block."""


def local_shards(tensor: Any) -> list[Shard]:
    """The blocks that this rank holds. An ordinary tensor is one block."""
    if not is_sharded_tensor(tensor):
        return [((0,) * tensor.dim(), tensor)]
    if not is_dtensor(tensor):
        return [(tuple(each.metadata.shard_offsets), each.tensor) for each in tensor.local_shards()]
    if tensor.device_mesh.get_coordinate() is None:
        return []
    (chunk,) = tensor.__create_chunk_list__()
    return [(tuple(chunk.offsets), tensor.detach().to_local())]


def shards_to_save(tensor: Any) -> list[Shard]:
    """Of the ranks that hold the same block, only the first saves it."""
    if is_dtensor(tensor):
        if any(placement.is_partial() for placement in tensor.placements):
            raise TypeError("a DTensor holds partial sums; redistribute() it first")
        place = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False)
        if any(placement.is_replicate() and index > 0 for placement, index in place):
            return []
    return [(offsets, block.detach()) for offsets, block in local_shards(tensor) if block.numel()]


def ranks_holding(tensor: Any) -> list[int]:
    if is_dtensor(tensor):
        return list(tensor.device_mesh.mesh.flatten().tolist())
    from torch.distributed import get_process_group_ranks

    return list(get_process_group_ranks(tensor._process_group))


def empty_dtensor(shape: Sequence[int], dtype: Any, device: str, mesh: Any, placements: Any) -> Any:
    from torch.distributed.tensor import empty

    # With offloading, the blocks are on the CPU although the mesh is one of GPUs.
    return empty(shape, dtype=dtype, device_mesh=mesh, placements=placements).to(device)


def empty_sharded_tensor(shape: Sequence[int], dtype: Any, device: str) -> Any:
    """A ShardedTensor as FSDP1 makes them: split along its first dimension among all ranks."""
    import torch
    from torch.distributed._shard import sharded_tensor, sharding_spec

    ranks = range(torch.distributed.get_world_size())
    places = [
        f"rank:{rank}/" + ("cpu" if device == "cpu" else f"cuda:{rank % torch.cuda.device_count()}")
        for rank in ranks
    ]
    spec = sharding_spec.ChunkShardingSpec(dim=0, placements=list(places))
    return sharded_tensor.empty(spec, tuple(shape), dtype=dtype)


@dataclass(eq=False)
class StoredTensor:
    """A tensor that is still in the checkpoint's memory, and so valid only during the restore."""

    shape: tuple[int, ...]
    dtype: Any
    device: str
    shards: list[Shard]
    stride: tuple[int, ...] | None = None
    requires_grad: bool = False
    upload: Upload | None = None

    def placed(self) -> Any:
        """A whole copy, on its device and with its strides."""
        import torch

        if self.stride is None:
            tensor = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        else:
            tensor = torch.empty_strided(
                self.shape, self.stride, dtype=self.dtype, device=self.device
            )
        return self.copy_to(tensor).requires_grad_(self.requires_grad)

    def on_host(self) -> Any:
        """The whole tensor on the CPU, to be copied from. It is a view unless it was sharded."""
        import torch

        if len(self.shards) == 1 and self.shards[0][1].shape == self.shape:
            return self.shards[0][1]
        return self.copy_to(torch.empty(self.shape, dtype=self.dtype, device="cpu"))

    def copy_to(self, tensor: Any) -> Any:
        """Fills `tensor`, or this rank's blocks of it, and returns it."""
        if tuple(tensor.shape) != self.shape:
            raise ValueError(f"it has the shape {tuple(tensor.shape)}, and had {self.shape}")
        # The ranks' blocks differ, and `upload` may give all of them rank 0's values.
        upload = None if is_sharded_tensor(tensor) else self.upload
        for target in local_shards(tensor):
            copied = sum(_copy_overlap(target, source, upload) for source in self.shards)
            if copied != target[1].numel():
                raise ValueError("the ranks did not save matching shards of it")
        return tensor


def placed(value: Any) -> Any:
    """`value`, with a copy in place of each StoredTensor in its dicts, lists and tuples."""
    if isinstance(value, StoredTensor):
        return value.placed()
    if type(value) is dict:
        return {key: placed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(placed, value))
    return value


def _copy_overlap(target: Shard, source: Shard, upload: Upload | None) -> int:
    """Gives the number of elements that the two blocks have in common."""
    if target[0] == source[0] and target[1].shape == source[1].shape:
        copy_values(target[1], source[1], upload)
        return int(target[1].numel())
    firsts = [max(pair) for pair in zip(target[0], source[0], strict=True)]
    ends = [min(pair) for pair in zip(_ends(target), _ends(source), strict=True)]
    sizes = [max(end - first, 0) for first, end in zip(firsts, ends, strict=True)]

    def overlap_in(shard: Shard) -> Any:
        offsets, block = shard
        for dimension, (first, size) in enumerate(zip(firsts, sizes, strict=True)):
            block = block.narrow(dimension, first - offsets[dimension], size)
        return block

    if all(sizes):
        copy_values(overlap_in(target), overlap_in(source), upload)
    return math.prod(sizes)


def _ends(shard: Shard) -> list[int]:
    return [offset + size for offset, size in zip(shard[0], shard[1].shape, strict=True)]
