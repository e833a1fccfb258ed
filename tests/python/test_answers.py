"""What users ask of a study: its front, its best, more training for them, and what mattered."""

import json
import math
import signal
import statistics
import subprocess

import pytest
from support import cli, command, eventually, reports, run, succeeded, without_torch

import corral

TRIALS = """
import math, os, random, time

def trades(trial):
    size = trial.config["size"]
    trial.report(accuracy=1 - 1 / size - 0.3 * trial.config["waste"])
    return {"latency": 10.0 * size}

def is_noisy(trial):
    trial.report(trial.config["x"] + random.Random(trial.seed).gauss(0, trial.config["x"]))

def counts(trial):
    state = {"steps": 0}
    trial.track(state=state)
    for _ in range(trial.iteration, trial.config.get("epochs", 10**6)):
        while os.path.exists(trial.folder / f"wait-{trial.iteration}"):
            time.sleep(0.01)
        state["steps"] += 1
        trial.report(trial.id + 1 / state["steps"])

def depends_on_lr(trial):
    for step in range(1, 9):
        distance = math.log10(trial.config["lr"]) - 1
        trial.report(distance**2 + 3 * trial.config["decay"] + 1 / step)
"""
TRADE_OFF = {
    "metric": ["accuracy", "latency"],
    "mode": ["max", "min"],
    "space": {"size": corral.choice([1, 2, 3]), "waste": corral.choice([0, 1])},
    "search": "grid",
}


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return without_torch(tmp_path_factory.mktemp("code"), TRIALS)


def test_the_front_and_the_best_hold_only_trials_that_meet_the_constraints(tmp_path, code):
    result = run(
        None, tmp_path, constraints={"latency": {"max": 20}}, **TRADE_OFF, **code("trades")
    )
    assert [t.config for t in result.front] == [{"size": size, "waste": 0} for size in (2, 1)]
    assert (result.best.value, result.best.values) == (0.5, {"latency": 20})
    assert [t.feasible for t in result.trials] == [t.config["size"] < 3 for t in result.trials]
    status = json.loads(cli("status", tmp_path, "--json").stdout)
    assert (status["front"], status["metric"]) == ([t.id for t in result.front], "accuracy")
    shown = cli("status", tmp_path).stdout
    assert "The front" in shown and shown.count("not met") == 2

    loosened = corral.resume(tmp_path, constraints={}, quiet=True)
    assert [t.config["size"] for t in loosened.front] == [3, 2, 1]
    with pytest.raises(corral.InvalidInput, match="cannot change"):
        corral.resume(tmp_path, mode=["max", "max"], quiet=True)


def test_a_constraint_that_none_meets_or_reports_is_explained(tmp_path, code):
    run(None, tmp_path, constraints={"latency": {"max": 5}}, **TRADE_OFF, **code("trades"))
    refused = cli("best", tmp_path)
    assert refused.returncode == 1
    assert "latency must be at most 5, and goes from 10 to 30" in refused.stderr
    mistyped = cli("resume", tmp_path, "--set", "constraints={latncy: {max: 5}}")
    assert mistyped.returncode == 1
    assert "'latncy' is not in any trial's latest report; they have: accuracy, l" in mistyped.stdout


def test_repeats_have_their_own_seeds_and_rank_by_their_mean(tmp_path, code):
    space = {"x": corral.choice([1, 2, 30])}
    result = run(None, tmp_path, space=space, search="grid", repeats=5, **code("is_noisy"))
    assert [t.config["x"] for t in result.trials] == [1] * 5 + [2] * 5 + [30] * 5
    scores = [[t.score for t in result.trials[first : first + 5]] for first in (0, 5, 10)]
    assert min(result.trials, key=lambda t: t.score).config["x"] == 30, "the luckiest seed"
    top = result.top(9)
    assert top[0] == result.best
    expected = sorted((statistics.mean(each), statistics.stdev(each)) for each in scores)
    assert [(best.value, best.spread) for best in top] == [pytest.approx(e) for e in expected]
    assert "the mean of 5 repeats" in cli("best", tmp_path).stdout
    listed = json.loads(cli("best", tmp_path, "--top", 2, "--json").stdout)
    assert [best["id"] for best in listed] == [best.id for best in top[:2]]
    assert len(cli("best", tmp_path, "--top", 2).stdout.splitlines()) == 3

    wider = corral.resume(tmp_path, space={"x": corral.choice([1, 2, 30, 4])}, quiet=True)
    assert [t.config["x"] for t in wider.trials[15:]] == [4] * 5
    with pytest.raises(corral.InvalidInput, match="repeats 5"):
        corral.resume(tmp_path, repeats=2, quiet=True)


def test_stopped_trials_are_extended_from_their_checkpoints_through_a_kill(tmp_path, code):
    keys = {"trials": 5, "policy": "asha", "max_concurrent": 1, "checkpoint": {"every": 1}}
    first = run(None, tmp_path, stop={"iterations": 4}, **keys, **code("counts"))
    assert [t.iterations for t in first.trials] == [4, 1, 1, 1, 1]
    refused = cli("resume", tmp_path, "--extend", 1)
    assert refused.returncode == 2 and "--set stop.iterations=8" in refused.stderr

    (tmp_path / "trials/1/wait-3").touch()
    line = command("resume", tmp_path, "--extend", 3, "--set", "stop.iterations=20")
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as driver:
        eventually(lambda: corral.load(tmp_path).trials[1].iterations == 3)
        driver.send_signal(signal.SIGKILL)
    (tmp_path / "trials/1/wait-3").unlink()
    trials = succeeded(corral.resume(tmp_path, quiet=True)).trials
    assert [t.state for t in trials] == ["completed"] * 3 + ["stopped"] * 2
    assert [t.load("state")["steps"] for t in trials] == [20, 20, 20, 1, 1]
    assert [row["iteration"] for row in reports(tmp_path) if row["trial"] == 2] == [*range(1, 21)]


def test_a_trial_that_ends_by_itself_is_extended_by_the_parameter_for_its_length(tmp_path, code):
    run(None, tmp_path, trials=2, space={"epochs": 3}, **code("counts"))
    for _ in range(2):
        in_vain = cli("resume", tmp_path, "--extend", 1, "--set", "stop.iterations=9")
        assert "trial 0: it ended by itself at iteration 3 again" in in_vain.stderr
    trials = succeeded(corral.resume(tmp_path, extend=1, space={"epochs": 5}, quiet=True)).trials
    assert [(t.iterations, t.load("state")["steps"]) for t in trials] == [(5, 5), (3, 3)]


def test_importance_uses_stopped_trials_and_points_out_an_edge(tmp_path, code):
    space = {
        "lr": corral.loguniform(1e-3, 1),
        "decay": corral.uniform(0, 1),
        "idle": corral.integer(1, 9),
    }
    keys = {"space": space, "policy": "asha", "initial": [{"lr": 1, "decay": 0.06, "idle": 5}]}
    few = run(None, tmp_path, trials=6, **keys, **code("depends_on_lr"))
    with pytest.raises(corral.Error, match="too few trials"):
        few.importance()
    refused = cli("importance", tmp_path, "--json")
    assert (refused.returncode, refused.stdout) == (1, "{}\n")

    result = corral.resume(tmp_path, trials=24, quiet=True)
    assert sum(t.state == "completed" for t in result.trials) < 10
    shares = result.importance()
    assert list(shares) == ["lr", "decay", "idle"] and math.isclose(sum(shares.values()), 1)
    assert json.loads(cli("importance", tmp_path, "--json").stdout) == shares
    assert "The best lr, 1, is at the upper edge" in cli("importance", tmp_path).stdout
