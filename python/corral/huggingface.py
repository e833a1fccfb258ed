"""Runs Hugging Face's Trainer as a trial.

callback = CorralCallback(trial)
arguments = TrainingArguments(output_dir=trial.folder, eval_strategy="epoch")
Trainer(model, arguments, callbacks=[callback], ...).train(callback.checkpoint)
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from . import _state
from ._trial import Trial

_SET_ASIDE = {"optimizer": "optimizer.pt", "lr_scheduler": "scheduler.pt"}


class CorralCallback(TrainerCallback):
    """Reports after each evaluation. The Trainer saves then, and corral takes that folder."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._metrics: dict[str, Any] | None = None
        self._latest = Path()
        self._wanted_by_trainer = False
        self._removable = False
        self._restored = trial._track_folder("trainer", lambda: self._latest)
        self.checkpoint: str | None = None if self._restored is None else str(self._restored)
        """For `Trainer.train(resume_from_checkpoint=...)`. None at a fresh start."""
        if self._restored is not None:
            # The Trainer would load the old learning rates with them, and undo a mutation.
            for file in _SET_ASIDE.values() if trial.rank == 0 else ():
                if (self._restored / file).exists():
                    (self._restored / file).rename(self._restored / f"corral-{file}")
            trial.mean(0)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        if not Path(args.output_dir).resolve().is_relative_to(self._trial.folder.resolve()):
            raise ValueError(
                "trials would overwrite each other's files; set output_dir=trial.folder"
            )
        if args.eval_strategy == "no" or args.save_strategy == "best":
            raise ValueError(
                "corral reports and saves at each evaluation; set eval_strategy to 'epoch' or "
                "'steps', and save_strategy to anything but 'best'"
            )
        for part in _SET_ASIDE:
            _state.prepare(part, parts[part])
        if self._restored is None:
            return
        if state.global_step == 0:
            raise RuntimeError("the trial is being restored; give train() callback.checkpoint")
        for part, name in _SET_ASIDE.items():
            if (file := self._restored / f"corral-{name}").exists():
                _state.load_state(parts[part], torch.load(file, "cpu", weights_only=True))

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        if self._metrics is None:  # There is one call for each of several evaluation sets.
            self._metrics, self._wanted_by_trainer = {}, control.should_save
        self._metrics |= parts["metrics"]
        control.should_save = True

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        metrics, self._metrics = self._metrics, None
        if metrics is None:
            return
        self._remove_latest()
        self._latest = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self._removable = not self._wanted_by_trainer
        self._trial.report(metrics, step=state.global_step)

    def _remove_latest(self) -> None:
        """If it was saved only for corral. The last one stays, for the trial's final checkpoint."""
        if self._removable and self._trial.rank == 0:
            shutil.rmtree(self._latest, ignore_errors=True)
