"""A torch.nn.Module as a part: its state dict, and what has changed around that since `track`."""

import numbers
import pickle
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from .libraries import is_dense_tensor, is_dtensor, is_instance, is_sharded_tensor
from .parts import Generator, Part, Saved, items_of, layout_of
from .safetensors import is_storage_only
from .shards import StoredTensor

_BOOKKEEPING = vars(nn.Module()).keys() - {"training"}


def is_fsdp1(module: Any) -> bool:
    return is_instance(module, "torch.distributed.fsdp", "FullyShardedDataParallel")


def _wrapped_name(module: nn.Module) -> str | None:
    """For a wrapper, the attribute that holds the user's module."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    if is_instance(module, "torch._dynamo.eval_frame", "OptimizedModule"):
        return "_orig_mod"
    return "_fsdp_wrapped_module" if is_fsdp1(module) else None


def _plain_modules(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """All but the wrappers, each with the prefix that its keys have in the plain model."""
    while name := _wrapped_name(module):
        module = module._modules[name]
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _plain_modules(child, f"{prefix}{name}.")


def _plain_key(module: Any, key: str) -> str:
    steps = []
    for step in key.split("."):
        if module is None or step != _wrapped_name(module):
            steps.append(step)
        module = None if module is None else module._modules.get(step)
    return ".".join(steps)


def _wrapped_key(module: Any, key: str) -> str:
    steps = []
    for step in [*key.split("."), ""] if key else [""]:
        while module is not None and (name := _wrapped_name(module)):
            steps.append(name)
            module = module._modules[name]
        steps += [step] if step else []
        module = None if module is None else module._modules.get(step)
    return ".".join(steps)


def _renamed(state: Any, rename: Callable[[str], str]) -> Any:
    renamed: Any = OrderedDict((rename(key), value) for key, value in state.items())
    if hasattr(state, "_metadata"):  # It has the version of each module's layout.
        renamed._metadata = {rename(key): value for key, value in state._metadata.items()}
    return renamed


def _loads_plainly(model: nn.Module) -> bool:
    """Whether only PyTorch's own code sees a state dict before it is copied into the model."""
    return all(
        not module._load_state_dict_pre_hooks
        and type(module).load_state_dict.__module__.startswith("torch.nn.")
        and type(module)._load_from_state_dict.__module__.startswith("torch.nn.")
        for module in model.modules()
    )


def _takes_upload(tensor: Any, stored: StoredTensor) -> bool:
    is_alike = tuple(tensor.shape) == stored.shape and tensor.dtype == stored.dtype
    return bool(type(tensor) in (torch.Tensor, nn.Parameter) and tensor.is_cuda and is_alike)


class Module(Part):
    """Its keys are those of the plain model, without DDP's or torch.compile's prefixes."""

    holds_settings = True

    def note_built(self) -> None:
        self.has_fsdp1 = any(map(is_fsdp1, self.thing.modules()))
        self._is_sharded = self.has_fsdp1 or any(
            is_dtensor(tensor) for tensor in self._tensors().values()
        )
        self._held: list[Any] = []
        self._marks = {key: self._mark(value, self._held) for key, value in self._attributes()}
        self._layouts = {key: layout_of(tensor) for key, tensor in self._tensors().items()}
        self._trained = {key: tensor.requires_grad for key, tensor in self._parameters().items()}

    def children(self) -> Iterable[tuple[Any, Any]]:
        return self._parameters().items()

    def save(self) -> Saved:
        if self._is_sharded:
            from torch.distributed.checkpoint.state_dict import get_model_state_dict

            state = get_model_state_dict(self.thing)
        else:
            state = _renamed(self.thing.state_dict(), lambda key: _plain_key(self.thing, key))
        parameters, tensors = self._parameters(), self._tensors()
        if not self._is_sharded and parameters.keys() != self._trained.keys():
            changed = min(parameters.keys() ^ self._trained.keys())
            self.context.warn(
                f"{self.label} has gained or lost parameters since track(), such as {changed}; it "
                "can be restored only if the set-up builds it that way for trial.iteration"
            )
        notes = {
            "attributes": {
                key: value
                for key, value in self._attributes()
                if (mark := self._mark(value, [])) is not None and mark != self._marks.get(key)
            },
            "requires_grad": {
                key: tensor.requires_grad
                for key, tensor in parameters.items()
                if tensor.requires_grad != self._trained.get(key, tensor.requires_grad)
            },
            "remade": [] if self._is_sharded else self._remade(state, tensors, parameters),
        }
        deferred = [
            value
            for key, value in state.items()
            if is_sharded_tensor(value)
            or (is_dense_tensor(value) and (self._is_sharded or key in tensors))
        ]
        return Saved(state, notes, deferred)

    def load(self, state: Any, notes: dict[str, Any]) -> Any:
        modules = dict(_plain_modules(self.thing))
        if self._is_sharded:
            self._load_shards(state)
        else:
            for key in notes["remade"]:
                self._remake(modules, key, state[key])
            whole = _renamed(state, lambda key: _wrapped_key(self.thing, key))
            own = _renamed(self._tensors(), lambda key: _wrapped_key(self.thing, key))
            loads_plainly = _loads_plainly(self.thing)
            for key, value in whole.items():
                if isinstance(value, StoredTensor):
                    # load_state_dict skips a copy onto itself. It would wait for the GPU at each
                    # tensor, and cannot copy some dtypes at all.
                    is_copied = key in own and (
                        is_storage_only(value) or (loads_plainly and _takes_upload(own[key], value))
                    )
                    whole[key] = value.copy_to(own[key]) if is_copied else value.on_host()
            self.thing.load_state_dict(whole)
        for (prefix, name, is_buffer), value in notes["attributes"].items():
            if is_buffer:
                modules[prefix].register_buffer(name, value, persistent=False)
            else:
                setattr(modules[prefix], name, value)
        parameters = self._parameters()
        for key, requires_grad in notes["requires_grad"].items():
            parameters[key].requires_grad_(requires_grad)
        return self.thing

    def settings(self) -> dict[str, Any]:
        found = {prefix + name: value for (prefix, name, _), value in self._attributes()}
        if self.has_fsdp1:  # Its tensors may be views of memory that it has freed.
            found = {key: value for key, value in found.items() if not torch.is_tensor(value)}
        return found | self._buffers()

    def adopt(self, settings: dict[str, Any]) -> None:
        modules = dict(_plain_modules(self.thing))
        for (prefix, name, _), value in list(self._attributes()):
            if settings.get(prefix + name, value) is not value:
                setattr(modules[prefix], name, settings[prefix + name])

    def _load_shards(self, state: Any) -> None:
        from torch.distributed.checkpoint import state_dict

        own: dict[str, Any] = state_dict.get_model_state_dict(self.thing)
        if different := own.keys() ^ state.keys():
            raise ValueError(f"only one of it and its saved state has {min(different)}")
        for key, value in state.items():
            own[key] = value.copy_to(own[key]) if isinstance(value, StoredTensor) else value
        state_dict.set_model_state_dict(self.thing, own)

    def _remade(self, state: Any, tensors: dict[str, Any], parameters: dict[str, Any]) -> list[str]:
        """The keys of late buffers, and of tensors with another shape, dtype, device or stride."""
        return [
            key
            for key, tensor in tensors.items()
            if is_dense_tensor(state.get(key))
            and (
                self._layouts[key] not in (None, layout_of(tensor))
                if key in self._layouts
                else key not in parameters
            )
        ]

    @staticmethod
    def _remake(modules: dict[str, nn.Module], key: str, stored: StoredTensor) -> None:
        prefix, dot, name = key.rpartition(".")
        module = modules.get(prefix + dot)
        if module is None:
            return  # load_state_dict says what is missing.
        if (tensor := getattr(module, name, None)) is None:
            module.register_buffer(name, stored.placed())
        else:
            tensor.data = stored.placed()

    def _parameters(self) -> dict[str, Any]:
        return self._members(lambda module: module._parameters)

    def _buffers(self) -> dict[str, Any]:
        return self._members(lambda module: module._buffers)

    def _tensors(self) -> dict[str, Any]:
        return self._parameters() | self._buffers()

    def _members(self, of: Callable[[nn.Module], dict[str, Any]]) -> dict[str, Any]:
        return {
            prefix + name: tensor
            for prefix, module in _plain_modules(self.thing)
            for name, tensor in of(module).items()
            if tensor is not None
        }

    def _attributes(self) -> Iterator[tuple[tuple[str, str, bool], Any]]:
        """What a state dict leaves out, by its module's prefix, its name, and if it is a buffer."""
        for prefix, module in _plain_modules(self.thing):
            for name, value in vars(module).items():
                # A private flag records what was done in this process, such as installing hooks.
                if name not in _BOOKKEEPING and not (name[0] == "_" and isinstance(value, bool)):
                    yield (prefix, name, False), value
            for name in sorted(module._non_persistent_buffers_set & module._buffers.keys()):
                yield (prefix, name, True), module._buffers[name]

    def _mark(self, value: Any, held: list[Any]) -> Any:
        """Changes when `value` does. It is None for anything but plain data and generators."""
        if value is None or isinstance(value, numbers.Number | str):
            return type(value), value
        if is_dense_tensor(value) and not self.has_fsdp1:
            held.append(value)  # Or its id could be used again.
            return id(value), value.is_inference() or value._version
        if is_instance(value, "numpy", "ndarray"):
            return value.shape, zlib.crc32(value.tobytes())
        if is_instance(value, "torch", "Generator"):
            return value.get_state().tolist()
        if Generator.matches(value):
            return pickle.dumps(value)
        if isinstance(value, dict | list | tuple):
            marks = [(key, self._mark(item, held)) for key, item in items_of(value)]
            return None if any(mark is None for _, mark in marks) else marks
        return None
