"""Runs a Lightning Trainer as a trial.

callback = CorralCallback(trial)
trainer = Trainer(callbacks=[callback], devices=trial.world_size, default_root_dir=trial.folder)
trainer.fit(module, data, ckpt_path=callback.checkpoint)
"""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from . import _state
from ._trial import Trial

_FILE = "last.ckpt"


# Lightning calls a Checkpoint after it has counted the epoch, so that a restore does not repeat it.
class CorralCallback(Checkpoint):
    """Reports the logged metrics after each epoch, and saves when corral asks."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._trainer: Trainer | None = None
        self._set_aside: dict[str, list[Any]] = {}
        restored = trial._track_folder("lightning", self._save)
        self.checkpoint: Path | None = restored / _FILE if restored else None
        """For `Trainer.fit(ckpt_path=...)`. None at a fresh start."""

    def on_load_checkpoint(
        self, _: Trainer, __: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.checkpoint is None:
            return  # It is one of the user's own, to start from.
        # Lightning would load the old learning rates with them, and undo a mutation.
        for key in ("optimizer_states", "lr_schedulers"):
            self._set_aside[key], checkpoint[key] = checkpoint[key], []

    def on_fit_start(self, trainer: Trainer, _: LightningModule) -> None:
        # Lightning builds DDP on a stream of its own, and does not wait for it before it trains.
        if trainer.strategy.root_device.type == "cuda":
            torch.cuda.synchronize(trainer.strategy.root_device)

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        self._trainer = trainer
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        for thing in [*trainer.optimizers, *schedulers]:
            _state.prepare("an optimizer or a scheduler", thing)
        if self.checkpoint is None:
            return
        if not self._set_aside:
            raise RuntimeError(
                "the trial is being restored; give fit() ckpt_path=callback.checkpoint"
            )
        states = [*self._set_aside["optimizer_states"], *self._set_aside["lr_schedulers"]]
        for thing, state in zip([*trainer.optimizers, *schedulers], states, strict=True):
            _state.load_state(thing, state)
        self._set_aside.clear()
        self._trial._after_set_up_step()

    def on_train_epoch_end(self, trainer: Trainer, _: LightningModule) -> None:
        # An epoch without validation would report an old score, or none.
        period = trainer.check_val_every_n_epoch or 1
        if not trainer.enable_validation or (trainer.current_epoch + 1) % period == 0:
            self._trial.report(trainer.callback_metrics, epoch=trainer.current_epoch + 1)

    def _save(self) -> Path:
        folder = self._trial.folder / "saving-lightning"
        if self._trainer is not None:
            self._trainer.save_checkpoint(folder / _FILE)
        return folder
