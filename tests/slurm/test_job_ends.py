"""Slurm's ways to end a job. With `every=0`, trials save only because of them."""

import os
import time
from pathlib import Path

import counting
import pytest
from counting import OUT
from slurm import EXAMPLES, BatchJob, log, slurm
from support import eventually, logs, rows


def start_example():
    job = BatchJob.example(*counting.arguments(every=0))
    counting.until_all("iterations > 0")
    return job


def finish_after_requeue(job):
    counting.let_finish()
    assert job.status() == 0
    counting.assert_no_state_or_retry_was_lost()


def test_scancel_signal_stops_the_study_and_a_requeue_carries_on_with_fewer_nodes():
    job = start_example()
    slurm("scancel", "--signal=USR1", job.id)
    assert job.status() == 130
    assert "Slurm is about to end the job" in log()
    counting.assert_all_saved_their_last_report()

    slurm("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    slurm("scontrol", "requeue", job.id)
    finish_after_requeue(job)
    assert rows(OUT, "SELECT gpus FROM runs") == [{"gpus": 8}, {"gpus": 4}]
    assert counting.nodes_by_trial() == [["n1"], ["n1"], ["n2", "n1"], ["n2", "n1"]]


def test_the_example_requeues_itself_at_the_time_limits_warning():
    job = start_example()
    slurm("scancel", "--batch", "--signal=USR1", job.id)
    job.reaches("PENDING")
    counting.assert_all_saved_their_last_report()
    finish_after_requeue(job)


def test_a_preempted_job_saves_and_carries_on():
    job = start_example()
    wait = "until [ -e done ]; do sleep 0.1; done"
    urgent = BatchJob(
        "--partition=urgent", "--nodes=2", "--exclusive", "-o/dev/null", "--wrap", wait
    )
    urgent.reaches("RUNNING")
    counting.assert_all_saved_their_last_report()
    Path("done").touch()
    finish_after_requeue(job)


def test_a_requeue_without_warning_leaves_time_to_save():
    job = start_example()
    slurm("scontrol", "requeue", job.id)
    job.reaches("PENDING")
    counting.assert_all_saved_their_last_report()
    finish_after_requeue(job)


def test_a_cancelled_job_saves_and_stays_cancelled():
    job = start_example()
    job.cancel()
    counting.assert_all_saved_their_last_report()


def test_cpp_trials_save_when_every_process_gets_sigterm():
    study = EXAMPLES / "custom_trainable/study.yaml"
    keys = ["--set=policy=fifo", "--set=stop.iterations=1000000"]
    job = BatchJob.example(study, "--simulate", 4, "--out", OUT, *keys)
    counting.until_all("iterations > 0")
    job.cancel()
    counting.assert_all_saved_their_last_report()


def test_libraries_that_handle_sigterm_do_not_cut_a_trial_short():
    Path("study.yaml").write_text(
        f"python: {Path(__file__).with_name('lightning_trial.py')}:train\nmetric: score\n"
        f"mode: min\nprogram: {os.environ['PYTHON_WITH_TORCH']}\nresources: {{gpus: 2}}\n"
    )
    job = BatchJob.example("study.yaml", "--simulate", 2, "--out", OUT)
    eventually(lambda: rows(OUT, "SELECT * FROM reports"))
    job.cancel()
    [trial] = rows(OUT, "SELECT state, iterations FROM trials")
    assert trial["state"] == "paused"
    assert rows(OUT, "SELECT iterations FROM saves") == [{"iterations": trial["iterations"]}]
    assert rows(OUT, "SELECT * FROM reports WHERE superseded") == []


SAVES_ON_SIGTERM = """
import os, signal, time
def save(*_):
    print("saving", flush=True)
    time.sleep(1)
    print("saved", flush=True)
    os._exit(0)
signal.signal(signal.SIGTERM, save)
print('corral: {"score": 1}', flush=True)
signal.pause()
"""


@pytest.mark.parametrize("command", ["[python, train.py]", "[sh, -c, 'python train.py; true']"])
def test_a_command_gets_one_sigterm_and_the_time_to_save(command):
    Path("train.py").write_text(SAVES_ON_SIGTERM)
    Path("study.yaml").write_text(f"command: {command}\nmetric: score\nmode: min\ntrials: 4\n")
    job = BatchJob.example("study.yaml", "--simulate", 2, "--out", OUT)
    counting.until_all("iterations > 0")
    job.cancel()
    assert (logs(OUT).count("saving"), logs(OUT).count("saved")) == (4, 4)
    assert rows(OUT, "SELECT DISTINCT state FROM trials") == [{"state": "paused"}]


WAITS_IN_ITS_IMPORT = """
import pathlib, time
pathlib.Path("importing").touch()
while not pathlib.Path("go").exists(): time.sleep(0.01)
def train(trial): trial.report(score=1)
"""


def start_and_hold_in_import():
    Path("train.py").write_text(WAITS_IN_ITS_IMPORT)
    Path("study.yaml").write_text("python: train.py:train\nmetric: score\nmode: min\n")
    job = BatchJob.example("study.yaml", "--simulate", 2, "--out", OUT)
    eventually(Path("importing").exists)
    slurm("scancel", "--batch", "--signal=USR1", job.id)
    return job


def test_a_warning_during_the_start_is_heeded():
    job = start_and_hold_in_import()
    slurm("scancel", "--signal=TERM", job.id)
    Path("go").touch()
    assert job.status() == 0
    assert "Slurm is about to end the job" in log()


def test_a_job_that_is_cancelled_after_its_warning_is_not_requeued():
    job = start_and_hold_in_import()
    slurm("scancel", job.id)
    Path("go").touch()
    job.stays_cancelled()


def test_a_suspension_costs_no_node_and_no_retry(monkeypatch):
    monkeypatch.setenv("CORRAL_NODE_TIMEOUT", "4")
    job = BatchJob.example(*counting.arguments(every=0), "--set=timeout.iteration=4")
    counting.until_all("iterations > 0")
    slurm("scontrol", "suspend", job.id)
    time.sleep(8)  # Slurm takes two seconds to stop it, and the rest must outlast both limits.
    slurm("scontrol", "resume", job.id)
    counting.let_finish()
    assert job.status() == 0
    assert rows(OUT, "SELECT DISTINCT attempts FROM trials") == [{"attempts": 1}]
