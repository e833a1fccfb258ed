"""Each framework trains a tiny model on two ranks. The trials are in trials_*.py, so that the
launcher imports the framework, and this process does not."""

import importlib.util
import json
from pathlib import Path

import pytest
from support import ON_STAND_IN, reports, rows, run, succeeded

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


def curves(out, result):
    """Each trial's reports, by its kind and by whether it was restored."""
    found = reports(out)
    return {
        (trial.config["kind"], trial.config["restored"]): [
            json.loads(report["metrics"]) for report in found if report["trial"] == trial.id
        ]
        for trial in result.trials
    }


def run_kinds(out, keys, unbroken, restored):
    initial = [{"kind": kind, "restored": False} for kind in unbroken]
    initial += [{"kind": kind, "restored": True} for kind in restored]
    kinds = corral.choice(sorted({*unbroken, *restored}))
    space = {"lr": 0.02, "kind": kinds, "restored": corral.choice([False, True])}
    keys = keys | {"checkpoint": {"every": 1}, "max_failures": 3}
    result = run(None, out, trials=len(initial), space=space, initial=initial, **keys)
    assert all(trial.attempts > 1 for trial in result.trials if trial.config["restored"])
    return result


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
    if "lightning" in keys["python"]:  # It has tested with ckpt_path="best", the last epoch's.
        assert killed.metrics["test_loss"] == pytest.approx(killed.metrics["eval_loss"])


# FSDP needs GPUs, and the other kinds would show nothing new on them.
if ON_STAND_IN:

    def test_a_killed_fsdp_trial_reports_what_an_unbroken_one_does(tmp_path, keys):
        result = succeeded(run_kinds(tmp_path, keys, ["full"], ["full", "sharded"]))
        curve = curves(tmp_path, result)
        assert [report["adam_steps"] for report in curve["full", False]] == [4, 8, 12, 16]
        assert curve["full", True] == curve["sharded", True] == curve["full", False]

else:

    def test_a_killed_trial_of_each_kind_reports_what_an_unbroken_one_does(tmp_path, keys):
        is_lightning = "lightning" in keys["python"]
        kinds = ["plateau", "steps", "older"]
        unrestored = ["deepspeed", *(["unvalidated"] if is_lightning else [])]
        result = run_kinds(tmp_path, keys, kinds + unrestored, kinds)
        errors = {trial.config["kind"]: trial.error for trial in result.trials if trial.error}
        assert "corral cannot restore a DeepSpeed trial" in errors.pop("deepspeed")
        assert errors == {}

        curve = curves(tmp_path, result)

        def column(kind, name, restored=False):
            return [report[name] for report in curve[kind, restored]]

        assert curve["plateau", True] == curve["plateau", False]
        assert column("plateau", "lr") == pytest.approx([0.02, 0.02, 0.01, 0.005])
        assert curve["steps", True] == curve["steps", False]
        for name in ("eval_loss", "lr", "adam_steps"):
            assert column("older", name, restored=True) == column("older", name)
        # Two ranks that train one model take 4 steps an epoch, and one alone would take 8.
        assert column("plateau", "adam_steps") == [4, 8, 12, 16]
        if is_lightning:
            assert column("steps", "epoch") == [1, 2, 3, 3, 4]
            assert column("unvalidated", "epoch") == [1, 2, 3, 4]
        else:
            assert column("steps", "step") == [3, 6, 9, 12, 15]


def test_a_clone_has_its_donors_state_and_the_mutated_hyperparameters(tmp_path, keys):
    own = {"patience": (9, 7)} if "lightning" in keys["python"] else {"decay": (0.0, 0.1)}
    changes = {"dropout": (0.25, 0.5), "scale": (1.0, 2.0)} | own
    mutate = {"lr": [0.005]} | {name: [new] for name, (_, new) in changes.items()}
    policy = {"pbt": {"interval": 2, "synchronous": True, "mutate": mutate}}
    space = {name: corral.choice([old]) for name, (old, _) in changes.items()}
    space |= {"lr": corral.choice([0.02, 1e-6]), "keeps_best": True}
    space |= {"kind": "full" if ON_STAND_IN else "plain"}
    keys |= {"stop": {"iterations": 4}}
    succeeded(run(None, tmp_path, trials=2, space=space, search="grid", policy=policy, **keys))
    assert [exploit["donor"] for exploit in rows(tmp_path, "SELECT * FROM exploits")] == [0]
    at = {(report["trial"], report["iteration"]): report for report in reports(tmp_path)}
    donor, clone = at[0, 3], at[1, 3]
    assert donor["lr"] < at[0, 2]["lr"]
    assert clone["lr"] == pytest.approx(donor["lr"] * 0.005 / 0.02)
    assert {name: (donor[name], clone[name]) for name in changes} == changes
    assert clone.get("hparams_dropout", 0.5) == 0.5
    assert clone["eval_loss"] < at[0, 1]["eval_loss"] < at[1, 2]["eval_loss"]
    assert clone["adam_steps"] == 12
    assert (clone["best"], clone["owns_best"]) == (at[0, 1]["eval_loss"], 1)
