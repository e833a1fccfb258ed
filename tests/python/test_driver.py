import math
import signal
import subprocess
import sys
import threading

import pytest
from support import cli, eventually, reports, run, succeeded

import corral


def test_a_closure_runs_and_its_study_is_moved_and_resumed_with_a_callable_object(tmp_path):
    offset = 10

    class Negated:
        def __call__(self, trial):
            return {"score": -trial.config["net"]["width"], "odd": math.inf}

    space = {"net": corral.group({"width": corral.integer(1, 3)}), "tag": "1e-3: 'é😀'"}
    first = run(
        lambda trial: trial.config["net"]["width"] + offset,
        tmp_path / "a",
        space=space,
        search="grid",
        trials=1,
    )
    assert (first.best.value, first.best.config) == (11, {"net": {"width": 1}, "tag": space["tag"]})

    first.folder.rename(tmp_path / "b")
    assert cli("resume", tmp_path / "b", "--trials", 2).returncode == 0
    last = succeeded(corral.resume(tmp_path / "b", Negated(), trials=5, quiet=True))
    assert last.state == "exhausted"
    assert [(row["config.net.width"], row["metrics.score"]) for row in last.rows()] == [
        (1, 11),
        (2, 12),
        (3, -3),
    ]
    assert math.isnan(last.trials[2].metrics["odd"])


def test_plan_places_a_request_or_says_why_not():
    plan = corral.plan(resources={"gpus": 2}, simulate=8, devices=[2, 3, 4])
    assert ([trial["gpus"] for trial in plan["placements"]], plan["idle_gpus"]) == ([[2, 3]], [4])
    with pytest.raises(corral.Infeasible, match="needs 9 GPUs"):
        corral.plan(resources={"gpus": 9}, simulate=8)


def test_mistakes_name_the_cause_and_write_nothing(tmp_path):
    out, lock = tmp_path / "out", threading.Lock()
    with pytest.raises(corral.InvalidInput, match="trails: unknown key; did you mean 'trials'"):
        run(print, out, trails=3)
    with pytest.raises(corral.InvalidInput, match=r"space: .* use a name for it"):
        run(print, out, space={"kind": corral.choice([int, float])})
    with pytest.raises(corral.InvalidInput, match="cannot be sent to its ranks"):
        run(lambda trial: lock, out)
    with pytest.raises(corral.InvalidInput, match="takes one argument, the trial"):
        run(lambda: 1, out)
    assert not out.exists()


NOTEBOOK = """
import sys, time, corral

def train(trial):
    state = {"steps": 0}
    trial.track(state=state)
    while True:
        time.sleep(0.01)
        state["steps"] += 1
        trial.report(state["steps"])

try:
    corral.run(train, metric="score", mode="max", simulate=1, out=sys.argv[1])
except KeyboardInterrupt as interrupted:
    limit = interrupted.result.trials[0].iterations + 2
    print(corral.resume(sys.argv[1], stop={"iterations": limit}).best.value == limit)
"""


def test_ctrl_c_raises_after_a_checkpoint_and_the_same_process_carries_on(tmp_path):
    arguments = [sys.executable, "-c", NOTEBOOK, tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        eventually(lambda: reports(tmp_path))
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == "True\n"
    assert [report["attempt"] for report in reports(tmp_path)][-3:] == [1, 2, 2]


TORCH_IN_A_NOTEBOOK = """
import dataclasses, os, sys, corral, torch, torch.distributed as dist

@dataclasses.dataclass
class Notes:
    epochs: int = 0

def train(trial):
    torch.backends.cudnn.benchmark = trial.config["benchmark"]
    dist.barrier()
    kept, optimizer = {"notes": Notes()}, torch.optim.SGD([torch.zeros(1)])
    trial.track(kept=kept, optimizer=optimizer)
    for epoch in range(trial.iteration, 4):
        assert epoch != 2 or os.environ["CORRAL_ATTEMPT"] == "2"
        group = optimizer.param_groups[0]
        group["k"] = group.get("k", 0) + 1
        kept["notes"].epochs += 1
        trial.report(group["k"] + kept["notes"].epochs)
    return {"test": 1}

result = corral.run(train, metric="score", mode="max", simulate=1, out=sys.argv[1],
                    space={"benchmark": True}, checkpoint={"every": 1}, max_failures=1)
print(result.trials[0].metrics, result.best.iteration, result.best.load("kept"))
"""


def test_a_notebooks_modules_and_classes_and_an_optimizers_counters_survive_a_retry(tmp_path):
    arguments = [sys.executable, "-c", TORCH_IN_A_NOTEBOOK, tmp_path]
    printed = subprocess.run(arguments, stdout=subprocess.PIPE, text=True).stdout
    assert printed == "{'score': 8.0, 'test': 1.0} 4 {'notes': Notes(epochs=4)}\n"
