"""Runs Hugging Face's Trainer as a trial.

callback = CorralCallback(trial)
arguments = TrainingArguments(output_dir=trial.folder, eval_strategy="epoch")
Trainer(model, arguments, callbacks=[callback], ...).train(callback.checkpoint)
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from ._frameworks import NO_DEEPSPEED, Retuner, adopt_file, check_group, intercept, warn
from ._trial import Trial

_ONCE_SET_ASIDE = "optimizer.pt", "scheduler.pt"
"""An older corral renamed these in a restored folder, and could save that folder again."""


class CorralCallback(TrainerCallback):
    """Reports after each evaluation. The Trainer saves then, and corral takes that folder."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._trainer: Trainer | None = None
        self._metrics: dict[str, Any] | None = None
        self._wanted_by_trainer = False
        self._saved: list[Path] = []
        self._removable: set[Path] = set()
        """The folders that were saved only for corral."""
        self._restored = trial._track_folder("trainer", self._latest)
        """None once training has gone on from it."""
        self._retuner = Retuner(trial, self._restored)
        self.checkpoint: str | None = None if self._restored is None else str(self._restored)
        """For `Trainer.train(resume_from_checkpoint=...)`. None at a fresh start."""
        if self._restored is not None:
            for name in _ONCE_SET_ASIDE if trial.rank == 0 else ():
                if (self._restored / f"corral-{name}").exists():
                    (self._restored / f"corral-{name}").rename(self._restored / name)
            trial.mean(0)

    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        _refuse_deepspeed(args)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        self._check(args)
        if self._restored is not None and state.global_step == 0:
            raise RuntimeError("the trial is being restored; give train() callback.checkpoint")
        if state.global_step == 0:
            self._retuner.see_model(model=parts["model"])
            self._retuner.see_optimizers([parts["optimizer"]], [parts["lr_scheduler"]])
        if self._restored is not None:
            self._go_on(self._restored, args, state)
            self._restored = None

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        self._metrics = None  # Of an evaluation before training, after which nothing is saved.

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
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self._saved.append(folder)
        self._retuner.save(folder, batch=_batch_of(args), stops=control.should_training_stop)
        self._removable.discard(folder)
        self._remove_spare_folders(state)
        if metrics is not None:
            if not self._wanted_by_trainer:
                self._removable.add(folder)
            self._trial.report(metrics, step=state.global_step)

    def _check(self, args: TrainingArguments) -> None:
        _refuse_deepspeed(args)
        if not Path(args.output_dir).resolve().is_relative_to(self._trial.folder.resolve()):
            raise ValueError(
                "trials would overwrite each other's files; set output_dir=trial.folder"
            )
        if args.eval_strategy == "no" or args.save_strategy == "best":
            raise ValueError(
                "corral reports and saves at each evaluation; set eval_strategy to 'epoch' or "
                "'steps', and save_strategy to anything but 'best'"
            )
        remedy = "import corral.huggingface before you make the TrainingArguments"
        check_group(self._trial, args.world_size, remedy)
        if args.save_only_model:
            warn(self._trial, "a restore would start the optimizer anew; leave out save_only_model")

    def _before_model_is_loaded(self, trainer: Trainer) -> None:
        self._retuner.see_model(model=trainer.model)

    def _before_optimizer_is_loaded(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._retuner.see_optimizers([trainer.optimizer], [trainer.lr_scheduler])

    def _go_on(self, restored: Path, args: TrainingArguments, state: TrainerState) -> None:
        """Corrects what the Trainer has loaded, and adds what it has left out."""
        if self._trainer is None:
            raise RuntimeError(
                "corral has not seen the optimizer before it was loaded; have your Trainer's "
                "_load_optimizer_and_scheduler call that of its base class"
            )
        notes = self._retuner.notes
        has_stopped = notes.get("stops") and not self._retuner.is_config_changed
        self._retuner.write_back()
        state.compute_steps(args, state.max_steps)  # It has loaded the donor's eval_steps.
        if notes.get("batch", _batch_of(args)) != _batch_of(args):
            warn(
                self._trial,
                "the batch size has changed and the Trainer counts in steps, so it goes on in "
                "another epoch; give it max_steps, and evaluate by steps",
            )
        if not args.restore_callback_states_from_checkpoint:
            _restore_callbacks(self._trainer, state)
        self._adopt_best_folder(restored, args, state)
        if has_stopped or state.global_step >= state.max_steps:
            _skip_training(self._trainer)

    def _adopt_best_folder(
        self, restored: Path, args: TrainingArguments, state: TrainerState
    ) -> None:
        """A clone's best model so far is in its donor's folder, which the donor may delete."""
        if not args.load_best_model_at_end or not state.best_global_step:
            return
        target = Path(args.output_dir, f"checkpoint-{state.best_global_step}")
        is_latest = state.best_global_step == state.global_step
        source = restored if is_latest else state.best_model_checkpoint
        if source is not None and (
            Path(source) == target or adopt_file(self._trial, Path(source), target)
        ):
            state.best_model_checkpoint = str(target)
        else:
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
            warn(self._trial, "the best model before the restore is gone; raise save_total_limit")

    def _remove_spare_folders(self, state: TrainerState) -> None:
        spare = self._removable - {Path(state.best_model_checkpoint or "")}
        self._removable -= spare
        for folder in spare if self._trial.rank == 0 else ():
            shutil.rmtree(folder, ignore_errors=True)

    def _latest(self) -> Path:
        """When training ends, save_total_limit may leave only the best folder, or there is none."""
        empty = self._trial.folder / "saving-trainer"
        found = next(filter(Path.exists, reversed(self._saved)), empty)
        if found == empty:
            empty.mkdir(exist_ok=True)
        return found


def _batch_of(args: TrainingArguments) -> int:
    return int(args.train_batch_size * args.gradient_accumulation_steps * args.world_size)


def _refuse_deepspeed(args: TrainingArguments) -> None:
    if args.deepspeed or getattr(args, "deepspeed_plugin", None) is not None:
        raise ValueError(NO_DEEPSPEED)


def _restore_callbacks(trainer: Trainer, state: TrainerState) -> None:
    """Gives each its counters, such as early stopping's. Its arguments stay as they were built."""
    for name, saved in state.stateful_callbacks.items():
        own = [
            callback
            for callback in trainer.callback_handler.callbacks
            if isinstance(callback, ExportableState) and type(callback).__name__ == name
        ]
        # For several of one class, the Trainer appends their states at every save.
        latest = saved[-len(own) :] if isinstance(saved, list) else [saved]
        for callback, each in zip(own, latest, strict=False):
            vars(callback).update(each.get("attributes", {}))


def _skip_training(trainer: Trainer) -> None:
    """The Trainer asks whether to stop only after a step, so a finished one would take another."""

    def run_epoch(*arguments: Any, **options: Any) -> None:
        del trainer._run_epoch
        trainer.control.should_training_stop = True

    trainer._run_epoch = run_epoch


def _announce(method: str, hook: Callable[[CorralCallback, Trainer], None]) -> None:
    """The Trainer loads a checkpoint before it calls any callback, so this adds a hook."""

    def around(load: Callable[..., Any], trainer: Trainer, *arguments: Any, **options: Any) -> Any:
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, CorralCallback):
                hook(callback, trainer)
        return load(trainer, *arguments, **options)

    intercept(Trainer, method, around)


def _join_cpu_ranks(post_init: Callable[..., None], args: TrainingArguments) -> None:
    """Without `use_cpu`, Accelerate ignores the process group of ranks that have no GPU."""
    if os.environ.get("CORRAL_DEVICE") == "cpu":
        args.use_cpu = True
    post_init(args)


_announce("_load_from_checkpoint", CorralCallback._before_model_is_loaded)
_announce("_load_optimizer_and_scheduler", CorralCallback._before_optimizer_is_loaded)
intercept(TrainingArguments, "__post_init__", _join_cpu_ranks)
