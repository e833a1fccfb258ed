"""Sends a study to a tracker, from where it last left off: python -m corral.log_to TRACKER DIR"""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from ._callbacks import Update
from ._following import Cursor, pinned, wait_for_end
from ._state.tracker import flattened

__all__: list[str] = []

_RETRY_SECONDS = 5


class Mlflow:
    """`runs` has the id of each trial's run."""

    def __init__(self, folder: Path, runs: dict[str, str]) -> None:
        import mlflow

        self._client, self._entities = mlflow.MlflowClient(), mlflow.entities
        self._runs = runs
        self._open: set[str] = set()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", folder.name)
        found = self._client.get_experiment_by_name(name)
        self._experiment = found.experiment_id if found else self._client.create_experiment(name)

    def send(self, update: Update) -> None:
        run = self._run_of(update)
        if update.state == "running":
            now = int(time.time() * 1000)
            metrics = [
                self._entities.Metric(self._key(name), value, now, update.iteration)
                for name, value in update.metrics.items()
            ]
            self._client.log_batch(run, metrics=metrics)
            return
        self._client.set_tag(run, "corral.state", update.state)
        self._client.set_terminated(run, "FAILED" if update.state == "failed" else "FINISHED")
        self._open.remove(run)

    def close(self) -> None:
        for run in self._open:
            self._client.set_tag(run, "corral.state", "interrupted")
            self._client.set_terminated(run, "KILLED")

    def _run_of(self, update: Update) -> str:
        trial = str(update.trial)
        if trial not in self._runs:
            run = self._client.create_run(self._experiment, run_name=f"trial-{trial}").info.run_id
            config = flattened(update.config)
            params = [self._entities.Param(self._key(name), str(value)) for name, value in config]
            self._client.log_batch(run, params=params)
            self._runs[trial] = run
        elif self._runs[trial] not in self._open:
            self._client.update_run(self._runs[trial], status="RUNNING")
        self._open.add(self._runs[trial])
        return self._runs[trial]

    @staticmethod
    def _key(name: str) -> str:
        """MLflow refuses other characters."""
        return re.sub(r"[^\w\-. /]", "_", name)


class Wandb:
    """`runs` has the id of each trial's run."""

    def __init__(self, folder: Path, runs: dict[str, str]) -> None:
        import wandb

        self._wandb, self._folder, self._runs = wandb, folder, runs
        self._open: dict[int, Any] = {}

    def send(self, update: Update) -> None:
        if update.trial not in self._open:
            self._open[update.trial] = self._start(update)
        if update.state == "running":
            self._open[update.trial].log({"iteration": update.iteration} | update.metrics)
        else:
            self._finish(self._open.pop(update.trial), update.state)

    def close(self) -> None:
        for run in self._open.values():
            self._finish(run, "interrupted")

    def _start(self, update: Update) -> Any:
        run = self._wandb.init(
            id=self._runs.setdefault(str(update.trial), os.urandom(6).hex()),
            name=f"trial-{update.trial}",
            group=os.environ.get("WANDB_RUN_GROUP", self._folder.name),
            config=update.config,
            dir=os.environ.get("WANDB_DIR", self._folder / "trackers"),
            resume="allow",
            reinit="create_new",
            # The console and the machine's load would be this process's, and not the trial's.
            settings=self._wandb.Settings(silent=True, console="off", x_disable_stats=True),
        )
        run.define_metric("*", step_metric="iteration")
        return run

    @staticmethod
    def _finish(run: Any, state: str) -> None:
        run.summary["corral/state"] = state
        run.finish(exit_code=int(state == "failed"))


_TRACKERS: dict[str, type[Mlflow | Wandb]] = {"mlflow": Mlflow, "wandb": Wandb}


class Sender:
    """Keeps what it has sent in DIR/trackers, so that a resumed study goes on in the same runs."""

    def __init__(self, name: str, folder: Path) -> None:
        self._kind, self._folder = _TRACKERS[name], folder
        self._file = folder / "trackers" / f"{name}.json"
        self._file.parent.mkdir(exist_ok=True)
        stored = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._runs: dict[str, str] = stored.pop("runs", {})
        self._cursor = Cursor(**stored)
        self.tracker: Mlflow | Wandb | None = None

    def catch_up(self) -> bool:
        """Returns whether there was anything to send."""
        self.tracker = self.tracker or self._kind(self._folder.resolve(), self._runs)
        saved_at, has_sent = time.monotonic(), False
        try:
            for update in self._cursor.advance(self._folder):
                # A sender that is too slow is killed, and must not then repeat all that it sent.
                if time.monotonic() - saved_at > 1:
                    self._save()
                    saved_at = time.monotonic()
                has_sent = True
                self.tracker.send(update)
        finally:
            if has_sent:
                self._save()
        return has_sent

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(vars(self._cursor) | {"runs": self._runs}))
        draft.replace(self._file)


def main() -> None:
    parser = argparse.ArgumentParser("python -m corral.log_to")
    parser.add_argument("tracker", choices=_TRACKERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--follow", action="store_true", help="go on until stdin closes")
    given = parser.parse_args()
    if not (given.folder / "study.db").exists():
        parser.error(f"{given.folder} holds no study")

    sender, last_problem = Sender(given.tracker, pinned(given.folder)), ""
    while True:
        is_last = not given.follow or wait_for_end()
        try:
            if not sender.catch_up() and not given.follow:
                print(
                    "There is nothing new to send. To send the whole study again, as to another "
                    f"server, first delete {given.folder}/trackers/{given.tracker}.json",
                    file=sys.stderr,
                )
        except Exception as error:
            if (problem := f"{type(error).__name__}: {error}") != last_problem:
                print(f"warning: cannot log to {given.tracker}: {problem}", file=sys.stderr)
            last_problem = problem
            if is_last or isinstance(error, ImportError):
                sys.exit(1)
            wait_for_end(_RETRY_SECONDS)
        if is_last and sender.tracker is not None:
            return sender.tracker.close()


if __name__ == "__main__":
    main()
