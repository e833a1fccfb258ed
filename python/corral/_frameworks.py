"""What the Lightning and Hugging Face callbacks share.

The library saves and loads all of its state. A record of what the trial built lies in its folder,
and shows a restored trial which of the loaded values a changed config replaces.
"""

import copy
import functools
import pickle
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ._state import legacy
from ._state.optimizers import group_values
from ._state.registry import unwrapped
from ._state.retuning import Built
from ._trial import Trial

_RECORD = "corral.pickle"
_MODEL, _OPTIMIZATION = "model", "optimization"

NO_DEEPSPEED = (
    "corral cannot restore a DeepSpeed trial faithfully, or change its hyperparameters; use FSDP, "
    "or run the script as a command trial"
)


def intercept(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, a call of the method `name` calls `around(method, ...)`."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def intercepted(*arguments: Any, **options: Any) -> Any:
        return around(method, *arguments, **options)

    setattr(owner, name, intercepted)


def warn(trial: Trial, text: str) -> None:
    if trial.rank == 0:
        trial._native.warn(text)


def check_group(trial: Trial, world_size: int, remedy: str) -> None:
    """`world_size` is the number of processes that the library believes it has."""
    if world_size != trial.world_size:
        warn(
            trial,
            f"the trial has {trial.world_size} ranks and its Trainer counts {world_size}, so they "
            f"do not train one model together; {remedy}",
        )


def adopt_file(trial: Trial, source: Path, target: Path) -> bool:
    """Copies a file or a folder that another trial may delete at any time. All ranks must call it.

    It gives False if that has happened already.
    """
    is_copied = False
    if trial.rank == 0:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target)
            else:
                shutil.copyfile(source, target)
            is_copied = True
        except (FileNotFoundError, shutil.Error):
            shutil.rmtree(target, ignore_errors=True)
    return trial.mean(is_copied) > 0


class Retuner:
    """Is shown the Trainer's parts before the library loads them, and corrects them afterwards.

    `restored` is the library's folder from the checkpoint, or None at a fresh start.
    """

    def __init__(self, trial: Trial, restored: Path | None) -> None:
        self._trial = trial
        self._things: dict[str, dict[str, Any]] = {}
        self._built: dict[str, Built] = {}
        self._fresh: list[Any] = []
        self._donor: dict[str, Built] = {}
        self.notes: dict[str, Any] = {}
        """What the callback gave to the `save` that is being restored."""
        self.is_legacy = restored is not None and not (restored / _RECORD).exists()
        """Whether the checkpoint is from a version of corral that kept no record."""
        if restored is not None and not self.is_legacy:
            self._donor, self.notes = pickle.loads((restored / _RECORD).read_bytes())

    @property
    def has_seen_optimizers(self) -> bool:
        return _OPTIMIZATION in self._built

    @property
    def is_config_changed(self) -> bool:
        own = self._trial._built({})["config"]
        return any(donor["config"] != own for donor in self._donor.values())

    def see_model(self, **things: Any) -> None:
        """For the model, and whatever else the library loads along with it."""
        self._things[_MODEL] = things
        self._built[_MODEL] = self._trial._built(things)

    def see_optimizers(self, optimizers: Sequence[Any], schedulers: Sequence[Any]) -> None:
        things = {"optimizers": list(optimizers), "schedulers": list(schedulers)}
        self._things[_OPTIMIZATION] = things
        self._built[_OPTIMIZATION] = self._trial._built(things)
        if self.is_legacy:
            groups = [group_values(optimizer) for optimizer in optimizers]
            self._fresh = copy.deepcopy([groups, [each.state_dict() for each in schedulers]])

    def write_back(self) -> None:
        """Call it once the library has loaded everything. It acts only once."""
        if self.is_legacy and self._fresh:
            self._write_back_without_record()
        for name in sorted(self._donor.keys() & self._built.keys()):
            self._trial._retune("trainer", self._things[name], self._donor[name], self._built[name])
        self._donor, self.is_legacy = {}, False

    def save(self, folder: Path, **notes: Any) -> None:
        """Adds the record to the library's folder. Only rank 0 writes."""
        if self._trial.rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _RECORD).write_bytes(pickle.dumps((self._built, notes)))

    def _write_back_without_record(self) -> None:
        """Puts the hyperparameters back as built, and then takes only the loaded progress."""
        optimizers, schedulers = self._things[_OPTIMIZATION].values()
        things = [unwrapped(each) for each in (*optimizers, *schedulers)]
        loaded = [thing.state_dict() for thing in things]
        for optimizer, groups in zip(optimizers, self._fresh[0], strict=True):
            for group, values in zip(optimizer.param_groups, groups, strict=False):
                group.update(values)
        for scheduler, state in zip(schedulers, self._fresh[1], strict=True):
            scheduler.load_state_dict(state)
        for thing, state in zip(things, loaded, strict=True):
            legacy.load_state(thing, state)
