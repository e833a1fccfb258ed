"""With an unchanged config, a restored trial is the same trial."""

import importlib.util
import json
import shutil
import threading
import types
from pathlib import Path

import pytest
import torch
from support import ON_STAND_IN, die_once, reports, run, succeeded
from torch import nn
from torch.utils.data import DataLoader, random_split

import corral

HERE = Path(__file__).parent
RETRIED = {"checkpoint": {"every": 1}, "max_failures": 2}
UNBROKEN_AND_KILLED = {"space": {"dies": corral.choice([False, True])}, "search": "grid"}


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="scripts/test installs timm")
def test_restored_scenarios_equal_unbroken_ones_bit_for_bit_on_gpus_too(tmp_path):
    seeds = [100, 109] if ON_STAND_IN else [0, 72]
    space = UNBROKEN_AND_KILLED["space"] | {"seeds": corral.const(seeds)}
    keys = {"python": "trials_scenarios.py:train", "directory": HERE, "search": "grid"}
    unbroken, killed = succeeded(run(None, tmp_path, space=space, **keys, **RETRIED)).trials
    assert (unbroken.attempts, killed.attempts) == (1, 3)
    for epoch in range(6):
        expected, found = (
            json.loads((tmp_path / f"trials/{trial}/{epoch}-0.json").read_text())
            for trial in (0, 1)
        )
        assert len(expected) == seeds[1] - seeds[0]
        for name in expected:
            assert found[name] == expected[name], f"epoch {epoch}, {name}"


def draws_in_its_set_up(trial):
    state = {"steps": 0}
    trial.track(state=state)
    training, held_out = random_split(range(40), [30, 10])
    trial.shard(DataLoader(held_out))
    for epoch in range(trial.iteration, 5):
        if trial.config["dies"] and epoch == 3:
            die_once(trial)
        early = torch.rand(())
        first = next(iter(trial.shard(DataLoader(training, shuffle=True))))
        trial.report(score=early, first=first, late=torch.rand(()), split=sum(held_out))


def test_a_restored_trial_repeats_its_set_up_draws_and_continues_its_loop_draws(tmp_path):
    curves = []
    for dies in (False, True):
        out = tmp_path / str(dies)
        succeeded(run(draws_in_its_set_up, out, space={"dies": dies}, seed=1, **RETRIED))
        curves.append([row["metrics"] for row in reports(out)])
    assert len(set(curves[0])) == 5
    assert curves[0] == curves[1]


class Unreadable:
    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        return Unreadable, ()


def adds_a_layer(trial):
    model = nn.Sequential(nn.Linear(1, 1))
    trial.track(model=model)
    model.append(nn.Linear(1, 1))


MISTAKES = {
    "a number": (lambda trial: trial.track(steps=0), "steps is of the type int, which cannot be"),
    "twice": (lambda trial: [trial.track(x={}) for _ in "12"], "x is tracked twice"),
    "unpicklable": (
        lambda trial: trial.track(kept={"a": [types.SimpleNamespace(lock=threading.Lock())]}),
        "kept.a[0].lock cannot be saved",
    ),
    "unreadable": (
        lambda trial: trial.track(kept={"odd": Unreadable(1)}),
        "kept.odd cannot be saved",
    ),
    "a late layer": (adds_a_layer, "model cannot be restored from the checkpoint"),
}


def makes_a_mistake(trial):
    MISTAKES[trial.config["mistake"]][0](trial)
    trial.report(0)
    die_once(trial)


def test_what_cannot_be_restored_is_refused_by_name(tmp_path, capfd):
    space = {"mistake": corral.choice(list(MISTAKES))}
    keys = {"checkpoint": {"every": 1}, "max_failures": 1, "search": "grid", "give_up_after": 0}
    trials = run(makes_a_mistake, tmp_path, space=space, **keys, quiet=False).trials
    assert len(trials) == len(MISTAKES)
    for trial in trials:
        assert MISTAKES[trial.config["mistake"]][1] in trial.error
    assert "model has gained or lost parameters since track()" in capfd.readouterr().err


def holds_every_dtype(trial):
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    dtypes = sorted((each for each in dtypes if not str(each).startswith("torch.q")), key=str)
    bits = torch.arange(32, dtype=torch.uint8).remainder(2) * (trial.iteration == 0)
    model, loop = nn.Module(), []
    for index, dtype in enumerate(dtypes):
        model.register_buffer(f"table_{index}", bits.clone().view(dtype))
    loop += [loop, model]
    trial.track(loop=loop)
    if trial.iteration == 0:
        trial.report(0)
        die_once(trial)
    assert loop[0] is loop and loop[1] is model
    return sum(each.view(torch.uint8).sum() == 16 for each in model.buffers()) / len(dtypes)


def test_every_dtype_comes_back_even_in_a_list_that_holds_itself(tmp_path):
    result = succeeded(run(holds_every_dtype, tmp_path, **RETRIED))
    assert result.trials[0].score == 1
    loop = result.best.load("loop")
    assert loop[0] is loop and torch.float8_e5m2 in {each.dtype for each in loop[1].values()}


@pytest.mark.parametrize("layout", [1, 2])
def test_a_stored_checkpoint_goes_on_as_an_unbroken_trial_does(tmp_path, layout):
    """Each fixture is a study of two ranks whose only trial has failed after three iterations."""
    study = shutil.copytree(HERE / f"layouts/{layout}", tmp_path / "out")
    assert corral.load(study).trials[0].load("progress") == {"epochs": [0, 1, 2]}
    keys = {"python": "trials_layouts.py:train", "directory": HERE, "quiet": True, "simulate": 2}
    restored = succeeded(corral.resume(study, retry_failed=True, **keys)).trials[0]
    keys |= {"space": restored.config, "resources": {"gpus": 2}}
    unbroken = succeeded(run(None, tmp_path / "unbroken", **keys)).trials[0]
    assert (restored.attempts, restored.iterations) == (2, 6)
    assert restored.metrics == pytest.approx(unbroken.metrics, rel=1e-5)
    torch.testing.assert_close(restored.load("model"), unbroken.load("model"))
    assert restored.load("progress") == unbroken.load("progress")
