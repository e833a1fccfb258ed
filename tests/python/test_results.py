"""What a study hands back, and what it hands to its trials."""

import ast
import dataclasses
import datetime
import enum
import json
import math
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, rows, run, succeeded, without_torch

import corral

FORMATS = Path(__file__).parents[1] / "study/formats"

TRIALS = """
import os

def merges(trial):
    state = {"steps": 0, "merges": 0}
    trial.track(state=state)
    losses = trial.config.get("losses", [3, 2, 1])
    for loss in losses[trial.iteration :]:
        state["steps"] += 1
        trial.report(loss + trial.id)
    state["merges"] += 1
    if trial.config.get("dies") and os.environ["CORRAL_ATTEMPT"] == "1":
        os._exit(1)

def fails_after_two_reports(trial):
    state = {"steps": 0}
    if trial.config["tracks"]:
        trial.track(state=state)
    for loss in (2, 1):
        state["steps"] += 1
        trial.report(loss) if loss == 2 else trial.report(other=loss)
    raise ValueError

def notes_its_configs(trial):
    trial.track(state={})
    while True:
        with open(trial.folder / "configs", "a") as file:
            print(ascii(trial.config), file=file)
        if trial.config.get("dies"):
            os._exit(1)
        trial.report(trial.id)
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return without_torch(tmp_path_factory.mktemp("code"), TRIALS)


def folders_of(trial):
    return sorted(folder.name for folder in trial.checkpoint.parent.iterdir())


@pytest.mark.parametrize(
    ("keys", "folders"),
    [
        ({}, ["iteration-3"]),
        ({"checkpoint": {"every": 2}}, ["iteration-3"]),
        ({"checkpoint": {"every": 1}}, ["iteration-3-final"]),
        ({"checkpoint": {"every": 1, "keep": 2}}, ["iteration-2", "iteration-3-final"]),
        ({"judge_by": "best"}, ["iteration-3-final"]),
    ],
)
def test_what_the_function_leaves_at_its_return_is_saved(tmp_path, code, keys, folders):
    result = succeeded(run(None, tmp_path, **code("merges"), **keys))
    assert result.best.load("state") == {"steps": 3, "merges": 1}
    assert result.trials[0].checkpoint == result.best.checkpoint
    assert folders_of(result.best) == folders


def test_an_earlier_best_report_keeps_its_own_state_beside_the_final_one(tmp_path, code):
    keys = {"judge_by": "best", "space": {"losses": [2, 1, 3]}, "checkpoint": {"every": 1}}
    result = succeeded(run(None, tmp_path, **code("merges"), **keys))
    assert result.best.load("state") == result.trials[0].load("state") == {"steps": 2, "merges": 0}
    assert folders_of(result.best) == ["iteration-2", "iteration-3-final"]


def test_a_retry_runs_the_code_after_the_loop_on_the_last_reports_state(tmp_path, code):
    keys = {"space": {"dies": True}, "checkpoint": {"every": 1}, "max_failures": 1}
    (trial,) = succeeded(run(None, tmp_path, **code("merges"), **keys)).trials
    assert (trial.attempts, trial.load("state")) == (2, {"steps": 3, "merges": 1})


def test_a_clone_of_a_last_report_gets_the_state_before_its_donor_returned(tmp_path, code):
    keys = {"trials": 4, "policy": {"pbt": {"interval": 3, "synchronous": True}}}
    result = succeeded(run(None, tmp_path, **code("merges"), **keys))
    assert rows(tmp_path, "SELECT trial, donor FROM exploits") == [{"trial": 3, "donor": 0}]
    assert [trial.load("state") for trial in result.trials] == [{"steps": 3, "merges": 1}] * 4


def test_a_trial_whose_score_has_no_checkpoint_gives_its_latest_or_none(tmp_path, code):
    keys = {"space": {"tracks": corral.choice([True, False])}, "checkpoint": {"every": 2}}
    result = run(None, tmp_path, **code("fails_after_two_reports"), search="grid", **keys)
    tracked, untracked = result.trials
    assert (tracked.state, tracked.score, tracked.load("state")) == ("failed", 2, {"steps": 2})
    with pytest.raises(FileNotFoundError, match="trial 1 has no checkpoint"):
        untracked.load("state")

    status = json.loads(cli("status", tmp_path, "--json").stdout)
    assert [trial["checkpoint"] for trial in status["trials"]] == [str(tracked.checkpoint), None]
    assert type(untracked)(*dataclasses.astuple(untracked)[:10]) == untracked


def format_of(study):
    return rows(study, "PRAGMA user_version")[0]["user_version"]


def test_a_study_of_format_1_is_read_as_it_is_and_migrated_by_a_resume(tmp_path, code):
    study = shutil.copytree(FORMATS / "1", tmp_path / "out")
    before = corral.load(study).trials
    assert all(trial.checkpoint.is_dir() for trial in before)
    assert format_of(study) == 1

    # Its three trials have met this rule already, so only a fourth runs.
    keys = {"trainable": None, "policy": "fifo", "stop": {"iterations": 7}, "timeout": {}}
    keys |= {"trials": 4, "checkpoint": {"every": 1}, **code("merges")}
    after = succeeded(corral.resume(study, quiet=True, **keys)).trials
    assert format_of(study) == 5
    assert [trial.checkpoint for trial in after[:3]] == [trial.checkpoint for trial in before]
    assert after[3].checkpoint.name == "iteration-3-final"


@pytest.mark.parametrize("version", ["2", "3", "4", "5"])
def test_a_stored_study_keeps_its_final_state_through_a_resume(tmp_path, code, version):
    study = shutil.copytree(FORMATS / version, tmp_path / "out")
    result = succeeded(corral.resume(study, trials=2, quiet=True, **code("merges")))
    assert result.best.checkpoint == study / "checkpoints/0/iteration-3-final"
    assert [trial.load("state") for trial in result.trials] == [{"steps": 3, "merges": 1}] * 2


def configs_of(out, trial):
    lines = (out / f"trials/{trial}/configs").read_text().splitlines()
    return [ast.literal_eval(line) for line in lines]


def typed(config):
    """A form in which 1, 1.0 and True differ."""
    return json.dumps(config, sort_keys=True, indent=0)


UNCHANGED = {
    "integers": [0, 2**63 - 1, -(2**63), 2**53 + 1],
    "floats": [1.0, -0.0, 1e16, 1e22, 5e-324, sys.float_info.max, 0.1 + 0.2],
    "others": [True, False, None, [], {}],
    "text": ["1", "1e-3", "007", "true", "null", "~", "", " ", ".inf", "a: b # c", "*a"],
    "odd_text": ["a \u00a0b", "\x00\t\n\x7f\x85\u2028\ufeff\uffff", "é😀", "\\u0041"],
    "keys": [{"a.b": {"c": 1}, "0": 1.0, "true": None, "<<": {"x": 1}, "": 2, "choice": [1]}],
    "nothing": None,
}
CONVERTED = {
    "tuple": ((1, 2.0), [1, 2.0]),
    "range": (range(2), [0, 1]),
    "array": (np.array([[1.0], [2.0]]), [[1.0], [2.0]]),
    "scalars": ([np.int8(1), np.float32(1), np.float64(2), np.bool_(1)], [1, 1.0, 2.0, True]),
    "path": (Path("a/b"), "a/b"),
    "time": (datetime.timedelta(minutes=1), 60.0),
}


@pytest.mark.parametrize("through", ["space", "initial"])
def test_values_keep_their_types_and_keys_also_after_a_resume(tmp_path, code, through):
    given = UNCHANGED | {name: pair[0] for name, pair in CONVERTED.items()}
    expected = UNCHANGED | {name: pair[1] for name, pair in CONVERTED.items()}
    keys = {"space": given}
    if through == "initial":
        keys = {"space": dict.fromkeys(given, 0), "initial": [given, given]}
    run(None, tmp_path, **code("notes_its_configs"), stop={"iterations": 1}, **keys)
    succeeded(corral.resume(tmp_path, trials=2, quiet=True))
    assert typed(configs_of(tmp_path, 0)) == typed([expected])
    assert typed(corral.load(tmp_path).trials[0].config) == typed(expected)
    if through == "space":
        assert typed(configs_of(tmp_path, 1)) == typed([expected])


def test_a_grid_tries_an_integer_and_the_equal_float(tmp_path, code):
    values = [1, 1.0, True, "1"]
    keys = {"space": {"x": corral.choice(values)}, "search": "grid", "stop": {"iterations": 1}}
    result = run(None, tmp_path, **code("notes_its_configs"), **keys)
    assert typed([configs_of(tmp_path, t.id)[0]["x"] for t in result.trials]) == typed(values)


def test_a_resume_changes_a_constant_to_the_equal_float(tmp_path, code):
    run(None, tmp_path, **code("notes_its_configs"), space={"x": 1, "dies": True})
    corral.resume(tmp_path, retry_failed=True, space={"x": 1.0, "dies": True}, quiet=True)
    assert typed([config["x"] for config in configs_of(tmp_path, 0)]) == typed([1, 1.0])


def test_a_mutation_keeps_each_values_type(tmp_path, code):
    space = {
        "at_its_bound": corral.uniform(1, 2),
        "stepped": corral.uniform(1, 9, step=1),
        "listed": corral.choice([1.0, 2.0]),
        "count": corral.integer(1, 9),
        "flag": corral.choice([False, True]),
        "scaled": 1,
    }
    first = {"at_its_bound": 2.0, "stepped": 1.0, "listed": 1.0, "count": 1, "scaled": 0.5}
    pbt = {"synchronous": True, "factors": [2], "resample_probability": 0, "mutate": list(space)}
    keys = {"space": space, "initial": [first | {"flag": False}], "policy": {"pbt": pbt}}
    run(None, tmp_path, **code("notes_its_configs"), trials=2, stop={"iterations": 2}, **keys)
    mutated = {"at_its_bound": 2.0, "stepped": 2.0, "listed": 2.0, "count": 2, "scaled": 1.0}
    assert typed(configs_of(tmp_path, 1)[-1]) == typed(mutated | {"flag": True})


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (2**63, "does not fit a signed 64-bit integer; give it as text"),
        (np.uint64(2**64 - 1), "does not fit a signed 64-bit integer"),
        (-(10**400), "does not fit a signed 64-bit integer"),
        (math.inf, "inf is not finite.*give the text 'inf'"),
        (np.float32("nan"), "nan is not finite"),
        ({0: 0.5}, "the key 0 is not text.*write '0'"),
        ({None: 0.5}, "the key None is not text"),
        (Level.LOW, "would not reach the trial as an enum"),
        ({1, 2}, "cannot be stored"),
        (np.datetime64(1, "ns"), "cannot be stored"),
        ("\udce9", "is not valid Unicode"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_value_that_would_change_is_refused_by_name(tmp_path, value, problem):
    for keys in (
        {"space": {"odd": corral.choice([1, [value]])}},
        {"space": {"odd": 1}, "initial": [{"odd": value}]},
        {"space": {"odd": 1}, "policy": {"pbt": {"mutate": {"odd": [1, value]}}}},
    ):
        with pytest.raises(corral.InvalidInput) as refusal:
            run(None, tmp_path / "out", python="absent.py:train", **keys)
        assert re.search(f"odd.*{problem}", str(refusal.value))
    assert not (tmp_path / "out").exists()
