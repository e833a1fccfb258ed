import contextlib
import os
import signal
import subprocess
import sys

from support import (
    EXAMPLES,
    ON_STAND_IN,
    command,
    eventually,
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
