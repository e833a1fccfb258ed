"""What Ray has in `ray.actor`."""

from ._actors.api import exit_actor
from ._actors.handles import ActorHandle
from ._actors.remote import ActorClass

__all__ = ["ActorClass", "ActorHandle", "exit_actor"]
