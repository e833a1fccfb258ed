"""A study whose four trials fill both nodes, and count until they are let finish."""

import math
import os
import subprocess
import time
from pathlib import Path

from support import eventually, reports, rows

OUT = Path("out")


def counts(trial):
    state = {"count": 0}
    trial.track(state=state)
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    while True:
        state["count"] += 1
        time.sleep(0.05)
        node = int(os.environ["SLURMD_NODENAME"][1:])
        finishing = trial.mean(float(Path("finish").exists())) > 0
        score = math.nan if Path("diverged").exists() else trial.id
        trial.report(score=score, count=state["count"], node=node)
        if finishing:
            return


def arguments(every):
    Path("study.yaml").write_text(
        f"python: {__file__}:counts\ndirectory: .\nmetric: score\nmode: min\ntrials: 4\n"
        f"resources: {{gpus: 2}}\ncheckpoint: {{every: {every}}}\nmax_failures: 0\n"
    )
    return ["study.yaml", "--simulate", 4, "--out", OUT]


def until_all(condition):
    """Waits until this SQL holds of all four trials."""
    eventually(lambda: len(rows(OUT, f"SELECT id FROM trials WHERE {condition}")) == 4)


def until_all_are_saved():
    until_all("id IN (SELECT trial FROM saves WHERE on_disk)")


def let_diverge():
    Path("diverged").touch()


def let_finish():
    Path("finish").touch()


def assert_no_state_or_retry_was_lost():
    assert rows(OUT, "SELECT DISTINCT state, failures FROM trials") == [
        {"state": "completed", "failures": 0}
    ]
    for trial in range(4):
        own = [report for report in reports(OUT) if report["trial"] == trial]
        assert [report["count"] for report in own] == list(range(1, len(own) + 1))
        assert own[0]["attempt"] == 1


def assert_all_saved_their_last_report():
    assert rows(OUT, "SELECT state FROM study") == [{"state": "interrupted"}]
    until_all("iterations = (SELECT max(iterations) FROM saves WHERE trial = id)")
    assert rows(OUT, "SELECT * FROM reports WHERE superseded") == []


def nodes_by_trial():
    """Where each has reported from, in order."""
    found = [(report["trial"], f"n{report['node']:.0f}") for report in reports(OUT)]
    return [[node for own, node in dict.fromkeys(found) if own == trial] for trial in range(4)]
