"""Recognises a library's objects without importing it."""

import sys
from typing import Any


def is_instance(thing: Any, module: str, *classes: str) -> bool:
    """As isinstance. If the trial has not imported the module, it has no such objects."""
    found = sys.modules.get(module)
    return found is not None and any(
        isinstance(thing, getattr(found, name)) for name in classes if hasattr(found, name)
    )


def is_tensor(thing: Any) -> bool:
    return is_instance(thing, "torch", "Tensor")


def is_dense_tensor(thing: Any) -> bool:
    """Whether it is of the class Tensor itself, and has ordinary memory."""
    torch = sys.modules.get("torch")
    if torch is None or type(thing) is not torch.Tensor:
        return False
    is_special = thing.is_quantized or thing.is_meta or thing.is_nested
    return thing.layout == torch.strided and not is_special


def is_scheduler(thing: Any) -> bool:
    names = "LRScheduler", "_LRScheduler", "ReduceLROnPlateau"
    return is_instance(thing, "torch.optim.lr_scheduler", *names)


def is_dtensor(thing: Any) -> bool:
    return is_instance(thing, "torch.distributed.tensor", "DTensor")


def is_sharded_tensor(thing: Any) -> bool:
    """Whether it is a DTensor, or the older ShardedTensor that FSDP1 uses."""
    older = "torch.distributed._shard.sharded_tensor"
    return is_dtensor(thing) or is_instance(thing, older, "ShardedTensor")
