"""The launcher of a study's Python trials: python -m corral._worker DIRECTORY TARGET

It imports PyTorch and the user's module once, and the ranks are forked from it.
"""

import contextlib
import gc
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import _core, _signals
from ._actors import session
from ._forking import SharedImport
from ._gpu_guard import gpus_guarded
from ._loading import describe, load_trainable
from ._shutdown import Shutdown
from ._trial import Trial, Unwind

if TYPE_CHECKING:
    from ._distributed import ProcessGroup

HAZARD = "CORRAL_FORK_HAZARD"
_EMPTY_LOOP = (
    "note: the trial was restored from a checkpoint, and its loop may have had nothing left to do; "
    "give the study stop: {iterations: N}, or track() what is used after the loop"
)


class Worker:
    """Loads the trainable and runs it in a rank.

    `start_over` replaces the launcher with one that imports nothing, for the given reason.
    """

    def __init__(self, target: str, start_over: Callable[[str], NoReturn]) -> None:
        self._target = target
        self._start_over = start_over
        self._trainable: Callable[..., Any] | None = None
        self._group: ProcessGroup | None = None
        self._directory = Path()
        self._import = SharedImport()
        self._shutdown = Shutdown()
        self._has_trained = False
        self._import_set_group_up = False

    def load_for_all_ranks(self) -> None:
        self._prepare_torch()
        with self._import.watching(self._start_over):
            self._load()
        self._shutdown.inherit(self._import.take_objects())

    def _load(self) -> Callable[..., Any]:
        if self._trainable is None:
            self._trainable = load_trainable(self._target)
            self._directory = Path.cwd()
            self._import_set_group_up = self._group is not None and self._group.is_customised
        return self._trainable

    def _prepare_torch(self) -> None:
        if self._group is None and importlib.util.find_spec("torch") is not None:
            from ._distributed import ProcessGroup

            self._group = ProcessGroup(lambda: self._start_over("called init_process_group"))
            # Building an optimizer or a DDP model imports it, which takes a second or more.
            importlib.import_module("torch._dynamo")
            _signals.filter_loader_workers()

    def train(self, native: _core.Trial) -> str | None:
        """Enters the trainable once. Returns the text of its failure, if it fails."""
        failure = None
        try:
            if not self._has_trained:
                self._has_trained = True
                self._import.make_own()
                self._shutdown.begin_rank({file.descriptor for file in self._import.files})
            variables = native.environment()
            os.environ.update(variables)
            self._prepare_torch()
            # This comes before the import, so that an import in this rank uses the rank's own GPU.
            if self._group is not None:
                self._group.enter(native, keep_settings=self._import_set_group_up)
            trainable = self._load()
            os.environ["CUDA_VISIBLE_DEVICES"] = variables["CUDA_VISIBLE_DEVICES"]
            os.chdir(self._directory)  # A warm rank's last trial may have changed directory.
            gc.collect()  # Garbage from the previous trial may hold GPU memory.
            if self._group is not None:
                self._group.release_memory()
            _enter(trainable, Trial(native))
        except BaseException as error:
            if not isinstance(error, Unwind):
                failure = describe(error)
            if self._group is not None and self._group.is_out_of_memory(error):
                native.note_out_of_memory()
            # The traceback's frames hold the DataLoaders, whose workers end once those are freed.
            traceback.clear_frames(error.__traceback__)
        session.stop()  # The trial's helpers are about to end.
        self._shutdown.flush_files()  # After a failure the rank is killed at once.
        return failure

    def finish(self) -> bool:
        """Begins the rank's shutdown. Says whether the interpreter must be finalised next."""
        if not self._has_trained:
            return False  # This rank only checked the import, so it must not run exit handlers.
        must_finalise = self._shutdown.run()
        if self._group is not None:
            self._group.leave()
        if must_finalise:
            # The module's globals can then be collected, with all that they hold.
            self._trainable = None
            self._shutdown = Shutdown()
            gc.unfreeze()
        return must_finalise


def _enter(trainable: Callable[..., Any], trial: Trial) -> None:
    entered_at = trial.iteration
    try:
        with trial._own_runs.corrected_after(Unwind):
            outcome = trainable(trial)
    except SystemExit as exit:
        # Lightning raises a subclass with no code on SIGTERM.
        if exit.code or type(exit) is not SystemExit:
            raise
        outcome = None
    except UnboundLocalError as error:
        if 0 < entered_at == trial.iteration:
            raise _core.InvalidInput(f"{describe(error)}\n{_EMPTY_LOOP}") from None
        raise
    if inspect.isclass(trainable):
        _step_until_stopped(outcome, trial)
    else:
        trial._close(_last_report(outcome, trial))


def _last_report(outcome: Any, trial: Trial) -> dict[str, float] | None:
    """The metrics in the trainable's return value, if it has any.

    Another kind of value, such as a model, is an error only if the trial has never reported.
    """
    if outcome is None:
        return None
    try:
        if isinstance(outcome, Mapping) or hasattr(outcome, "__float__"):
            return trial._numbers(outcome)
        raise TypeError(
            f"the trainable returned a {type(outcome).__name__}; "
            "return a number, a dict of metrics, or nothing"
        )
    except (TypeError, ValueError, RuntimeError):
        if trial.iteration == 0:
            raise
        return None


def _step_until_stopped(instance: Any, trial: Trial) -> None:
    if hasattr(instance, "load_state_dict"):
        trial.track(trainable=instance)
    while True:
        metrics = trial._numbers(instance.step())
        trial._report(metrics, last=hasattr(instance, "done") and bool(instance.done()))


@contextlib.contextmanager
def _role_hidden() -> Iterator[None]:
    """Hides corral's role variables from processes that the user's module starts on import."""
    hidden = {name: os.environ.pop(name) for name in ("CORRAL_ROLE", "CORRAL_CHANNEL")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def main() -> None:
    _signals.outlive_warnings()
    directory, target = sys.argv[1:]
    started_with = dict(os.environ)
    hazard = os.environ.get(HAZARD, "")
    load_error = ""
    imports_once = not hazard and os.environ.get("CORRAL_ROLE") == "launcher"
    started_in = Path.cwd()

    def start_over(hazard: str) -> NoReturn:
        """Restarts as a launcher that imports nothing. Each rank then imports for itself."""
        os.chdir(started_in)
        os.execve(sys.executable, sys.orig_argv, started_with | {HAZARD: hazard})

    worker = Worker(target, start_over)
    os.dup2(2, 1)  # The driver's stdout is for results.
    try:
        os.chdir(directory)
        sys.path[0] = directory
        if imports_once:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # OpenBLAS would start threads.
            gpus = int(os.environ["CORRAL_TRIAL_GPUS"])
            with _role_hidden(), gpus_guarded(gpus, lambda: start_over("used a GPU")):
                worker.load_for_all_ranks()
    except BaseException as error:
        load_error = describe(error)
    if imports_once and not load_error and (hazard := _core.fork_hazard()):
        start_over(hazard)
    gc.freeze()  # Otherwise a rank's collections would copy every page of the launcher's.
    _core.serve(worker.train, worker.finish, load_error, hazard)


if __name__ == "__main__":
    main()
