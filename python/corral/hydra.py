"""For a Hydra task that reports as it goes, under `hydra/sweeper=corral`."""

from ._trial import Trial

__all__ = ["trial"]

_current: Trial | None = None


def trial() -> Trial | None:
    """The trial that this job is. It is None if the app runs without corral's sweeper."""
    return _current
