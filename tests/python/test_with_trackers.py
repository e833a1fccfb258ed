"""`log_to` and callbacks, and trials with runs of their own, with the real MLflow and wandb."""

import json
import subprocess
import sys

from adapters import finished, offline, require, wandb_runs
from support import command, eventually, node_flags, run, succeeded

import corral

require("mlflow", "wandb", isolated=True)

TRIALS = """
import os, time

def train(trial):
    trial.track(state={})
    for step in range(trial.iteration, 3):
        while trial.id == 0 and step == 2 and not os.path.exists("go"):
            time.sleep(0.01)
        trial.report({"loss": trial.config["x"] + step, "top@1": float("nan")})
    assert trial.config["x"] == 1

def tracked(trial):
    import mlflow, wandb
    with mlflow.start_run(), wandb.init():
        while True:
            trial.report(loss=1 / trial.config["x"])
"""
READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
def curve(run):
    return [point.value for point in client.get_metric_history(run.info.run_id, "loss")]
print(json.dumps(sorted([run.info.status, run.data.params, curve(run)] for run in runs)))
"""


def study_in(folder, monkeypatch, **keys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    (folder / "trials.py").write_text(TRIALS)
    study = {"python": "trials.py:train", "metric": "loss", "mode": "min", "search": "grid"}
    (folder / "study.json").write_text(
        json.dumps(study | {"space": {"x": {"choice": [1, 2]}}} | keys)
    )
    return command("run", "study.json", "--out", "out", *node_flags(4))


def mlflow_runs(folder):
    return json.loads(finished(offline(sys.executable, "-c", READ_MLFLOW), folder).stdout)


def test_each_trial_has_one_run_although_the_driver_is_killed(tmp_path, monkeypatch):
    line = study_in(tmp_path, monkeypatch, log_to=["mlflow", "wandb"], resources={"gpus": 2})
    sent = [tmp_path / f"out/trackers/{name}.json" for name in ("mlflow", "wandb")]
    with subprocess.Popen(offline(*line), cwd=tmp_path) as driver:
        eventually(lambda: all(f.exists() and json.loads(f.read_text())["ends"] for f in sent))
        driver.kill()
    eventually(lambda: corral.load(tmp_path / "out").state == "died")
    (tmp_path / "go").touch()
    finished(offline(*command("resume", "out")), tmp_path, 1)
    for name in ("mlflow", "wandb"):  # On a busy machine, one may not have caught up in time.
        finished(offline(sys.executable, "-m", "corral.log_to", name, "out"), tmp_path)

    failed, completed = mlflow_runs(tmp_path)
    assert failed == ["FAILED", {"x": "2"}, [2, 3, 4]]
    assert completed[:2] == ["FINISHED", {"x": "1"}] and set(completed[2]) == {1, 2, 3}
    runs = wandb_runs(tmp_path)
    ends = {(run["config"]["x"], run["summary"].get("corral/state"), run["exit"]) for run in runs}
    assert ends >= {(1, "completed", 0), (2, "failed", 1)}
    assert {row["loss"] for run in runs if run["config"]["x"] == 2 for row in run["rows"]} == {
        2,
        3,
        4,
    }


def test_a_tracker_that_is_down_holds_nothing_up_and_gets_the_study_later(tmp_path, monkeypatch):
    line = study_in(tmp_path, monkeypatch, log_to="mlflow", space={"x": 1})
    (tmp_path / "go").touch()
    down = {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    assert "-m corral.log_to mlflow" in finished(offline(*line), tmp_path, **down).stderr
    finished(offline(sys.executable, "-m", "corral.log_to", "mlflow", "out"), tmp_path)
    again = finished(offline(sys.executable, "-m", "corral.log_to", "mlflow", "out"), tmp_path)
    assert "delete out/trackers/mlflow.json" in again.stderr
    assert mlflow_runs(tmp_path) == [["FINISHED", {"x": "1"}, [1, 2, 3]]]


def test_a_trial_that_corral_ends_is_no_crash_in_its_own_runs(tmp_path, monkeypatch):
    keys = {"python": "trials.py:tracked", "stop": {"iterations": 2}, "max_concurrent": 1}
    line = study_in(tmp_path, monkeypatch, space={"x": {"choice": [0, 1]}}, **keys)
    finished(offline(*line), tmp_path, 1)
    assert [run[0] for run in mlflow_runs(tmp_path)] == ["FAILED", "FINISHED"]
    assert sorted(run["exit"] for run in wandb_runs(tmp_path)) == [0, 1]


def test_callbacks_hear_everything_in_order_and_hold_nothing_up(tmp_path):
    heard = []

    class Slow(corral.Callback):
        def on_report(self, update):
            eventually(lambda: corral.load(tmp_path).state == "finished")
            heard.append((update.trial, update.iteration, update.metrics["score"], update.config))

        def on_end(self, update):
            heard.append((update.trial, update.state))
            raise ValueError("a callback's mistake ends nothing")

    def train(trial):
        trial.report(5)
        trial.report(4)

    succeeded(run(train, tmp_path, space={"x": 1}, callbacks=[Slow()]))
    corral.resume(tmp_path, trials=2, quiet=True, callbacks=[Slow()])
    events = (1, 5, {"x": 1}), (2, 4, {"x": 1}), ("completed",)
    assert heard == [(trial, *event) for trial in (0, 1) for event in events]
