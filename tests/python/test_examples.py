import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from support import (
    EXAMPLES,
    ON_STAND_IN,
    cli,
    command,
    eventually,
    logs,
    node_flags,
    ranks_of,
    rows,
    succeeded,
)

import corral


def run_with_a_kill(arguments, out):
    """Kills a rank of a trial that is in mid-run, and gives the study's result."""

    def has_killed():
        if not rows(out, "SELECT * FROM reports"):
            return False
        # Frozen first, so that the trial cannot end between the look and the kill.
        for trial in corral.load(out).trials:
            for pid in ranks_of(out, trial.id)[:1]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                    now = corral.load(out).trials[trial.id]
                    in_mid_run = now.state == "running" and now.iterations < 3
                    os.kill(pid, signal.SIGKILL if in_mid_run else signal.SIGCONT)
                    if in_mid_run:
                        return True
        return False

    with subprocess.Popen([*arguments, "--out", out]) as driver:
        eventually(has_killed)
    assert driver.returncode == 0
    result = succeeded(corral.load(out))
    assert max(trial.attempts for trial in result.trials) == 2
    assert all(ranks_of(out, trial.id) == [] for trial in result.trials)
    return result


def test_pbt_learns_fashion_mnist_although_a_rank_is_killed(tmp_path):
    small = ["--set", "space.steps=30", "--set", "stop.iterations=5"]
    if data := os.environ.get("CORRAL_FASHION_DATA"):
        small += ["--set", f"space.data={data}"]
    arguments = command("run", EXAMPLES / "fashion_pbt.yaml", *node_flags(8), *small)
    result = run_with_a_kill(arguments, tmp_path)
    assert result.best.value > 0.75
    assert rows(tmp_path, "SELECT * FROM exploits")


def test_a_second_round_of_tpe_improves_although_a_rank_is_killed(tmp_path):
    arguments = [
        sys.executable,
        EXAMPLES / "two_rounds.py",
        *([] if ON_STAND_IN else node_flags(4)),
    ]
    result = run_with_a_kill(arguments, tmp_path)
    assert len(result.trials) == 40
    assert result.best.id >= 16


def test_the_tutorials_trial_survives_a_restore_and_learns_the_spirals(tmp_path):
    study = EXAMPLES.parent / "tutorial/study.yaml"
    one_config = ["--set", "space.lr=0.02", "--set", "space.width=32", *node_flags(2)]
    checked = cli("check", study, *one_config)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    ran = cli("run", study, *one_config, "--set", "trials=1", "--out", tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert corral.load(tmp_path).best.value < 0.3, "chance gives 0.69"


def test_the_parameter_server_converges_although_a_worker_is_killed():
    line = [
        sys.executable,
        EXAMPLES / "parameter_server.py",
        *([] if ON_STAND_IN else node_flags(4)),
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as driver:
        first = driver.stdout.readline()
        os.kill(int(first.split()[-1]), signal.SIGKILL)
        *starts, last = [first, *driver.stdout]
    assert driver.returncode == 0
    assert len(starts) == 5 and all(start.startswith("(Worker pid=") for start in starts)
    assert float(last.removeprefix("largest error:")) < 0.01


def test_ppo_learns_under_pbt_although_a_helper_is_killed(tmp_path):
    line = command("run", EXAMPLES / "ppo.yaml", *node_flags(2), "--out", tmp_path)
    # The stand-in node has only this machine's CPUs, which need be no more than two.
    small = ["--set", "trials=2", "--set", "policy.pbt.replaced_fraction=0.5"]
    with subprocess.Popen([*line, *small]) as driver:
        first = eventually(lambda: re.search(r"as process (\d+)", logs(tmp_path)))[1]
        os.kill(int(first), signal.SIGKILL)
    assert driver.returncode == 0
    result = succeeded(corral.load(tmp_path))
    assert result.best.value > 100, "chance gives 22"
    assert rows(tmp_path, "SELECT * FROM exploits")
    players = re.findall(r"as process (\d+)", logs(tmp_path))
    assert len(players) > 5 and not any(Path("/proc", pid).exists() for pid in players)
