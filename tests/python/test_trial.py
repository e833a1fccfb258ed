import json
import math
import os
import random
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import cli, die_once, logs, reports, rows, run, succeeded
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import corral


def fingerprint(model, optimizer):
    moments = [value for state in optimizer.state.values() for value in state.values()]
    tensors = [*model.state_dict().values(), *moments]
    return hash(tuple(x for tensor in tensors for x in tensor.flatten().tolist())) % 2**50


def fits_a_line(trial):
    model = trial.ddp(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)))
    groups = [
        {"params": model.module[0].parameters(), "lr": trial.config["lr"]},
        {"params": model.module[1].parameters(), "lr": trial.config["lr"] / 10},
    ]
    optimizer = torch.optim.Adam(groups)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    trial.track(model=model, optimizer=optimizer, scheduler=scheduler)
    data = trial.shard(DataLoader(torch.arange(64.0).view(16, 4).sin(), 4, shuffle=True))
    for _ in range(trial.iteration, 6):
        if trial.config.get("dies") and trial.iteration == 3:
            die_once(trial)
        before = fingerprint(model, optimizer)
        rates = [group["lr"] for group in optimizer.param_groups]
        for batch in data:
            optimizer.zero_grad()
            (model(batch) - torch.rand(3) - random.random()).square().mean().backward()
            optimizer.step()
        scheduler.step()
        after = fingerprint(model, optimizer)
        trial.report(score=trial.id, before=before, after=after, lr0=rates[0], lr1=rates[1])


def test_a_clone_has_its_donors_weights_and_moments_and_the_mutated_rate(tmp_path):
    result = run(
        fits_a_line,
        tmp_path,
        trials=2,
        resources={"gpus": 2},
        space={"lr": corral.loguniform(1e-3, 1e-1)},
        policy={"pbt": {"interval": 2, "synchronous": True}},
        stop={"iterations": 6},
    )
    succeeded(result)
    by_position = {(r["trial"], r["origin"], r["iteration"]): r for r in reports(tmp_path)}
    exploits = rows(tmp_path, "SELECT * FROM exploits")
    assert len(exploits) == 2
    for exploit in exploits:
        done = exploit["donor_iteration"]
        earned = by_position[exploit["donor"], exploit["donor_origin"], done]
        first = by_position[exploit["trial"], exploit["number"], done + 1]
        assert first["before"] == earned["after"]
        mutated = json.loads(exploit["config"])["lr"]
        assert mutated != json.loads(exploit["donor_config"])["lr"]
        decayed = mutated * (1 + math.cos(math.pi * done / 10)) / 2
        assert (first["lr0"], first["lr1"]) == pytest.approx((decayed, decayed / 10))


def test_a_killed_trial_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    keys = {"resources": {"gpus": 2}, "checkpoint": {"every": 2}, "max_failures": 1}
    killed = run(fits_a_line, tmp_path / "a", space={"lr": 0.01, "dies": True}, **keys)
    unbroken = run(fits_a_line, tmp_path / "b", space={"lr": 0.01}, resources={"gpus": 2})
    assert [succeeded(killed).trials[0].attempts, killed.best.iteration] == [2, 6]
    assert killed.trials[0].metrics == unbroken.trials[0].metrics

    # The function returned by itself, and its last state is there all the same.
    safetensors = pytest.importorskip("safetensors.torch")
    weights = safetensors.load_file(unbroken.best.checkpoint / "model.safetensors")
    torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).load_state_dict(weights)
    assert torch.equal(weights["0.weight"], killed.best.load("model")["0.weight"])


def written_for_torchrun(trial):
    dist.init_process_group("gloo")
    total = torch.tensor(float(os.environ["RANK"]) + 1)
    dist.all_reduce(total)
    even, once = (trial.shard(DataLoader(range(10), 2), even=even) for even in (True, False))
    draws = [None] * dist.get_world_size()
    dist.all_gather_object(draws, (random.random(), torch.rand(1).item()))
    dist.destroy_process_group()
    metrics = {
        "score": total,
        "draws": len({x for pair in draws for x in pair}),
        "first draw": draws[0][1],
        "fewest steps": trial.mean(len(even) == 2),
        "samples": {"sum": trial.mean(sum(int(b.sum()) for b in once)) * trial.world_size},
        "note": "not a number",
    }
    return metrics if trial.rank == 0 else None


def test_ordinary_distributed_code_works_and_every_rank_is_seeded_apart(tmp_path):
    result = succeeded(run(written_for_torchrun, tmp_path, trials=2, resources={"gpus": 3}))
    first, second = (trial.metrics for trial in result.trials)
    assert first.pop("first draw") != second.pop("first draw")
    assert first == {"score": 6, "draws": 6, "fewest steps": 1, "samples.sum": 45}


def stopped_in_mid_epoch(trial):
    try:
        for _ in DataLoader(range(1000), num_workers=2, persistent_workers=True):
            try:
                trial.report(1)
            except Exception:
                print("swallowed")
    finally:
        print("cleaned up")


def test_a_stop_runs_finally_blocks_and_ends_loader_workers_quietly(tmp_path):
    result = run(stopped_in_mid_epoch, tmp_path, resources={"gpus": 2}, stop={"iterations": 3})
    assert succeeded(result).trials[0].iterations == 3
    assert logs(tmp_path) == "cleaned up\n" * 2


def study_of(tmp_path, code, rest=""):
    (tmp_path / "train.py").write_text(code)
    (tmp_path / "s.yaml").write_text(f"python: train.py:train\nmetric: score\nmode: min\n{rest}")
    return tmp_path / "s.yaml"


def test_an_exception_shows_the_users_traceback_once_with_its_rank(tmp_path):
    code = "def train(trial):\n    trial.report(1 / (1 - trial.rank))\n"
    file = study_of(tmp_path, code, "resources: {gpus: 2}")
    outcome = cli("run", file, "--simulate", 2, "--out", tmp_path / "out")
    shown = outcome.stdout + outcome.stderr
    assert outcome.returncode == 1
    assert "rank 1: ZeroDivisionError" in outcome.stderr
    assert (shown.count("Traceback"), shown.count('File "')) == (1, 1)
    assert 'train.py", line 2, in train' in shown


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def train(trial)\n", 'train.py", line 1'),
        ("print('loading')\nimport absent\n", "No module named 'absent'"),
        ("def trian(trial): ...\n", "train.py has no 'train'; it defines: trian"),
    ],
)
def test_the_dry_run_shows_what_would_not_load(tmp_path, code, expected):
    outcome = cli("plan", study_of(tmp_path, code), "--simulate", 1, "--json")
    assert (outcome.returncode, outcome.stdout) == (2, "")
    assert expected in outcome.stderr


CLASS_FORM = """
import os, threading
if os.environ["THREAD"] == "yes":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
LOADED_IN = os.getpid()

class train:
    def __init__(self, trial): self.steps = 0
    def state_dict(self): return {"steps": self.steps}
    def load_state_dict(self, state): self.steps = state["steps"]
    def done(self): return self.steps == 2
    def step(self):
        self.steps += 1
        return {"score": self.steps, "forked": LOADED_IN != os.getpid()}
"""


@pytest.mark.parametrize("thread", ["no", "yes"])
def test_a_class_is_forked_unless_its_module_has_started_a_thread(tmp_path, thread):
    file = study_of(tmp_path, CLASS_FORM, f"env: {{THREAD: {thread}}}")
    outcome = cli("run", file, "--simulate", 1, "--out", tmp_path / "out")
    result = succeeded(corral.load(tmp_path / "out"))
    assert result.trials[0].metrics == {"score": 2, "forked": thread == "no"}
    assert result.best.load("trainable") == {"steps": 2}
    assert outcome.stderr.count("train.py:train started a thread") == (thread == "yes")


def draws(trial):
    import torch

    model = trial.ddp(torch.nn.Linear(4, 1))
    model(torch.randn(2, 4)).sum().backward()
    print("trial", trial.id, os.environ["CORRAL_TRIAL_ID"])
    assert not Path("rank-0.log").exists()
    os.chdir(trial.folder)
    return {"score": model.module.weight.grad.sum() + model.module.weight.sum(), "pid": os.getpid()}


def test_ranks_stay_warm_only_if_asked_and_give_the_same_result(tmp_path):
    keys = {"trials": 3, "resources": {"gpus": 2}, "simulate": 2}
    cold = succeeded(run(draws, tmp_path / "cold", **keys)).trials
    warm = succeeded(run(draws, tmp_path / "warm", warm=True, **keys)).trials
    assert [len({trial.metrics["pid"] for trial in each}) for each in (cold, warm)] == [3, 1]
    assert [trial.score for trial in warm] == [trial.score for trial in cold]
    assert (tmp_path / "warm/trials/2/rank-1.log").read_text().endswith("trial 2 2\n")
