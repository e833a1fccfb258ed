"""Restores checkpoints of layout 1, which have no parts and no record of what the trial built.

They cannot show whether the config has changed. So optimizers keep the hyperparameters that they
were built with, and schedulers are stepped to where the saved ones were.
"""

import warnings
from collections.abc import Mapping
from typing import Any

from . import registry
from .libraries import is_dtensor, is_instance, is_scheduler, is_tensor
from .parts import Stateful, items_of

_BUILT = "corral_built_with"
_SCHEDULED = {
    "lr",
    "initial_lr",
    "max_lr",
    "min_lr",
    "momentum",
    "base_momentum",
    "max_momentum",
    "weight_decay",
}


def _unwrapped(thing: Any) -> Any:
    if is_instance(thing, "torch.nn.parallel", "DistributedDataParallel", "DataParallel"):
        return _unwrapped(thing.module)
    if is_instance(thing, "torch._dynamo.eval_frame", "OptimizedModule"):
        return _unwrapped(thing._orig_mod)
    return registry.unwrapped(thing)


def copied_in_place(thing: Any) -> set[str]:
    """The keys of its state that a module copies into tensors that it has."""
    module = _unwrapped(thing)
    if not is_instance(module, "torch.nn", "Module"):
        return set()
    return {key for key, _ in (*module.named_parameters(), *module.named_buffers())}


def load_state(thing: Any, state: Any) -> None:
    thing = _unwrapped(thing)
    if is_instance(thing, "torch.optim", "Optimizer"):
        _load_optimizer(thing, state)
    elif is_instance(thing, "torch.optim.lr_scheduler", "ReduceLROnPlateau"):
        _load_plateau(thing, state)
    elif is_scheduler(thing):
        _advance(thing, _steps_in(state))
    elif hasattr(thing, "load_state_dict"):
        thing.load_state_dict(state)
    else:
        _load_container(thing, state)


def has_shards(state: Any) -> bool:
    """Layout 1 has only rank 0's block of a sharded tensor, unless it was tracked for each rank."""
    if is_dtensor(state):
        return bool(state.to_local().shape != state.shape)
    return any(has_shards(item) for _, item in items_of(state))


def _load_container(container: Any, saved: Any) -> None:
    """It has pickled copies of the models and optimizers that were in it."""
    live = dict(container.items() if isinstance(container, dict) else enumerate(container))
    for key, copy in list(saved.items() if isinstance(saved, dict) else enumerate(saved)):
        own = live.get(key)
        if Stateful.matches(own) and Stateful.matches(copy):
            load_state(own, _unwrapped(copy).state_dict())
            saved[key] = own
        elif isinstance(own, dict | list) and type(own) is type(copy):
            _load_container(own, copy)
            saved[key] = own
    container.clear()
    if isinstance(container, dict):
        container.update(saved)
    else:
        container.extend(saved)


def _load_optimizer(optimizer: Any, state: Mapping[str, Any]) -> None:
    """Some, such as Prodigy, keep counters in their groups: the numbers there that have moved."""
    fresh = optimizer.state_dict()
    for group, saved in zip(fresh["param_groups"], state["param_groups"], strict=True):
        for key, value in saved.items():
            moved = isinstance(value, int | float) and value != saved.get(_BUILT, saved).get(key)
            if key not in _SCHEDULED and (moved or is_tensor(value)):
                group[key] = value
    optimizer.load_state_dict(fresh | {"state": state["state"]})


def _steps_in(state: Mapping[str, Any]) -> int:
    return int(state["last_epoch"]) if "last_epoch" in state else _steps_in(state["_schedulers"][0])


def _advance(scheduler: Any, steps: int) -> None:
    """Most schedulers work out each rate from the one before, so the new one takes every step."""
    if is_instance(scheduler, "torch.optim.lr_scheduler", "LambdaLR") and steps > 0:
        scheduler.last_epoch = steps - 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the optimizer has not stepped.
        for _ in range(steps - _steps_in(scheduler.state_dict())):
            scheduler.step()


def _load_plateau(scheduler: Any, state: Mapping[str, Any]) -> None:
    for name in ("best", "num_bad_epochs", "cooldown_counter", "last_epoch"):
        setattr(scheduler, name, state[name])
    groups = scheduler.optimizer.param_groups
    firsts = state.get("first_lrs", [group["lr"] for group in groups])
    for group, first, last in zip(groups, firsts, state.get("_last_lr", firsts), strict=True):
        group["lr"] *= last / first if first else 1
    scheduler._last_lr = [group["lr"] for group in groups]
