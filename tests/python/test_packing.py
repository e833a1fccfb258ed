"""Several trials on one GPU. ctest runs these on a stand-in node with one GPU of 8 GiB."""

import sys
import threading
import time

import pytest
import torch
from support import ON_STAND_IN, eventually, rows, run, succeeded

import corral

pytestmark = pytest.mark.skipif(not ON_STAND_IN, reason="run it with scripts/stand-in")

SCRIPT = """
import sys, torch
held = torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
print('corral: {"score": 1}')
"""


def take(megabytes, trial):
    return torch.empty(megabytes << 20, dtype=torch.uint8, device=trial.device)


def most_at_once(out):
    attempts = rows(out, "SELECT began, ended FROM attempts")
    return max(sum(a["began"] <= b["began"] < a["ended"] for a in attempts) for b in attempts)


def sizes(*megabytes):
    space = {"megabytes": corral.integer(100, 8000), "lr": corral.uniform(0, 1)}
    initial = [{"megabytes": size} for size in megabytes]
    return {"space": space, "initial": initial, "trials": len(initial), "simulate": 1}


def test_the_trial_that_overruns_its_share_is_the_one_that_runs_again_alone(tmp_path):
    def train(trial):
        held = take(trial.config["megabytes"], trial)
        trial.report(held.numel())

    result = succeeded(run(train, tmp_path, resources={"gpus": 0.25}, **sizes(1500, 1600, 1500)))
    assert [trial.attempts for trial in result.trials] == [1, 2, 1]
    shares = rows(tmp_path, "SELECT gpu_share FROM attempts WHERE trial = 1 ORDER BY number")
    assert [row["gpu_share"] for row in shares] == [0.25, 1]


def test_a_command_is_capped_too_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('my own has run')")
    keys = {"command": [sys.executable, "-c", SCRIPT, "{megabytes}"]}
    keys |= {"env": {"PYTHONPATH": str(tmp_path)}, "resources": {"gpus": 0.25}}
    result = succeeded(run(None, tmp_path / "out", **keys, **sizes(1500, 1600)))
    assert [trial.attempts for trial in result.trials] == [1, 2]
    assert "my own has run" in (tmp_path / "out/trials/0/rank-0.log").read_text()


def test_auto_packs_trials_of_different_sizes_and_none_runs_out_of_memory(tmp_path):
    def train(trial):
        weights = take(trial.config["megabytes"], trial)
        trial.track(state={})
        for _ in range(trial.iteration, 30):
            time.sleep(0.1)
            # An evaluation's peak has passed by the time of the report.
            take(trial.config["megabytes"], trial)
            torch.cuda.empty_cache()
            trial.report(weights.numel())

    keys = sizes(400, 200, 400, 300, 100, 200, 400, 300, 3000, 200, 100)
    result = succeeded(run(train, tmp_path, pack="auto", **keys))
    assert [trial.attempts for trial in result.trials] == [1] * 11
    assert most_at_once(tmp_path) >= 3
    attempts = rows(tmp_path, "SELECT * FROM attempts ORDER BY trial")
    assert attempts[8]["began"] >= max(each["ended"] for each in attempts[:8]), "measured alone"


def test_a_study_is_steered_from_python(tmp_path):
    def train(trial):
        while not (tmp_path / "release").exists():
            time.sleep(0.05)
            trial.report(0)

    changes = []

    def steer():
        try:
            eventually(lambda: corral.load(tmp_path / "out").trials[0:1])
            with pytest.raises(corral.InvalidInput, match="seed cannot change"):
                corral.steer(tmp_path / "out", seed=3)
            changes.extend(
                corral.steer(tmp_path / "out", add={"megabytes": 777}, timeout={"trial": 900})
            )
        finally:
            (tmp_path / "release").touch()

    steering = threading.Thread(target=steer)
    steering.start()
    result = run(train, tmp_path / "out", keep_gpus=True, min_stay=5, **sizes(100))
    steering.join()
    assert changes[:2] == ["timeout.trial: null -> 900.0", "trials: 1 -> 2"]
    assert result.trials[1].config["megabytes"] == 777
