"""The first thing that a newcomer runs, on a node that has GPUs."""

import json
import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_the_demo_trains_four_pairs_through_cuda_and_nccl(tmp_path):
    line = [SCRIPTS / "stand-in", SCRIPTS / "demo", "--json", "--out", tmp_path]
    run = subprocess.run(line, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "8 NCCL ranks and 0 faults" in run.stderr
    result = json.loads(run.stdout)
    assert not result["simulated"]
    assert sorted(gpu for trial in result["trials"] for gpu in trial["gpus"]) == [*range(8)]
    assert result["best"]["value"] >= 0.85
