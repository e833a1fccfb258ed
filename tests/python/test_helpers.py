"""The actors and functions of a Python trial."""

from pathlib import Path

import pytest
from support import logs, reports, run, succeeded, without_torch

TRIALS = """
import os, corral

@corral.remote
class Helper:
    def place(self):
        print("helping")
        return os.getpid(), corral.get_gpu_ids()

@corral.remote
def gpu():
    return corral.get_gpu_ids()[0]

def keeps_a_named_helper(trial):
    trial.track(state={})
    helper = Helper.options(num_gpus=1, name=f"of rank {trial.rank}").remote()
    while True:
        pid, [number] = corral.get(corral.get_actor(f"of rank {trial.rank}").place.remote())
        assert number not in corral.get_gpu_ids() and len(corral.get_gpu_ids()) == 2
        trial.report(score=trial.config["x"], pid=pid)

def runs_functions(trial):
    numbers = set(corral.get([gpu.options(num_gpus=1).remote() for _ in range(20)]))
    return len(numbers - set(corral.get_gpu_ids()))

def asks_for_too_much(trial):
    if trial.config["what"] == "function":
        corral.get(gpu.options(num_cpus=2).remote())
    helpers = [Helper.options(num_gpus=count).remote() for count in trial.config["what"]]
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return without_torch(tmp_path_factory.mktemp("code"), TRIALS)


@pytest.mark.parametrize("warm", [False, True])
def test_helpers_have_their_own_gpus_and_names_and_come_back_with_a_restore(tmp_path, code, warm):
    keys = {"resources": {"gpus": 2}, "helpers": {"gpus": 2}, "trials": 3, "warm": warm}
    keys |= {"space": {"x": {"uniform": [0, 1]}}, "stop": {"iterations": 4}}
    policy = {"pbt": {"interval": 2, "synchronous": True}}
    result = succeeded(run(None, tmp_path, policy=policy, **keys, **code("keeps_a_named_helper")))
    assert [len(trial.gpus) for trial in result.trials] == [4] * 3
    pids = {int(report["pid"]) for report in reports(tmp_path)}
    assert len(pids) > 3 and not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert all(f"(Helper pid={pid}) helping" in logs(tmp_path) for pid in pids)


def test_functions_take_turns_on_what_is_reserved(tmp_path, code):
    keys = {"helpers": {"gpus": 1, "cpus": 4}, "trials": 2, "simulate": 2}
    result = succeeded(run(None, tmp_path, **keys, **code("runs_functions")))
    assert [trial.score for trial in result.trials] == [1, 1]


def test_asking_for_more_than_was_reserved_is_an_error(tmp_path, code):
    space = {"what": {"choice": [[2], [1, 1], "function"]}}
    keys = {"helpers": {"gpus": 1, "cpus": 1}, "space": space, "search": "grid"}
    errors = [
        trial.error for trial in run(None, tmp_path, **keys, **code("asks_for_too_much")).trials
    ]
    assert "Helper asks for 2 GPUs, and the study reserves 1 GPU and 1 CPU" in errors[0]
    assert "its other helpers leave too little" in errors[1]
    assert "raise the study's helpers.cpus" in errors[2]
