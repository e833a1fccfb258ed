"""Knows which tracked things are the same on every rank, so that a restore can read them once."""

import weakref
from typing import Any

from .libraries import is_instance


class Replicas:
    def __init__(self) -> None:
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()

    def note(self, thing: Any) -> None:
        """Remembers `thing` if it is a model in DistributedDataParallel over all ranks, on NCCL."""
        if not is_instance(thing, "torch.nn.parallel", "DistributedDataParallel"):
            return
        import torch.distributed as dist

        group = thing.process_group
        if group is dist.group.WORLD and group.size() > 1 and "nccl" in dist.get_backend(group):
            self._models.add(thing)

    def include(self, thing: Any) -> bool:
        """Whether `thing` is a model or a plain optimizer whose parameters are all replicated."""
        if is_instance(thing, "torch.nn", "Module"):
            own = list(thing.parameters())
        elif is_instance(thing, "torch.optim", "Optimizer"):
            own = [parameter for group in thing.param_groups for parameter in group["params"]]
        else:
            return False
        replicated = {id(each) for model in self._models for each in model.parameters()}
        return bool(own) and all(id(parameter) in replicated for parameter in own)
