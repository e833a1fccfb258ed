import os
import tempfile
from pathlib import Path

import pytest
from slurm import eventually, job_processes, slurm


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """The current folder, which all nodes share. Each test leaves the cluster idle."""
    if "SLURM_TEST_DIR" not in os.environ:
        pytest.skip("these tests need the cluster of scripts/test-slurm")
    path = Path(tempfile.mkdtemp(dir=os.environ["SLURM_TEST_DIR"]))
    monkeypatch.chdir(path)
    yield path
    for log in sorted(path.glob("*.log")):
        print(f"{log.name}:\n{log.read_text()}")
    slurm("scancel", "--me")
    eventually(lambda: not slurm("squeue", "--noheader") and not job_processes())
    if "n2" in slurm("sinfo", "--list-reasons"):
        slurm("scontrol", "update", "NodeName=n2", "State=RESUME")
    eventually(lambda: slurm("sinfo", "-h", "-p", "main", "-o", "%D %t") == "2 idle")
