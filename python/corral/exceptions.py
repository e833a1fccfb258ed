"""What `corral.get` raises, under the names that Ray gives it."""

import contextlib
from types import MemberDescriptorType
from typing import Any

from ._core import Error

__all__ = [
    "ActorDiedError",
    "GetTimeoutError",
    "ObjectLostError",
    "RayActorError",
    "RayError",
    "RayTaskError",
    "TaskCancelledError",
    "WorkerCrashedError",
]


class RayError(Error):
    """The base of the others."""


class RayTaskError(RayError):
    """A remote function or method raised `cause`. What `get` raises has that type too."""

    def __init__(self, function_name: str, traceback_str: str, cause: BaseException | None) -> None:
        super().__init__(function_name, traceback_str, cause)
        self.function_name = function_name
        self.traceback_str = traceback_str
        self.cause = cause

    def __str__(self) -> str:
        return self.traceback_str

    def __reduce__(self) -> tuple[Any, ...]:
        return _task_error, (self.function_name, self.traceback_str, self.cause)

    def as_instanceof_cause(self) -> "RayTaskError":
        """The same error, as an instance of the cause's class too if that can be derived from."""
        cause = self.cause
        if not isinstance(cause, Exception) or isinstance(self, type(cause)):
            return self
        try:
            name = f"RayTaskError({type(cause).__name__})"
            kind: Any = type(name, (RayTaskError, type(cause)), {"__module__": __name__})
            error: RayTaskError = kind.__new__(kind, *cause.args)
        except Exception:
            return self
        for base in type(cause).__mro__:  # Built-in exceptions keep such things as errno in slots.
            for slot, member in vars(base).items():
                if isinstance(member, MemberDescriptorType):
                    with contextlib.suppress(AttributeError, TypeError):
                        setattr(error, slot, getattr(cause, slot))
        vars(error).update(vars(cause) | vars(self))
        error.args = cause.args
        return error


def _task_error(
    function_name: str, traceback_str: str, cause: BaseException | None
) -> RayTaskError:
    return RayTaskError(function_name, traceback_str, cause).as_instanceof_cause()


class RayActorError(RayError):
    """The actor ended, or could not be built, before it answered."""


class ActorDiedError(RayActorError):
    """The RayActorError that corral raises."""


class WorkerCrashedError(RayError):
    """The worker that ran a function died, as often as its `max_retries` allow."""


class TaskCancelledError(RayError):
    """`corral.cancel` has withdrawn or interrupted the call."""


class ObjectLostError(RayError):
    """The process that made the call ended before the call did."""


class GetTimeoutError(RayError, TimeoutError):
    """`get` gave up waiting. The call goes on."""
