"""PyTorch's optimizers and learning rate schedulers as parts."""

import bisect
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import lr_scheduler

from . import shards
from .codec import Scattered
from .libraries import is_instance, is_sharded_tensor, is_tensor
from .modules import Module
from .parts import Part, Saved, Stateful
from .shards import StoredTensor


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def group_values(optimizer: Any) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in group.items() if key not in ("params", "param_names")}
        for group in optimizer.param_groups
    ]


def _set_group_values(optimizer: Any, values: Iterable[dict[str, Any]]) -> None:
    for group, saved in zip(optimizer.param_groups, values, strict=False):
        group.update({key: value for key, value in saved.items() if key != "params"})


class Optimizer(Part):
    """Gets back its groups, also those added after `track`, and its moments as they were."""

    is_sealed = True
    holds_settings = True

    def note_built(self) -> None:
        self._members = self._member_ids()
        self._formats = [(str(each.dtype), each.device.type) for each in _parameters(self.thing)]

    def children(self) -> Iterable[tuple[Any, Any]]:
        # They are no parts of it, but their device meshes are those of its moments.
        return enumerate(_parameters(self.thing))

    def save(self) -> Saved:
        notes = {"members": self._member_addresses(), "formats": self._formats}
        return self._save_state()._replace(notes=notes)

    def load(self, state: Any, notes: dict[str, Any]) -> Any:
        if notes["members"] is not None:
            self._regroup(notes["members"])
        pairs = zip(self._formats, notes["formats"], strict=False)
        self._load_state(state, is_built_alike=all(now == then for now, then in pairs))
        return self.thing

    def settings(self) -> dict[str, Any]:
        defaults = dict(getattr(self.thing, "defaults", {}))
        return {"param_groups": group_values(self.thing), "defaults": defaults}

    def adopt(self, settings: dict[str, Any]) -> None:
        _set_group_values(self.thing, settings["param_groups"])

    def _save_state(self) -> Saved:
        return Saved(self.thing.state_dict())

    def _load_state(self, state: Any, is_built_alike: bool) -> None:
        optimizer = self.thing
        groups, moments = optimizer.param_groups, optimizer.state
        optimizer.load_state_dict(state)
        if type(optimizer).load_state_dict is not torch.optim.Optimizer.load_state_dict:
            return
        # It has made new groups, whereas the trial or a wrapper may hold the old ones.
        for old, new in zip(groups, optimizer.param_groups, strict=True):
            old.clear()
            old.update(new)
        moments.clear()
        moments.update(optimizer.state)
        optimizer.param_groups, optimizer.state = groups, moments
        # It has also cast each moment like its parameter, which is right only if those differ now.
        if is_built_alike and not optimizer._optimizer_load_state_dict_pre_hooks:
            indexes = [index for group in state["param_groups"] for index in group["params"]]
            for index, parameter in zip(indexes, _parameters(optimizer), strict=True):
                if index in state["state"]:
                    moments[parameter] = state["state"][index]

    def _member_ids(self) -> list[list[int]]:
        return [list(map(id, group["params"])) for group in self.thing.param_groups]

    def _member_addresses(self) -> list[list[Any]] | None:
        """None if the groups are as built. A parameter's position stands for it if it was there."""
        if self._member_ids() == self._members:
            return None
        built = [each for group in self._members for each in group]
        positions = {each: position for position, each in enumerate(built)}

        def address(parameter: Any) -> Any:
            if id(parameter) in positions:
                return positions[id(parameter)]
            part = self.context.part_of(parameter)
            if part is not None and part.call <= self.call:
                return part.address
            self.context.warn(
                f"{self.label} has gained a parameter group that corral could not rebuild in a "
                "restore; track the model with those parameters before the optimizer, or with it"
            )
            return None

        return [list(map(address, group["params"])) for group in self.thing.param_groups]

    def _regroup(self, members: list[list[Any]]) -> None:
        groups = self.thing.param_groups
        if list(map(len, self._members)) == list(map(len, members)):
            return  # The set-up has seen to it.
        built = _parameters(self.thing)

        def parameter(address: Any) -> Any:
            if isinstance(address, int):
                return built[address]
            if address is None or (part := self.context.part_at(address)) is None:
                raise ValueError("it had a parameter group whose parameters are not tracked")
            return part.thing

        wanted = [list(map(parameter, addresses)) for addresses in members]
        del groups[len(wanted) :]
        for group, parameters in zip(groups, wanted, strict=False):
            group["params"] = parameters
        for parameters in wanted[len(groups) :]:
            if "param_names" in groups[0]:  # The saved ones replace these.
                parameters = [(str(index), each) for index, each in enumerate(parameters)]
            self.thing.add_param_group({"params": parameters})


class ZeroOptimizer(Optimizer):
    """Each rank has the moments of some parameters. Its own state_dict() would gather them all."""

    def check(self) -> None:
        if self.thing._overlap_with_ddp:
            raise TypeError(
                f"{self.label} has no state that can be restored; leave out overlap_with_ddp"
            )

    def _save_state(self) -> Saved:
        own = self.thing.optim.state
        indexes = {id(each): index for index, each in enumerate(_parameters(self.thing))}
        moments = Scattered({indexes[id(each)]: values for each, values in own.items()})
        groups = torch.optim.Optimizer.state_dict(self.thing)["param_groups"]
        return Saved({"state": moments, "param_groups": groups})

    def _load_state(self, state: Any, is_built_alike: bool) -> None:
        _set_group_values(self.thing, state["param_groups"])
        own = set(map(id, _parameters(self.thing.optim)))
        self.thing.optim.state.clear()
        for index, parameter in enumerate(_parameters(self.thing)):
            if id(parameter) in own and index in state["state"]:
                self.thing.optim.state[parameter] = shards.placed(state["state"][index])


class Fsdp1Optimizer(Optimizer):
    """Its moments are slices of flattened parameters, which only the model can make sense of."""

    def check(self) -> None:
        self._model()

    def _model(self) -> Any:
        own = set(map(id, _parameters(self.thing)))
        for part in self.context.parts():
            is_candidate = isinstance(part, Module) and part.has_fsdp1 and part.call <= self.call
            if is_candidate and own <= set(map(id, part.thing.parameters())):
                return part.thing
        raise TypeError(
            f"{self.label} trains a FullyShardedDataParallel model that is not tracked; "
            "track that model before it, or with it"
        )

    def _save_state(self) -> Saved:
        from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

        # For an optimizer that has not stepped, PyTorch would take a step to make moments.
        has_stepped = torch.tensor(len(self.thing.state), device=_parameters(self.thing)[0].device)
        torch.distributed.all_reduce(has_stepped)
        if not has_stepped:
            return Saved({"state": {}, "param_groups": group_values(self.thing)})
        state: Any = get_optimizer_state_dict(self._model(), self.thing)
        values = [value for moments in state["state"].values() for value in moments.values()]
        return Saved(state, deferred=[v for v in values if is_sharded_tensor(v) or _is_array(v)])

    def _load_state(self, state: Any, is_built_alike: bool) -> None:
        from torch.distributed.checkpoint import state_dict

        if state["state"]:
            own: Any = state_dict.get_optimizer_state_dict(self._model(), self.thing)
            for key, moments in state["state"].items():
                for name, value in moments.items():
                    if isinstance(value, StoredTensor):
                        moments[name] = value.copy_to(own["state"][key][name])
            options = state_dict.StateDictOptions(strict=False)  # Unused parameters have none.
            state_dict.set_optimizer_state_dict(self._model(), self.thing, state, options=options)
        _set_group_values(self.thing, state["param_groups"])


def _is_array(value: Any) -> bool:
    return is_tensor(value) and bool(value.dim())


def kind_of_optimizer(optimizer: Any) -> type[Optimizer]:
    if is_instance(optimizer, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
        return ZeroOptimizer
    if any(getattr(each, "_fsdp_flattened", False) for each in _parameters(optimizer)):
        return Fsdp1Optimizer
    return Optimizer


class Scheduler(Stateful):
    """A scheduler keeps the current rates in its optimizer's groups, so it saves those too."""

    def _owns_rates(self) -> bool:
        """Not if the optimizer's own restore leaves them right."""
        optimizer = self.context.part_of(self.thing.optimizer)
        if optimizer is None or optimizer.call > self.call:
            return True
        # A scheduler that is built after the optimizer's restore sets the rates of its first step.
        return optimizer.call < self.call and hasattr(self.thing, "base_lrs")

    def save(self) -> Saved:
        return Saved(self.thing.state_dict(), group_values(self.thing.optimizer))

    def load(self, state: Any, notes: list[dict[str, Any]]) -> Any:
        self.thing.load_state_dict(state)
        if self._owns_rates():
            _set_group_values(self.thing.optimizer, notes)
        return self.thing

    def settings(self) -> dict[str, Any]:
        settings = dict(super().settings() or {})
        if self._owns_rates():
            settings["param_groups"] = group_values(self.thing.optimizer)
        return settings

    def adopt(self, settings: dict[str, Any]) -> None:
        _set_group_values(self.thing.optimizer, settings.pop("param_groups", ()))
        self.thing.load_state_dict(settings)

    def rate_updater(self) -> Callable[[], None]:
        """Call it before a retuning, and what it gives afterwards.

        Most schedulers work out each rate from the one before. If the rates were just what the
        scheduler's formula gives, they are set to what it gives with the new hyperparameters.
        """
        groups = self.thing.optimizer.param_groups
        active = self.thing
        while isinstance(active, lr_scheduler.SequentialLR):
            active = active._schedulers[bisect.bisect(active._milestones, active.last_epoch)]

        def are_current(rates: Iterable[Any]) -> bool:
            pairs = list(zip(rates, groups, strict=False))
            return len(pairs) == len(groups) and all(math.isclose(r, g["lr"]) for r, g in pairs)

        def formula() -> list[Any]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That it is called outside step().
                try:
                    return list(getattr(active, "_get_closed_form_lr", active.get_lr)())
                except (AttributeError, NotImplementedError):
                    return []

        was_last_to_step = are_current(getattr(self.thing, "_last_lr", ()))
        # A LambdaLR has the new config's function already, so it cannot be checked.
        has_formula = was_last_to_step and type(active).__module__ == lr_scheduler.__name__
        is_pure = has_formula and (type(active) is lr_scheduler.LambdaLR or are_current(formula()))

        def update() -> None:
            groups = self.thing.optimizer.param_groups
            for group, rate in zip(groups, formula() if is_pure else (), strict=False):
                group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate
            if was_last_to_step:
                self.thing._last_lr = [group["lr"] * 1 for group in groups]  # Tensors are copied.

        return update
