"""Takes the state out of a tracked object, and puts it back without its hyperparameters."""

import random
import sys
import warnings
from collections.abc import Mapping
from typing import Any


def _is(thing: Any, module: str, *classes: str) -> bool:
    """As isinstance, without importing a library that the trial does not use."""
    found = sys.modules.get(module)
    return any(isinstance(thing, getattr(found, name)) for name in classes if hasattr(found, name))


def _is_scheduler(thing: Any) -> bool:
    names = "LRScheduler", "_LRScheduler", "ReduceLROnPlateau"
    return _is(thing, "torch.optim.lr_scheduler", *names)


def _unwrapped(thing: Any) -> Any:
    """Keys then have no prefix, and the weights load into the plain model."""
    if _is(thing, "torch.nn.parallel", "DistributedDataParallel", "DataParallel"):
        return _unwrapped(thing.module)
    if _is(thing, "torch._dynamo.eval_frame", "OptimizedModule"):
        return _unwrapped(thing._orig_mod)
    if _is(thing, "accelerate.scheduler", "AcceleratedScheduler"):
        return thing.scheduler
    return thing


def prepare(name: str, thing: Any) -> None:
    """Call it before the object has trained. Raises TypeError if it cannot be tracked."""
    if not isinstance(thing, dict | list) and not hasattr(thing, "load_state_dict"):
        raise TypeError(
            f"{name} is a {type(thing).__name__}, which cannot be restored in place; track a dict "
            "or a list that holds it, or an object with state_dict() and load_state_dict()"
        )
    if _is(thing, "torch.optim", "Optimizer"):
        # It comes along in the optimizer's state, and shows which keys of a group are state too.
        for group in thing.param_groups:
            built = {key: value for key, value in group.items() if isinstance(value, int | float)}
            group.setdefault(_BUILT, built)
    if _is(thing, "torch.optim.lr_scheduler", "ReduceLROnPlateau"):
        # It comes along in the scheduler's state, from which the cuts so far are worked out.
        thing.first_lrs = [group["lr"] for group in thing.optimizer.param_groups]


def copied_in_place(thing: Any) -> set[str]:
    """The keys of its state that a module copies into tensors that it has."""
    module = _unwrapped(thing)
    if not _is(module, "torch.nn", "Module"):
        return set()
    return {key for key, _ in (*module.named_parameters(), *module.named_buffers())}


def state_of(thing: Any) -> Any:
    thing = _unwrapped(thing)
    if not hasattr(thing, "state_dict"):
        return thing
    if _is_scheduler(thing):
        # Its other fields are hyperparameters, and may hold functions that cannot be pickled.
        state = thing.state_dict()
        return {"last_epoch": _steps_in(state)} | {k: state[k] for k in _PLATEAU if k in state}
    return thing.state_dict()


def load_state(thing: Any, state: Any) -> None:
    thing = _unwrapped(thing)
    if _is(thing, "torch.optim", "Optimizer"):
        _load_optimizer(thing, state)
    elif _is(thing, "torch.optim.lr_scheduler", "ReduceLROnPlateau"):
        _load_plateau(thing, state)
    elif _is_scheduler(thing):
        _advance(thing, _steps_in(state))
    elif hasattr(thing, "load_state_dict"):
        thing.load_state_dict(state)
    elif isinstance(thing, dict):
        thing.clear()
        thing.update(state)
    else:
        thing[:] = state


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
_PLATEAU = "best", "num_bad_epochs", "cooldown_counter", "first_lrs", "_last_lr"


def _load_optimizer(optimizer: Any, state: Mapping[str, Any]) -> None:
    """Some, such as Prodigy, keep counters in their groups: the numbers there that have moved."""
    fresh = optimizer.state_dict()
    for group, saved in zip(fresh["param_groups"], state["param_groups"], strict=True):
        for key, value in saved.items():
            moved = isinstance(value, int | float) and value != saved.get(_BUILT, saved).get(key)
            if key not in _SCHEDULED and (moved or _is(value, "torch", "Tensor")):
                group[key] = value
    optimizer.load_state_dict(fresh | {"state": state["state"]})


def _steps_in(state: Mapping[str, Any]) -> int:
    return int(state["last_epoch"]) if "last_epoch" in state else _steps_in(state["_schedulers"][0])


def _advance(scheduler: Any, steps: int) -> None:
    """Most schedulers work out each rate from the one before, so the new one takes every step."""
    if _is(scheduler, "torch.optim.lr_scheduler", "LambdaLR") and steps > 0:
        scheduler.last_epoch = steps - 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the optimizer has not stepped.
        for _ in range(steps - _steps_in(scheduler.state_dict())):
            scheduler.step()


def _load_plateau(scheduler: Any, state: Mapping[str, Any]) -> None:
    for name in ("best", "num_bad_epochs", "cooldown_counter", "last_epoch"):
        setattr(scheduler, name, state[name])
    groups = scheduler.optimizer.param_groups
    reached = state.get("_last_lr", state["first_lrs"])
    for group, first, last in zip(groups, state["first_lrs"], reached, strict=True):
        group["lr"] *= last / first if first else 1
    scheduler._last_lr = [group["lr"] for group in groups]


def seed_generators(seed: int) -> None:
    """A forked rank starts with its launcher's random state."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def generator_states(on_gpu: bool) -> dict[str, Any]:
    states: dict[str, Any] = {"random": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = numpy.random.get_state()
    if torch := sys.modules.get("torch"):
        states["cpu"] = torch.get_rng_state()
        if on_gpu:
            states["cuda"] = torch.cuda.get_rng_state()
    return states


def set_generator_states(states: Mapping[str, Any], on_gpu: bool) -> None:
    random.setstate(states["random"])
    if "numpy" in states:
        sys.modules["numpy"].random.set_state(states["numpy"])
    if "cpu" in states:
        sys.modules["torch"].set_rng_state(states["cpu"])
    if "cuda" in states and on_gpu:
        sys.modules["torch"].cuda.set_rng_state(states["cuda"])
