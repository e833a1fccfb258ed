"""Starting and ending a cluster, and what code can learn about where it runs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from .. import _core
from .._driver import AnyPath, Devices, _node
from . import options
from . import session as sessions
from .handles import ActorHandle, Interface, handle_to

_WITHOUT_EFFECT = {"logging_level", "logging_format", "configure_logging", "namespace"}


class Context:
    """Shuts the cluster down at the end of a `with`."""

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *_: object) -> None:
        shutdown()


def init(
    address: str | None = None,
    *,
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    object_store_memory: int | None = None,
    runtime_env: Mapping[str, Any] | None = None,
    ignore_reinit_error: bool = False,
    include_dashboard: bool | None = None,
    log_to_driver: bool = True,
    simulate: int | None = None,
    topology: AnyPath | None = None,
    devices: Devices = None,
    **others: Any,
) -> Context:
    """Starts a cluster on this node, which ends with this process. A trial joins its study's.

    `simulate`, `topology` and `devices` choose the node, as they do for `run`.
    """
    refused = {name: value for name, value in others.items() if name not in _WITHOUT_EFFECT}
    refused["address"] = None if address == "local" else address
    refused["include_dashboard"] = include_dashboard or None
    known = {
        "num_cpus",
        "num_gpus",
        "object_store_memory",
        "runtime_env",
        "simulate",
        "topology",
        "devices",
    }
    options.checked(refused | {"num_cpus": num_cpus, "num_gpus": num_gpus}, known, "init")
    if is_initialized():
        if ignore_reinit_error:
            return Context()
        raise RuntimeError(
            "corral has been started; call shutdown() first, or pass ignore_reinit_error=True"
        )
    node = None if _core.Cluster.of_rank() else _node(simulate, topology, devices)
    gpus, cpus, store_bytes = (
        None if count is None else int(count) for count in (num_gpus, num_cpus, object_store_memory)
    )
    sessions.start(node, gpus, cpus, store_bytes, options.env_of(runtime_env), log_to_driver)
    return Context()


def is_initialized() -> bool:
    return sessions.existing() is not None


def shutdown() -> None:
    """Ends every actor and worker, or a trial's helpers, and waits until they are gone."""
    if own.role is None:
        if _core.Cluster.of_rank():
            _core.end_helpers()
        sessions.stop()


def cluster_resources() -> dict[str, float]:
    """In a trial, it gives what the study reserves for its helpers."""
    inherited = sessions.current().inherited
    return {
        name: float(count)
        for name, count in (("CPU", inherited.cpus), ("GPU", inherited.gpus))
        if count
    }


def get_gpu_ids() -> list[int]:
    """This worker's GPUs, as nvidia-smi numbers them. To PyTorch they are cuda:0 and so on."""
    return _core.own_place()[3] if _core.Cluster.of_rank() else []


class ActorExit(BaseException):
    """Unwinds a method that has called `exit_actor`."""


def exit_actor() -> NoReturn:
    """Ends the calling actor for good. Its pending calls fail, this one among them."""
    if own.interface is None:
        raise TypeError("exit_actor() is for an actor's method")
    raise ActorExit


@dataclass
class RuntimeContext:
    """What this process is."""

    role: str | None = None
    interface: Interface | None = None

    @property
    def current_actor(self) -> ActorHandle:
        if self.interface is None:
            raise RuntimeError("this is not an actor")
        rank = None if self.interface.ranks is None else self.rank
        return handle_to(_core.own_group(), self.interface, rank)

    @property
    def rank(self) -> int:
        return _core.own_place()[0]

    @property
    def world_size(self) -> int:
        return _core.own_place()[1]

    @property
    def device(self) -> str:
        """Its own GPU, as PyTorch names it, or "cpu"."""
        return os.environ.get("CORRAL_DEVICE", "cpu")


own = RuntimeContext()


def get_runtime_context() -> RuntimeContext:
    return own
