"""Nodes and drivers that die, or fall silent."""

import signal

import counting
from counting import OUT
from slurm import Allocation, agent_of, finish, job_processes, log, powered_off, signal_all, slurm
from support import eventually, rows

import corral


def start(allocation, **variables):
    driver = allocation.start("corral", "run", *counting.arguments(every=2), **variables)
    counting.until_all_are_saved()
    return driver


def finish_without_n2(driver):
    eventually(lambda: "node n2 was lost" in log())
    counting.let_finish()
    status = driver.wait(timeout=200)
    assert status == 0
    counting.assert_no_state_or_retry_was_lost()
    assert counting.nodes_by_trial() == [["n1"], ["n1"], ["n2", "n1"], ["n2", "n1"]]


def test_the_trials_of_a_killed_node_go_on_elsewhere():
    driver = start(Allocation())
    with powered_off("n2"):
        finish_without_n2(driver)
        assert job_processes() == []


def test_the_trials_of_a_node_that_slurm_takes_down_go_on_elsewhere():
    driver = start(Allocation())
    slurm("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    finish_without_n2(driver)
    eventually(lambda: not job_processes())


def test_the_trials_of_a_frozen_node_go_on_elsewhere_and_its_processes_are_killed():
    driver = start(Allocation(), CORRAL_NODE_TIMEOUT="4")
    signal_all(job_processes("n2"), signal.SIGSTOP)
    finish_without_n2(driver)
    assert "there was no word for 4" in log()
    eventually(lambda: not job_processes())


def test_trials_go_on_without_checkpoints_that_were_only_in_a_lost_nodes_memory():
    # PBT saves at each interval. With NaN scores it clones nothing, so nothing goes to the disk.
    counting.let_diverge()
    keys = ["--set=policy={pbt: {interval: 20}}", "--set=stop.iterations=80"]
    driver = Allocation().start("corral", "run", *counting.arguments(every=10**6), *keys)
    counting.until_all("iterations > 20")
    signal_all([agent_of("n2")], signal.SIGKILL)
    finish(driver)
    assert "had not reached the disk when node n2 was lost" in log()
    counting.until_all("state = 'completed' AND failures = 0")
    assert counting.nodes_by_trial() == [["n1"]] * 4  # Two have started over.


def test_with_every_node_lost_the_study_stops_and_can_be_resumed():
    allocation = Allocation()
    driver = start(allocation)
    signal_all([agent_of("n1"), agent_of("n2")], signal.SIGKILL)
    assert driver.wait(timeout=200) == 1
    assert "every node of the job has been lost" in log()
    eventually(lambda: not job_processes())
    counting.let_finish()
    assert allocation.run("corral", "resume", OUT) == 0
    counting.assert_no_state_or_retry_was_lost()


def test_agents_kill_their_trials_when_the_driver_is_killed():
    allocation = Allocation()
    driver = start(allocation)
    driver.kill()
    driver.wait()
    eventually(lambda: not job_processes())
    assert corral.load(OUT).state == "died"
    counting.let_finish()
    assert allocation.run("corral", "resume", OUT) == 0
    counting.assert_no_state_or_retry_was_lost()
    assert not list(OUT.glob(".transit*"))


def test_agents_kill_their_trials_when_the_driver_falls_silent():
    driver = start(Allocation(), CORRAL_NODE_TIMEOUT="4")
    driver.send_signal(signal.SIGSTOP)
    eventually(lambda: not job_processes("n1") and not job_processes("n2"))
    driver.send_signal(signal.SIGCONT)
    assert finish(driver) == 1
    assert "cannot reach the driver" in log()
    assert rows(OUT, "SELECT DISTINCT failures FROM trials") == [{"failures": 0}]
