"""Stops Lightning's training loop for a report, and takes it up again exactly there.

No hook of Lightning's is called when an epoch or a batch is wholly done: plateau schedulers step
after the last one. Its own restart then leaves out that step, and begins the epoch's data anew. So
this file wraps the methods of one Trainer's loops, and is the only one that knows their insides.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch import Trainer

from ._frameworks import intercept, warn
from ._shares import generators_of
from ._state import generators
from ._state.libraries import is_instance
from ._trial import Trial

Position = dict[str, Any]
"""All that one rank needs to go on from a report, and that Lightning's checkpoint leaves out."""


class Loop:
    """Calls `on_start` before the first batch is read, and `on_report` with the epoch's number.

    `is_active` is false while another callback has borrowed the loop, as Lightning's Tuner does.
    """

    def __init__(
        self,
        trial: Trial,
        trainer: Trainer,
        is_active: Callable[[], bool],
        on_start: Callable[[], None],
        on_report: Callable[[int], None],
    ) -> None:
        self._trial = trial
        self._trainer = trainer
        self._fit = trainer.fit_loop
        self._epoch = trainer.fit_loop.epoch_loop
        self._on_start = on_start
        self._on_report = on_report
        self._resumed: Position | None = None
        self._sums: dict[str, Any] = {}
        self._built_flags: dict[tuple[str, str], bool] = {}
        self._at_start: dict[str, Any] = {}
        self._at_epoch: dict[str, Any] = {}
        self._is_mid_epoch: bool | None = None
        self.has_validated = False
        """Whether a validation has not been reported yet."""

        def while_active(step: Callable[..., None]) -> Callable[..., None]:
            def around(method: Callable[..., None], *arguments: Any) -> None:
                if is_active():
                    step(method, *arguments)
                else:
                    method(*arguments)

            return around

        intercept(self._fit, "run", while_active(self._run))
        intercept(self._fit, "on_run_start", while_active(self._start))
        intercept(self._fit, "on_advance_end", while_active(self._end_epoch))
        intercept(self._epoch, "reset", while_active(self._reset_epoch))
        intercept(self._epoch, "on_run_start", while_active(self._open_data))
        intercept(self._epoch, "on_advance_end", while_active(self._end_batch))

    def resume(self, position: Position | None) -> None:
        """Call it from `on_start`. Without a position, Lightning restarts in its own way."""
        self._resumed = position

    def position(self) -> Position | None:
        """None unless the loop is in `on_report`."""
        if self._is_mid_epoch is None:
            return None
        return {
            "is_mid_epoch": self._is_mid_epoch,
            "should_stop": self._trainer.should_stop,
            "reloaded_in": self._fit._last_train_dl_reload_epoch,
            "at_start": self._at_start,
            "at_epoch": self._at_epoch,
            "at_report": self._generators(),
            "logged": dict(self._trainer.callback_metrics),
            "sums": self._running_sums() if self._is_mid_epoch else {},
            "metrics": {name: (m.metric_state, m.update_count) for name, m in self._metrics()},
            "gradients": self._gradients(),
            "flags": dict(self._flags().items() - self._built_flags.items()),
        }

    def _run(self, run: Callable[[], None]) -> None:
        self._on_start()
        if self._resumed is not None:
            # The loader is built and the first epoch's order is drawn as they were then.
            generators.set_states(self._resumed["at_start"], self._is_on_gpu)
            self._trainer.should_stop |= self._resumed["should_stop"]
            self._trainer.callback_metrics.update(self._placed(self._resumed["logged"]))
        self._at_start = generators.get_states(self._is_on_gpu)
        run()
        self._resumed = None

    def _start(self, start: Callable[[], None]) -> None:
        start()
        self._built_flags = self._flags()
        if (position := self._resumed) is None:
            self._trial._after_set_up_step()
            return
        self._fit._last_train_dl_reload_epoch = position["reloaded_in"]
        self._sums = self._placed(position["sums"])
        self._restore_module(position)
        # Workers that persist draw their seed only once, and an unbroken run has started them.
        for loader in _loaders_of(self._epoch.val_loop):
            if getattr(loader, "persistent_workers", False) and loader._iterator is None:
                iter(loader)
        if not position["is_mid_epoch"]:
            self._end_restart()
            self._set_generators(position["at_report"])
            self._resumed = None

    def _restore_module(self, position: Position) -> None:
        for key, holder in self._flag_holders().items():
            if key in position["flags"]:
                setattr(holder, key[1], position["flags"][key])
        for name, metric in self._metrics():
            state, metric._update_count = position["metrics"].get(name, ({}, 0))
            vars(metric).update(move_data_to_device(state, metric.device), _computed=None)
        for name, parameter in self._trainer.lightning_module.named_parameters():
            if name in position["gradients"]:
                parameter.grad = position["gradients"][name].to(parameter.device)

    def _reset_epoch(self, reset: Callable[[], None]) -> None:
        if self._resumed is None:
            reset()
        else:
            self._end_restart()

    def _open_data(self, open_data: Callable[[Any], None], fetcher: Any) -> None:
        position, self._resumed = self._resumed, None
        if position is None:
            self._at_epoch = self._generators()
            open_data(fetcher)
            return
        self._at_epoch = position["at_epoch"]
        done = self._epoch.batch_progress.current.ready
        if all(hasattr(loader, "load_state_dict") for loader in _loaders_of(self._fit)):
            self._fit._resuming_from_checkpoint = True  # Lightning has opened them in their place.
            open_data(fetcher)
        elif hasattr(fetcher, "iterator_wrapper"):
            warn(self._trial, "a training_step that takes dataloader_iter begins its epoch anew")
            open_data(fetcher)
        else:
            self._set_generators(self._at_epoch)
            open_data(fetcher)
            fetcher.fetched -= done
            for _ in itertools.islice(_batches_of(fetcher), done):
                pass
        self._set_generators(position["at_report"])

    def _end_batch(self, end: Callable[[Any], None], fetcher: Any) -> None:
        self._add_saved_sums()
        end(fetcher)
        if self.has_validated and not self._epoch.done:
            self._report(self._trainer.current_epoch + 1, is_mid_epoch=True)

    def _end_epoch(self, end: Callable[[], None]) -> None:
        self._sums = {}
        end()
        if self.has_validated or not self._trainer.enable_validation:
            self._report(self._trainer.current_epoch, is_mid_epoch=False)

    def _report(self, epoch: int, is_mid_epoch: bool) -> None:
        self.has_validated, self._is_mid_epoch = False, is_mid_epoch
        try:
            self._on_report(epoch)
        finally:
            self._is_mid_epoch = None

    def _end_restart(self) -> None:
        """The loops then behave as if they had run all along."""
        for loop in (self._fit, self._epoch, self._epoch.val_loop):
            loop.on_iteration_done()

    @property
    def _is_on_gpu(self) -> bool:
        return bool(self._trainer.strategy.root_device.type == "cuda")

    def _placed(self, data: Any) -> Any:
        return move_data_to_device(data, self._trainer.strategy.root_device)

    def _own_generators(self) -> list[torch.Generator]:
        """Those that the training loaders were given."""
        return [
            generator
            for loader in _loaders_of(self._fit)
            for source in (loader, getattr(loader, "batch_sampler", None))
            for generator in generators_of(source)
        ]

    def _generators(self) -> dict[str, Any]:
        loaders = [generator.get_state() for generator in self._own_generators()]
        return generators.get_states(self._is_on_gpu) | {"loaders": loaders}

    def _set_generators(self, states: dict[str, Any]) -> None:
        generators.set_states(states, self._is_on_gpu)
        for generator, state in zip(self._own_generators(), states["loaders"], strict=False):
            generator.set_state(state)

    def _flag_holders(self) -> dict[tuple[str, str], Any]:
        """By their name and their flag's. Fine-tuning changes these as it unfreezes layers."""
        module = self._trainer.lightning_module
        holders = {(name, "training"): each for name, each in module.named_modules()}
        return holders | {(name, "requires_grad"): p for name, p in module.named_parameters()}

    def _flags(self) -> dict[tuple[str, str], bool]:
        return {key: getattr(holder, key[1]) for key, holder in self._flag_holders().items()}

    def _metrics(self) -> list[tuple[str, Any]]:
        """A module's state dict leaves out the state of its torchmetrics."""
        modules = self._trainer.lightning_module.named_modules()
        return [(name, m) for name, m in modules if is_instance(m, "torchmetrics", "Metric")]

    def _running_sums(self) -> dict[str, Any]:
        """Of what `self.log(on_epoch=True)` has been given in this epoch."""
        return self._sums | {
            key: result.metric_state
            for key, result in self._epoch._results.items()
            if result.is_tensor and result.meta.on_epoch and not result.has_reset
        }

    def _add_saved_sums(self) -> None:
        """Lightning makes each sum anew, when its name is first logged."""
        for key in self._sums.keys() & self._epoch._results.keys():
            result = self._epoch._results[key]
            is_extreme = result.meta.is_max_reduction or result.meta.is_min_reduction
            combine = result.meta.reduce_fx if is_extreme else torch.add
            for name, saved in self._sums.pop(key).items():
                own = getattr(result, name)
                setattr(result, name, combine(saved.to(own.device), own))
            result._computed = None

    def _gradients(self) -> dict[str, torch.Tensor]:
        """Those that have been accumulated for a step that comes after the report."""
        module = self._trainer.lightning_module
        is_accumulating = self._is_mid_epoch and self._epoch._should_accumulate()
        if not is_accumulating:
            return {}
        if self._trainer.strategy.restore_checkpoint_after_setup:  # The model is sharded.
            warn(
                self._trial,
                "a restore would lose the gradients that were accumulated before a validation; "
                "make val_check_interval a multiple of accumulate_grad_batches",
            )
            return {}
        return {name: p.grad for name, p in module.named_parameters() if p.grad is not None}


def _loaders_of(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def _batches_of(fetcher: Any) -> Iterator[Any]:
    """Calling iter() on a fetcher would open its loaders again."""
    with contextlib.suppress(StopIteration):
        while True:
            yield next(fetcher)
