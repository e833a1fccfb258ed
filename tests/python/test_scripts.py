"""Scripts that know nothing of corral are paused, cloned and resumed, on the stand-in node.

Each start of such a script takes many seconds, so CTest runs one case, and scripts/soak runs all.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from support import EXAMPLES, cli, command, eventually, node_flags, rows, succeeded

import corral

DDP = {
    "command": [
        sys.executable,
        str(EXAMPLES.parent / "command/train.py"),
        "--lr={lr}",
        "--epochs=3",
        "--save={trial_dir}/state.pt",
    ],
    "checkpoint": {"path": "{trial_dir}/state.pt", "resume_args": ["--resume"]},
    "metric_pattern": r"loss (\S+)",
    "resources": {"gpus": 2},
}

TRANSFORMERS = {
    "command": [
        sys.executable,
        str(Path(__file__).with_name("script_transformers.py")),
        *("--output_dir={trial_dir}", "--learning_rate={lr}", "--num_train_epochs=3"),
        *("--per_device_train_batch_size=4", "--eval_strategy=epoch", "--save_strategy=epoch"),
        *("--lr_scheduler_type=constant", "--save_total_limit=1", "--optim=adamw_torch"),
    ],
    "checkpoint": {
        "path": "{trial_dir}/checkpoint-*",
        "resume_args": ["--resume_from_checkpoint={trial_checkpoint}"],
    },
    "metric_pattern": r"'eval_loss': (\S+)",
}

PBT = {"pbt": {"interval": 2, "synchronous": True}}
ASHA = {"asha": {"first_rung": 2, "reduction": 3, "promote": True}}


def weights_of(checkpoint):
    if (checkpoint / "state.pt").exists():
        import torch

        return [
            each.tolist() for each in torch.load(checkpoint / "state.pt", "cpu")["model"].values()
        ]
    (file,) = checkpoint.glob("checkpoint-*/model.safetensors")
    return {name: each.tolist() for name, each in load_file(file).items()}


@pytest.mark.parametrize("policy", [PBT, ASHA], ids=["pbt", "asha"])
@pytest.mark.parametrize("script", [DDP, TRANSFORMERS], ids=["ddp", "transformers"])
def test_a_script_ends_with_the_same_weights_after_a_kill_of_the_driver(tmp_path, script, policy):
    keys = {"metric": "loss", "mode": "min", "trials": 2, "stop": {"iterations": 3}}
    keys |= {"space": {"lr": {"loguniform": [0.01, 0.1]}}, "policy": policy}
    study, calm, killed = tmp_path / "study.json", tmp_path / "calm", tmp_path / "killed"
    study.write_text(json.dumps(script | keys))
    done = cli("run", study, "--out", calm, *node_flags(4))
    assert done.returncode == 0, done.stderr
    assert ("cloned" if policy is PBT else "resumed") in done.stderr

    with subprocess.Popen(command("run", study, "--out", killed, *node_flags(4))) as driver:
        eventually(lambda: rows(killed, "SELECT * FROM saves"))
        driver.kill()
    done = cli("resume", killed)
    assert done.returncode == 0, done.stderr

    expected, found = (succeeded(corral.load(out)).trials for out in (calm, killed))
    assert [trial.iterations for trial in found] == [trial.iterations for trial in expected]
    assert max(trial.iterations for trial in found) == 3
    for ours, theirs in zip(found, expected, strict=True):
        assert weights_of(ours.checkpoint) == weights_of(theirs.checkpoint)
