"""Hyperparameter studies on a multi-GPU node. The names here stay compatible across releases."""

from . import _core
from ._check import CheckResult, check
from ._core import Error, Infeasible, InvalidInput
from ._driver import Interrupted, load, plan, resume, run, steer
from ._result import Best, Result, TrialResult
from ._space import choice, const, group, integer, loguniform, uniform
from ._trial import Trial

__version__ = _core.version
__all__ = [
    "Best",
    "CheckResult",
    "Error",
    "Infeasible",
    "Interrupted",
    "InvalidInput",
    "Result",
    "Trial",
    "TrialResult",
    "check",
    "choice",
    "const",
    "group",
    "integer",
    "load",
    "loguniform",
    "plan",
    "resume",
    "run",
    "steer",
    "uniform",
]
