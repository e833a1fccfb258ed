"""Hyperparameter studies on a multi-GPU node. The names here stay compatible across releases."""

from . import _core
from ._algorithms import Clone, Observation, Policy, Report, Ruling, Searcher, Trials, Wakeup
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
    "Clone",
    "Error",
    "Infeasible",
    "Interrupted",
    "InvalidInput",
    "Observation",
    "Policy",
    "Report",
    "Result",
    "Ruling",
    "Searcher",
    "Trial",
    "TrialResult",
    "Trials",
    "Wakeup",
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
