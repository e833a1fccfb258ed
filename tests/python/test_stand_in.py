"""The stand-in node itself: each mistake fails on it, and its correct twin passes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

BIN = Path(os.environ.get("CORRAL_BIN", Path(__file__).parents[2] / "build/bin"))


def on_stand_in(*line):
    line = [BIN / "stand_ins/stand-in", *map(str, line)]
    return subprocess.run(line, capture_output=True, text=True)


def with_torch(code, *options):
    return on_stand_in(*options, sys.executable, "-c", f"import os, torch\n{code}")


def study_of(folder, code, **keys):
    (folder / "trial.py").write_text(f"import torch\n{code}")
    keys = {"python": "trial.py:train", "metric": "score", "mode": "min"} | keys
    (folder / "study.json").write_text(json.dumps(keys))
    return [sys.executable, "-m", "corral", "run", folder / "study.json", "--out", folder / "out"]


def test_the_stand_in_has_the_requested_gpus_and_computes_what_the_cpu_does():
    code = """
assert torch.cuda.device_count() == 3
assert torch.cuda.get_device_properties(2).total_memory == 16 << 30
model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2))
images = torch.randn(4, 1, 5, 5)
assert torch.equal(model(images), model.to("cuda:2")(images.to("cuda:2")).cpu())
"""
    run = with_torch(code, "--gpus", 3, "--memory", "16GiB")
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("waits", [True, False])
def test_a_dropped_wait_for_another_stream_is_a_race(waits):
    run = with_torch(f"""
side, ones = torch.cuda.Stream(), torch.ones(9, device="cuda")
if {waits}:
    side.wait_event(torch.cuda.current_stream().record_event())
with torch.cuda.stream(side):
    ones.mul_(2)
""")
    assert (run.returncode, "RACE" in run.stderr) == (0 if waits else 1, not waits)


@pytest.mark.parametrize("waits", [True, False])
def test_a_dropped_wait_for_nccl_is_a_race_although_the_trial_completes(tmp_path, waits):
    code = f"""
def train(trial):
    ones = torch.ones(9, device=trial.device)
    work = torch.distributed.all_reduce(ones, async_op=True)
    if {waits}:
        work.wait()
    score = ones.sum().item()
    work.wait()
    return score
"""
    run = on_stand_in(*study_of(tmp_path, code, resources={"gpus": 2}))
    assert "completed" in run.stdout
    assert (run.returncode, "RACE" in run.stderr) == (0 if waits else 1, not waits)


def test_a_context_on_another_ranks_gpu_is_a_stray(tmp_path):
    code = "def train(trial): return torch.ones(1, device='cuda:0').item()"
    run = on_stand_in(*study_of(tmp_path, code, resources={"gpus": 2}))
    assert run.returncode == 1
    assert "the rank on GPU 1 has a context on GPU 0" in run.stderr


def test_ranks_that_make_different_calls_are_a_misuse(tmp_path):
    code = """
def train(trial):
    torch.distributed.all_reduce(torch.ones(1 + trial.rank, device=trial.device))
    torch.cuda.synchronize()
"""
    run = on_stand_in(*study_of(tmp_path, code, resources={"gpus": 2}))
    assert run.returncode == 1
    assert "MISUSE" in run.stderr


def test_a_bad_ordinal_cuda_after_a_fork_and_a_host_read_fail_as_on_a_gpu():
    code = """
import ctypes
def ending_of(action):
    if (pid := os.fork()) == 0:
        try:
            action()
        except RuntimeError as error:
            print(str(error).splitlines()[0], flush=True)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
ending_of(lambda: torch.ones(1, device="cuda:8"))
ones = torch.ones(1, device="cuda")
ending_of(lambda: ones + 1)
print(ending_of(lambda: ctypes.string_at(ones.data_ptr(), 4)))
"""
    assert with_torch(code).stdout.splitlines() == [
        "CUDA error: invalid device ordinal",
        "CUDA error: initialization error",
        str(-signal.SIGSEGV),
    ]


def test_an_unsupported_call_is_a_gap_even_if_the_program_goes_on():
    run = with_torch("""
try:
    torch.batch_norm_stats(torch.ones(2, 2, device="cuda"), 1e-5)
except RuntimeError:
    pass
""")
    assert run.returncode == 1
    assert "GAP" in run.stderr


def test_the_stand_in_exits_with_the_commands_status_and_refuses_bad_options():
    assert on_stand_in("sh", "-c", "exit 7").returncode == 7
    assert on_stand_in("--", "sh", "-c", "kill $$").returncode == 128 + signal.SIGTERM
    for options in (["--lose", "8:1"], ["--lose", "0"], ["--memory", "lots"], ["--gpu", "2"]):
        assert on_stand_in(*options, "true").returncode == 2, options


def test_a_study_outlives_a_gpu_that_falls_off_the_bus(tmp_path):
    # The first trial on GPU 0 works until that GPU is lost.
    code = """
import os
def train(trial):
    while torch.ones(1, device=trial.device).item() and os.environ["CORRAL_GPUS"] == "0":
        pass
    return 1
"""
    run = on_stand_in("--lose", "0:12", *study_of(tmp_path, code, trials=30), "--json")
    assert run.returncode == 0, run.stderr
    assert [trial["state"] for trial in json.loads(run.stdout)["trials"]] == ["completed"] * 30
    assert "GPU 0" in run.stderr
