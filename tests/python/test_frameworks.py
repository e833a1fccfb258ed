"""Each framework trains a tiny model on two ranks. The trials are in trials_*.py, so that the
launcher imports the framework, and this process does not."""

import importlib.util
from pathlib import Path

import pytest
from support import reports, rows, run, succeeded

import corral


@pytest.fixture(params=["lightning", "transformers"])
def keys(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    return {
        "python": f"trials_{request.param}.py:train",
        "directory": Path(__file__).parent,
        "metric": "eval_loss",
        "resources": {"gpus": 2},
        "simulate": 2,
    }


def test_asha_stops_the_worse_trial_and_a_killed_one_ends_as_an_unbroken_one(tmp_path, keys):
    space = {"lr": 0.02, "dies": corral.choice([False, True])}
    initial = [{"dies": False}, {"dies": True}, {"dies": False, "lr": 1e-6}]
    keys |= {"checkpoint": {"every": 1}, "max_failures": 1}
    result = run(None, tmp_path, trials=3, space=space, initial=initial, policy="asha", **keys)
    unbroken, killed, slow = succeeded(result).trials
    assert (slow.state, slow.iterations) == ("stopped", 1)
    assert (killed.state, killed.iterations, killed.attempts) == ("completed", 4, 2)
    assert killed.metrics["eval_loss"] == unbroken.metrics["eval_loss"]
    assert result.best.checkpoint.is_dir()


def test_a_clone_trains_with_the_mutated_rate(tmp_path, keys):
    policy = {"pbt": {"interval": 2, "synchronous": True, "mutate": {"lr": [0.005]}}}
    space = {"lr": corral.choice([0.02, 1e-6])}
    keys |= {"stop": {"iterations": 4}}
    succeeded(run(None, tmp_path, trials=2, space=space, search="grid", policy=policy, **keys))
    assert [exploit["donor"] for exploit in rows(tmp_path, "SELECT * FROM exploits")] == [0]
    rate = {(report["trial"], report["iteration"]): report["lr"] for report in reports(tmp_path)}
    assert rate[0, 3] < rate[0, 2]
    assert rate[1, 3] == pytest.approx(rate[0, 3] * 0.005 / 0.02)
