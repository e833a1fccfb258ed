"""Runs a Lightning Trainer as a trial.

callback = CorralCallback(trial)
trainer = Trainer(callbacks=[callback], devices=trial.world_size, default_root_dir=trial.folder)
trainer.fit(module, data, ckpt_path=callback.checkpoint)
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DeepSpeedStrategy

from ._frameworks import NO_DEEPSPEED, Retuner, adopt_file, check_group, intercept
from ._lightning_loop import Loop, Position
from ._trial import Trial

_FILE = "last.ckpt"


def _position_file(folder: Path, rank: int) -> Path:
    return folder / f"corral-rank-{rank}.pt"


class CorralCallback(Callback):
    """Reports the logged metrics after each validation, and saves when corral asks.

    A trial that has no validation reports after each epoch.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._trainer: Trainer | None = None
        self._loop: Loop | None = None
        self._has_started = False
        restored = trial._track_folder("lightning", self._save)
        self._retuner = Retuner(trial, restored)
        self.checkpoint: Path | None = restored / _FILE if restored else None
        """For `Trainer.fit(ckpt_path=...)`. None at a fresh start."""
        # With devices="auto", Lightning takes all GPUs but one CPU, and each rank would be alone.
        CPUAccelerator.auto_device_count = staticmethod(lambda n=trial.world_size: n)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if isinstance(trainer.strategy, DeepSpeedStrategy):
            raise ValueError(NO_DEEPSPEED)
        check_group(self._trial, trainer.world_size, "give it devices=trial.world_size")
        # It must see the optimizers before a callback such as BaseFinetuning restores their groups.
        trainer.callbacks = [self, *(each for each in trainer.callbacks if each is not self)]
        if not self._is_own(trainer.default_root_dir):
            for saver in _savers_of(trainer):
                saver.dirpath = saver.dirpath or str(self._trial.folder / "checkpoints")
        if trainer is not self._trainer:
            self._trainer = trainer
            self._loop = Loop(
                self._trial, trainer, lambda: self in trainer.callbacks, self._start, self._report
            )
            intercept(trainer._checkpoint_connector, "_restore_modules_and_callbacks", self._load)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning builds DDP on a stream of its own, and does not wait for it before it trains.
        if trainer.strategy.root_device.type == "cuda":
            torch.cuda.synchronize(trainer.strategy.root_device)
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        self._retuner.see_optimizers(trainer.optimizers, schedulers)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # From a sharded checkpoint, every rank would load these onto rank 0's GPU.
        for key in ("callbacks", "lr_schedulers"):
            checkpoint[key] = move_data_to_device(checkpoint[key], "cpu")

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._is_restoring(trainer.ckpt_path):
            for saver in _savers_of(trainer):
                if state := checkpoint.get("callbacks", {}).get(saver.state_key):
                    self._adopt_best_files(state, saver)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loop is not None and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._loop.has_validated = True

    def _is_own(self, path: str) -> bool:
        return Path(path).resolve().is_relative_to(self._trial.folder.resolve())

    def _is_restoring(self, path: str | Path | None) -> bool:
        """Whether `path` is the trial's checkpoint, and training has yet to go on from it."""
        return path is not None and Path(path) == self.checkpoint and not self._has_started

    def _load(self, load: Callable[..., None], path: Any = None, *more: Any, **named: Any) -> None:
        """Lightning calls it with or without a checkpoint, once the model is complete."""
        trainer = self._trainer
        if trainer is not None and trainer.state.fn == "fit" and self in trainer.callbacks:
            self._retuner.see_model(
                model=trainer.strategy.model,
                datamodule=trainer.datamodule,
                callbacks={c.state_key: c for c in trainer.callbacks if c.state_dict()},
            )
        if self._is_restoring(path):
            # The trial wrote the file, and its hparams may be of any type.
            load(path, weights_only=False)
        else:
            load(path, *more, **named)

    def _adopt_best_files(self, state: dict[str, Any], saver: ModelCheckpoint) -> None:
        """Moves a ModelCheckpoint's saved state to the folder that it has now.

        A clone has another, and so has a retry under a logger. Lightning would then forget the
        scores, and take a file that its owner may delete for the best one.
        """
        if state["dirpath"] == saver.dirpath or "://" in f"{state['dirpath']}{saver.dirpath}":
            return
        moved = {}
        for path in sorted({state["best_model_path"], *state["best_k_models"]} - {""}):
            target = Path(saver.dirpath, Path(path).name)
            if adopt_file(self._trial, Path(path), target):
                moved[path] = str(target)
        scores = {moved[k]: score for k, score in state["best_k_models"].items() if k in moved}
        best_first = sorted(scores, key=scores.__getitem__, reverse=saver.mode == "max")
        latest = moved.get(state["best_model_path"], str(self.checkpoint))
        state.update(
            dirpath=saver.dirpath,
            best_k_models=scores,
            best_model_path=best_first[0] if scores else latest,
            best_model_score=scores[best_first[0]] if scores else None,
            kth_best_model_path=best_first[-1] if scores else "",
            kth_value=scores[best_first[-1]] if scores else saver.kth_value,
            last_model_path="",
        )

    def _start(self) -> None:
        assert self._trainer is not None and self._loop is not None
        if self.checkpoint is not None and not self._has_started:
            if self._trainer.ckpt_path is None:
                raise RuntimeError(
                    "the trial is being restored; give fit() ckpt_path=callback.checkpoint"
                )
            if self._is_restoring(self._trainer.ckpt_path):
                self._loop.resume(self._saved_position(self.checkpoint.parent))
            self._retuner.write_back()
        self._has_started = True

    def _saved_position(self, folder: Path) -> Position | None:
        files = (_position_file(folder, rank) for rank in (self._trial.rank, 0))
        file = next(filter(Path.exists, files), None)
        position: Position | None = torch.load(file, "cpu", weights_only=False) if file else None
        if position is not None and self._retuner.is_config_changed:
            position["should_stop"] = False  # That was decided for the donor's config.
        return position

    def _report(self, epoch: int) -> None:
        assert self._trainer is not None
        self._trial.report(self._trainer.callback_metrics, epoch=epoch)

    def _save(self) -> Path:
        folder = self._trial.folder / "saving-lightning"
        if self._trial.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
        self._retuner.save(folder)
        self._trial.mean(0)  # The others wait for the empty folder.
        if self._trainer is not None and self._loop is not None:
            self._trainer.save_checkpoint(folder / _FILE, weights_only=False)
            torch.save(self._loop.position(), _position_file(folder, self._trial.rank))
        self._trial.mean(0)  # Rank 0 takes every rank's files.
        return folder


def _savers_of(trainer: Trainer) -> list[ModelCheckpoint]:
    return [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]
