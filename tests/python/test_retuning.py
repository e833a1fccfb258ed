"""With a changed config, a clone has its donor's state and its own hyperparameters."""

import importlib.util
import json
from pathlib import Path

import pytest
from support import cli, reports, rows, succeeded

import corral

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("timm"), reason="scripts/test installs timm"
)

DONOR = {"lr": 0.1, "decay": 0.5, "dropout": 0.25}
CLONE = {"lr": 0.3, "decay": 0.8, "dropout": 0.125}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Trial 1 is replaced after five iterations by a mutated clone of trial 0."""
    folder = tmp_path_factory.mktemp("retuning")
    mutate = {key: [value] for key, value in CLONE.items()}
    keys = {
        "python": f"{Path(__file__).parent}/trials_retuning.py:train",
        "metric": "score",
        "mode": "min",
        "trials": 2,
        "space": {key: {"choice": [DONOR[key], CLONE[key]]} for key in DONOR},
        "initial": [DONOR, DONOR],
        "policy": {"pbt": {"interval": 5, "synchronous": True, "mutate": mutate}},
        "stop": {"iterations": 9},
    }
    file, out = folder / "study.json", folder / "out"
    file.write_text(json.dumps(keys))
    shown = cli("run", file, "--simulate", 2, "--out", out).stderr
    assert succeeded(corral.load(out)).trials[1].config == CLONE
    assert len(rows(out, "SELECT * FROM exploits")) == 1
    donor, clone = ([row for row in reports(out) if row["trial"] == id][5:] for id in (0, 1))
    assert len(donor) == len(clone) == 4
    return donor, clone, shown


SCHEDULES = [
    "constant",
    "by hand",
    "step",
    "exponential",
    "lambda",
    "one cycle",
    "cosine with a floor",
    "warm-up then cosine",
    "chained",
    "plateau",
    "timm cosine",
    "transformers linear",
]


@pytest.mark.parametrize("tracked", ["together", "scheduler first", "in a dict"])
@pytest.mark.parametrize("kind", SCHEDULES)
def test_a_schedule_goes_on_as_if_it_had_always_had_the_new_values(study, kind, tracked):
    donor, clone, _ = study
    expected = [row[f"unbroken.{kind}"] for row in clone]
    assert expected != pytest.approx([row[f"unbroken.{kind}"] for row in donor])
    assert [row[f"{tracked}.{kind}"] for row in clone] == pytest.approx(expected)


def test_hyperparameters_are_new_whoever_holds_them_and_state_is_the_donors(study):
    donor, clone, _ = study
    held = {key: value for key, value in clone[0].items() if key.startswith("held.")}
    assert held == pytest.approx(
        {
            "held.dropout": CLONE["dropout"],
            "held.beta": CLONE["decay"],
            "held.weight_decay": CLONE["lr"] / 10,
            "held.late_rate": CLONE["lr"],
            "held.buffer": CLONE["decay"],
            "held.own_class": CLONE["decay"],
            "held.in_a_dict": CLONE["lr"],
            "held.steps": 6,
            "held.weight": donor[0]["held.weight"],
            "held.average": donor[0]["held.average"],
        }
    )


def test_only_a_mutation_that_cannot_be_applied_gets_a_warning(study):
    (warning,) = (line for line in study[2].splitlines() if "may not have taken" in line)
    assert "the saved value of annealer.temperature was kept" in warning
