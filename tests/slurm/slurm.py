"""Drives the test cluster. Its processes are the only ones in this PID namespace."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from support import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


def slurm(*command):
    line = [*map(str, command)]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout.strip()


def processes(matches):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if matches(process):
                found.append(int(process.name))
    return found


def _variables_of(process):
    return (process / "environ").read_text(errors="replace").split("\0")


def job_processes(node=None):
    """All that runs in any job, or in steps on this node."""
    wanted = f"SLURMD_NODENAME={node}" if node else "SLURM_JOB_ID="
    return processes(lambda process: any(v.startswith(wanted) for v in _variables_of(process)))


def agent_of(node):
    def is_agent(process):
        return {"CORRAL_ROLE=agent", f"SLURMD_NODENAME={node}"} <= set(_variables_of(process))

    return min(processes(is_agent))


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def powered_off(node):
    """Kills all that runs on the node in one moment, Slurm's daemons too; then boots it again."""
    cluster = Path(os.environ["SLURM_TEST_DIR"])
    mounts = Path("/proc", (cluster / f"{node}.pid").read_text().strip(), "ns/mnt").readlink()
    pids = processes(lambda process: (process / "ns/mnt").readlink() == mounts)
    signal_all(pids, signal.SIGSTOP)
    signal_all(pids, signal.SIGKILL)
    try:
        yield
    finally:
        subprocess.run([cluster / "boot", node], check=True)


class Allocation:
    """As in salloc's shell. It outlasts corral, so what is gone, Slurm has not had to kill."""

    def __init__(self, *options):
        line = ["salloc", "--no-shell", "--no-kill", "--nodes=2", *options]
        granted = subprocess.run(line, capture_output=True, text=True, check=True).stderr
        self.id = re.search(r"Granted job allocation (\d+)", granted)[1]

    def start(self, *command, **variables):
        env = os.environ | {"SLURM_JOB_ID": self.id} | variables
        with Path("driver.log").open("a") as log:
            return subprocess.Popen([*map(str, command)], env=env, stdout=log, stderr=log)

    def run(self, *command, **variables):
        return finish(self.start(*command, **variables))


def finish(driver):
    status = driver.wait(timeout=200)
    assert job_processes() == []
    return status


def log():
    return Path("driver.log").read_text()


class BatchJob:
    def __init__(self, *arguments):
        self.id = slurm("sbatch", "--parsable", "--output=driver.log", *arguments)

    @classmethod
    def example(cls, *arguments):
        script = EXAMPLES / "slurm/study.sbatch"
        return cls("--nodes=1-2", "--gpus-per-node=4", script, *arguments)

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", self.id))[1]

    def reaches(self, *states):
        eventually(lambda: self["JobState"] in states)

    def status(self):
        self.reaches("COMPLETED", "FAILED", "CANCELLED")
        return int(self["ExitCode"].split(":")[0])

    def cancel(self):
        slurm("scancel", self.id)
        self.stays_cancelled()

    def stays_cancelled(self):
        eventually(lambda: not slurm("squeue", "--noheader"))
        assert self["JobState"] == "CANCELLED"
