"""`corral.optuna.optimize`, with the real Optuna."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from adapters import MIGRATING, finished, require
from support import ON_STAND_IN, eventually

import corral

require("optuna")
import optuna  # noqa: E402

NODE = {"devices": "0-3"} if ON_STAND_IN else {"simulate": 4}


def optimize(study, objective, n_trials, out, **keys):
    return corral.optuna.optimize(study, objective, n_trials, out=out, quiet=True, **NODE, **keys)


def bowl(trial):
    x = trial.suggest_float("x", -3, 3)
    if trial.suggest_categorical("kind", ["plain", None]):
        x += trial.suggest_int("shift", 0, 2)
    for step in range(4):
        trial.report(x * x + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    trial.set_user_attr("twice", 2 * x)
    return x * x


def test_two_rounds_on_two_ranks_give_what_study_optimize_gives(tmp_path):
    def new_study():
        sampler = optuna.samplers.TPESampler(seed=1, n_startup_trials=3)
        return optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(2))

    def objective(trial):
        import torch.distributed as dist

        try:
            return bowl(trial)
        finally:
            seen = [None, None]
            dist.all_gather_object(seen, (trial.params, sys.exc_info()[0]))
            assert seen[0] == seen[1]

    def record(study):
        return [
            (t.state, t.params, t.values, t.intermediate_values, t.user_attrs) for t in study.trials
        ]

    theirs, ours, heard = new_study(), new_study(), []
    theirs.optimize(bowl, 10)
    keys = {
        "resources": {"gpus": 2},
        "n_jobs": 1,
        "callbacks": [lambda _, t: heard.append(t.number)],
    }
    optimize(ours, objective, 6, tmp_path, **keys)
    result = optimize(ours, objective, 4, tmp_path, **keys)
    assert record(ours) == record(theirs)
    assert heard == list(range(10))
    states = {"COMPLETE": "completed", "PRUNED": "stopped"}
    assert [t.state for t in result.trials] == [states[t.state.name] for t in ours.trials]
    assert {t.state for t in result.trials} == {"completed", "stopped"}
    assert result.best.value == ours.best_value


def test_trials_have_their_own_gpus_and_a_killed_rank_fails_only_its_trial(tmp_path):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_user_attr("gpus", os.environ["CORRAL_GPUS"])
        (tmp_path / str(trial.number)).touch()
        eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
        if trial.number == 2 and trial.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return trial.mean(x), 1 - x

    study = optuna.create_study(directions=["minimize", "maximize"])
    result = optimize(study, objective, 4, tmp_path / "out", resources={"gpus": 2})
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "FAIL", "COMPLETE"]
    assert sorted(",".join(t.user_attrs["gpus"] for t in study.trials[:2]).split(",")) == list(
        "0123"
    )
    assert [t.metrics["number"] for t in result.front] == [t.number for t in study.best_trials]


def test_errors_are_caught_or_raised_and_stop_is_heard_as_in_optuna(tmp_path):
    def objective(trial):
        raise (KeyError if trial.number < 6 else ZeroDivisionError)("broken")

    study = optuna.create_study()
    with pytest.raises(ZeroDivisionError, match="in objective"):
        optimize(study, objective, 20, tmp_path / "raised", catch=KeyError, n_jobs=1)
    assert [t.state.name for t in study.trials] == ["FAIL"] * 7

    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1, 2, 3]}))
    optimize(study, lambda trial: trial.suggest_int("x", 1, 3), None, tmp_path / "grid", n_jobs=1)
    assert sorted(t.value for t in study.trials) == [1, 2, 3]


def waits_for_ever(trial):
    trial.suggest_float("x", 0, 1)
    time.sleep(1000)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_driver_leaves_no_trial_running(tmp_path, number):
    storage = f"sqlite:///{tmp_path}/optuna.db"
    study = optuna.create_study(storage=storage, study_name="s")
    script = f"""
import corral, optuna, test_with_optuna as test
study = optuna.load_study(study_name="s", storage={storage!r})
test.optimize(study, test.waits_for_ever, 5, {str(tmp_path / "out")!r}, resources={{"gpus": 2}})
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parent) as driver:
        eventually(lambda: sum(bool(t.params) for t in study.trials) == 2)
        driver.send_signal(number)
    eventually(lambda: [t.state.name for t in study.trials] == ["FAIL", "FAIL"])
    optimize(study, lambda trial: 1.0, 2, tmp_path / "out", resources={"gpus": 2})
    assert [t.state.name for t in study.trials] == ["FAIL", "FAIL", "COMPLETE", "COMPLETE"]


def test_the_example(tmp_path):
    line = [
        sys.executable,
        MIGRATING / "from_optuna/tune.py",
        *([] if ON_STAND_IN else ["--simulate"]),
    ]
    assert finished(line, tmp_path).stdout.startswith("{'lr': ")


def test_code_for_other_tools_is_shown_the_line_to_write(tmp_path):
    keys = {"metric": "loss", "mode": "min", "quiet": True, **NODE}
    result = corral.run(bowl, out=tmp_path / "optuna", **keys)
    assert "corral.optuna.optimize(study, objective" in result.trials[0].error
    result = corral.run(lambda config: config["lr"], out=tmp_path / "ray", **keys)
    assert "write trial.config['lr']" in result.trials[0].error
    for wrong, message in [
        ({"num_samples": 3}, "write trials="),
        ({"space": {"x": optuna.distributions.FloatDistribution(0, 1)}}, "Optuna's; write space="),
        ({"trials": "many"}, "^keyword: trials: "),
    ]:
        with pytest.raises(corral.InvalidInput, match=message):
            corral.run(bowl, **keys, **wrong)
