"""Slurm's ways to end a job. With `every=0`, trials save only because of them."""

from pathlib import Path

import counting
from counting import OUT
from slurm import BatchJob, log, slurm
from support import eventually, rows


def start_example():
    job = BatchJob.example(*counting.arguments(every=0))
    counting.until_all("iterations > 0")
    return job


def finish_after_requeue(job):
    counting.let_finish()
    job.start_again_now()
    assert job.status() == 0
    counting.assert_no_state_or_retry_was_lost()


def test_scancel_signal_stops_it_and_a_requeue_carries_on_with_fewer_nodes():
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
    slurm("scancel", job.id)
    eventually(lambda: not slurm("squeue", "--noheader"))
    assert job["JobState"] == "CANCELLED"
    counting.assert_all_saved_their_last_report()
