"""Studies and actors on a multi-GPU node. The names here stay compatible across releases."""

import importlib
from types import ModuleType

from . import _core, actor, exceptions, hydra
from ._actors.api import (
    cluster_resources,
    get_gpu_ids,
    get_runtime_context,
    init,
    is_initialized,
    shutdown,
)
from ._actors.calls import cancel
from ._actors.handles import get_actor, kill
from ._actors.refs import ObjectRef, get, put, wait
from ._actors.remote import method, remote
from ._algorithms import Clone, Observation, Policy, Report, Ruling, Searcher, Trials, Wakeup
from ._callbacks import Callback, Update
from ._check import CheckResult, check
from ._core import Error, Infeasible, InvalidInput
from ._driver import Interrupted, load, plan, resume, run, steer
from ._result import Best, Result, TrialResult
from ._space import choice, const, group, integer, loguniform, uniform
from ._trial import Trial

__version__ = _core.version
__all__ = [
    "Best",
    "Callback",
    "CheckResult",
    "Clone",
    "Error",
    "Infeasible",
    "Interrupted",
    "InvalidInput",
    "ObjectRef",
    "Observation",
    "Policy",
    "Report",
    "Result",
    "Ruling",
    "Searcher",
    "Trial",
    "TrialResult",
    "Trials",
    "Update",
    "Wakeup",
    "actor",
    "cancel",
    "check",
    "choice",
    "cluster_resources",
    "const",
    "exceptions",
    "get",
    "get_actor",
    "get_gpu_ids",
    "get_runtime_context",
    "group",
    "hydra",
    "init",
    "integer",
    "is_initialized",
    "kill",
    "load",
    "loguniform",
    "method",
    "plan",
    "put",
    "remote",
    "resume",
    "run",
    "shutdown",
    "steer",
    "uniform",
    "wait",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `corral.optuna` at its first use, since it needs Optuna."""
    if name == "optuna":
        return importlib.import_module("corral.optuna")
    raise AttributeError(f"module 'corral' has no attribute '{name}'", name=name)
