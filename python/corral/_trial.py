"""One rank's view of its trial."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

from . import _core, _other_tools
from ._state.retuning import Built
from ._state.tracker import Tracker, flattened

Loader = TypeVar("Loader")


class Unwind(BaseException):
    """Ends the trial's function to stop, pause or restore it. `except Exception` lets it pass."""


class Trial:
    """What a trial's function is called with, on every rank."""

    def __init__(self, native: _core.Trial) -> None:
        self._native = native
        self.id: int = native.id
        self.config: dict[str, Any] = json.loads(native.config)
        self.rank: int = native.rank
        self.world_size: int = native.world_size
        self.device: str = "cpu" if native.device is None else f"cuda:{native.device}"
        self.seed: int = native.seed >> 33
        """The same on every rank, and different for each trial."""
        self.folder: Path = native.folder
        """The trial's own, which its ranks share and which outlasts attempts."""

        self._tracker = Tracker(native, self.config)
        self._own_runs = _other_tools.OwnRuns()

    if not TYPE_CHECKING:  # These only explain mistakes, which a type checker should still find.

        def __getattr__(self, name: str) -> Any:
            raise _other_tools.no_such_attribute(name)

        def __getitem__(self, key: object) -> Any:
            raise TypeError(_other_tools.config_remedy(key))

    @property
    def iteration(self) -> int:
        """The iterations done so far, counting those of the state that was restored."""
        return self._native.iteration

    def report(
        self, metrics: Mapping[str, Any] | SupportsFloat | None = None, /, **more: Any
    ) -> None:
        """Ends an iteration. Every rank must call it, and rank 0's metrics count.

        A lone number is the study's metric. To stop, pause or restore the trial, it raises
        something that is not an Exception.
        """
        self._report(self._numbers(metrics) | self._numbers(more), last=False)

    def mean(self, total: SupportsFloat, count: SupportsFloat = 1) -> float:
        """The sum of `total` over the ranks, divided by that of `count`. All ranks must call it."""
        return self._native.mean(_number(total), _number(count))

    def stop_requested(self) -> bool:
        """Whether the trial will be stopped at its next report. All ranks must call it."""
        return self._native.stop_requested()

    def track(self, *, per_rank: bool = False, **things: Any) -> None:
        """Saves these in every checkpoint, and loads them now if the trial is being restored.

        Each has `state_dict` and `load_state_dict`, or is a container, a tensor or a plain object.
        It is restored in place. If the config has changed, it then gets the new hyperparameters.
        """
        self._tracker.track(things, per_rank)

    def ddp(self, model: Any, **options: Any) -> Any:
        """Moves the model to the device, and wraps it in DistributedDataParallel.

        `options` go to that. Several ranks use bucket views, and a lone one exchanges nothing.
        """
        from ._ddp import wrap

        wrapped = wrap(model, self.device, self.world_size, options)
        self._tracker.replicas.note(wrapped)
        return wrapped

    def shard(self, loader: Loader, *, even: bool = True) -> Loader:
        """A DataLoader like this one, for this rank's share of the data. It reshuffles by itself.

        A few samples are repeated to give every rank the same number of steps. For evaluation,
        `even=False` gives each sample once.
        """
        from ._data import sharded
        from ._shares import Share

        tracker = self._tracker
        tracker.loaders += 1
        share = Share(self.rank, self.world_size, even)
        result: Loader = sharded(
            loader, share, tracker.data_seed, tracker.loaders, lambda: self.iteration
        )
        tracker.note_set_up_call()
        return result

    def _built(self, things: Any) -> Built:
        """Records `things` as the trial built them, before a framework loads its own checkpoint."""
        return self._tracker.built(things)

    def _retune(self, name: str, things: Any, donor: Built, own: Built) -> None:
        """Writes the config's hyperparameters into `things`, after a framework has loaded them."""
        self._tracker.retune(name, things, donor, own)

    def _track_folder(self, name: str, write: Callable[[], Path]) -> Path | None:
        """Tracks the folder that a framework saves to. Returns the restored folder, if any."""
        restored = self.folder / f"restored-{name}"
        found = False

        def load(checkpoint: _core.Checkpoint) -> None:
            nonlocal found
            found = checkpoint.contains(name)
            if found and self.rank == 0:
                shutil.rmtree(restored, ignore_errors=True)
                checkpoint.get_folder(name, restored)
            self.mean(0)  # A barrier: the other ranks wait for rank 0's files.

        entered_at = self.iteration

        def save(checkpoint: _core.Checkpoint) -> None:
            # A framework that was restored with nothing left to train has saved nothing itself.
            is_untrained = found and self.iteration == entered_at
            checkpoint.put_folder(name, restored if is_untrained else write())

        self._tracker.names.add(name)
        self._native.track(save, load)
        return restored if found else None

    def _report(self, metrics: dict[str, float], last: bool) -> None:
        self._tracker.note_report()
        self.folder = self._native.folder  # The study's folder may have been moved.
        if not self._native.report(metrics, last):
            self._own_runs.excuse()
            raise Unwind

    def _close(self, metrics: dict[str, float] | None) -> None:
        self._tracker.close()
        self._native.close(metrics)

    def _numbers(self, metrics: Any) -> dict[str, float]:
        """The metrics as a flat dict of floats, without the values that are not one number."""
        if metrics is None:
            return {}
        if not isinstance(metrics, Mapping):
            return {self._native.metric: _number(metrics)}
        numbers = {}
        for name, value in flattened(metrics):
            try:
                numbers[name] = _number(value)
            except (TypeError, ValueError, RuntimeError):
                if name == self._native.metric and value is not None:
                    raise TypeError(f"the metric {name} must be one number: {value!r}") from None
        return numbers

    def _after_set_up_step(self) -> None:
        """Restores the generators, once a framework has loaded its checkpoint and is about to
        train.
        """
        self._tracker.resume_generators()


def _number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"expected a number, and found {value!r}")
    return float(value.detach() if hasattr(value, "detach") else value)
