"""One rank's view of its trial."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

from . import _codec, _core, _state
from ._result import flattened

Loader = TypeVar("Loader")

_GENERATORS = "corral-generators"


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

        self._names: set[str] = set()
        self._data_seed = self.seed
        self._loaders = 0
        self._restored_generators: Mapping[str, Any] | None = None
        _state.seed_generators((native.seed + self.rank) % 2**63)
        native.track(self._save_generators, self._load_generators)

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

        Each has `state_dict` and `load_state_dict`, or is a dict or a list. Optimizers and
        schedulers keep the hyperparameters that they were built with.
        """
        for name, thing in things.items():
            self._track(name, thing, per_rank)
        self._after_set_up_step()

    def ddp(self, model: Any, **options: Any) -> Any:
        """Moves the model to the device, and wraps it in DistributedDataParallel."""
        from torch.nn.parallel import DistributedDataParallel

        devices = None if self.device == "cpu" else [self.device]
        return DistributedDataParallel(model.to(self.device), device_ids=devices, **options)

    def shard(self, loader: Loader, *, even: bool = True) -> Loader:
        """A DataLoader like this one, for this rank's share of the data. It reshuffles by itself.

        A few samples are repeated to give every rank the same number of steps. For evaluation,
        `even=False` gives each sample once.
        """
        from ._data import sharded
        from ._shares import Share

        self._loaders += 1
        share = Share(self.rank, self.world_size, even)
        result: Loader = sharded(
            loader, share, self._data_seed, self._loaders, lambda: self.iteration
        )
        self._after_set_up_step()
        return result

    def _track(self, name: str, thing: Any, per_rank: bool) -> None:
        _state.prepare(name, thing)
        self._names.add(name)

        def save(checkpoint: _core.Checkpoint) -> None:
            # On every rank, since the state of a sharded model is gathered from all.
            state = _state.state_of(thing)
            if per_rank or self.rank == 0:
                _put(checkpoint, name, state, per_rank)

        def load(checkpoint: _core.Checkpoint) -> None:
            # On the GPU, a second copy of the weights might not fit.
            on_host = _state.copied_in_place(thing)
            _state.load_state(thing, _codec.decode(name, checkpoint.get, self._place, on_host))

        self._native.track(save, load)

    def _place(self, saved: str) -> str:
        """Only a rank that has its trial's GPUs to itself may have used several."""
        if self.device == "cpu" or self.world_size > 1:
            return self.device
        import torch

        return f"cuda:{(torch.device(saved).index or 0) % torch.cuda.device_count()}"

    def _track_folder(self, name: str, write: Callable[[], Path]) -> Path | None:
        """For a library that saves by itself. Gives the restored folder, if there is one."""
        restored = self.folder / f"restored-{name}"
        found = False

        def load(checkpoint: _core.Checkpoint) -> None:
            nonlocal found
            found = checkpoint.contains(name)
            if found and self.rank == 0:
                shutil.rmtree(restored, ignore_errors=True)
                checkpoint.get_folder(name, restored)
            self.mean(0)  # The others wait for the files.

        entered_at = self.iteration

        def save(checkpoint: _core.Checkpoint) -> None:
            # A library that was restored with nothing left to train has nothing of its own to save.
            is_untrained = found and self.iteration == entered_at
            checkpoint.put_folder(name, restored if is_untrained else write())

        self._names.add(name)
        self._native.track(save, load)
        return restored if found else None

    def _report(self, metrics: dict[str, float], last: bool) -> None:
        self._restored_generators = None
        if not self._native.report(metrics, last):
            raise Unwind

    def _numbers(self, metrics: Any) -> dict[str, float]:
        """Leaves out what is not one number."""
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

    def _save_generators(self, checkpoint: _core.Checkpoint) -> None:
        # A trial that tracks nothing must be seen to have no state.
        if self._names:
            states = _state.generator_states(self.device != "cpu") | {"data": self._data_seed}
            _put(checkpoint, _GENERATORS, states, per_rank=True)

    def _load_generators(self, checkpoint: _core.Checkpoint) -> None:
        if checkpoint.contains(_GENERATORS):
            states = self._restored_generators = _codec.decode(_GENERATORS, checkpoint.get)
            self._data_seed = states["data"]

    def _after_set_up_step(self) -> None:
        """Setting up draws numbers too. Training is to go on with the very next ones."""
        if self._restored_generators is not None:
            _state.set_generator_states(self._restored_generators, self.device != "cpu")


def _number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"expected a number, and found {value!r}")
    return float(value.detach() if hasattr(value, "detach") else value)


def _put(checkpoint: _core.Checkpoint, name: str, state: Any, per_rank: bool) -> None:
    for path, size, fill in _codec.encode(name, state):
        checkpoint.put(path, per_rank, size, fill)
