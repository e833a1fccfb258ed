"""The LoRA example, on the real model. It is skipped where the hub cannot be reached."""

import importlib.util
import json
import subprocess
import sys

import pytest
from support import EXAMPLES, cli, reports, succeeded

import corral

MODEL = "distilbert/distilgpt2"
SHORT = {"length": 16, "held_out": 4, "batch": 2, "steps": 2, "evaluations": 2}


@pytest.fixture
def model():
    """Its folder in the hub's cache. Another process fetches it, since a driver must not fork."""
    if importlib.util.find_spec("peft") is None:
        pytest.skip("peft is not installed")
    fetch = (
        "import sys, huggingface_hub as hub; "
        "print(hub.snapshot_download(sys.argv[1], allow_patterns=['config.json', "
        "'generation_config.json', 'model.safetensors', 'tokenizer*.json']))"
    )
    fetched = subprocess.run([sys.executable, "-c", fetch, MODEL], capture_output=True, text=True)
    if fetched.returncode != 0:
        pytest.skip(f"{MODEL} cannot be had from the hub: {fetched.stderr.splitlines()[-1]}")
    return fetched.stdout.strip()


def tensor_names(file):
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    return header.keys() - {"__metadata__"}


def test_the_loss_falls_and_a_checkpoint_has_only_the_adapter(tmp_path, model):
    space = SHORT | {"model": model, "lr": 0.003, "rank": 8, "dropout": 0.1}
    keys = ["trials=1", f"space={json.dumps(space)}"]
    settings = [word for key in keys for word in ("--set", key)]
    ran = cli("run", EXAMPLES / "lora.yaml", "--simulate", 1, "--out", tmp_path, *settings)
    assert ran.returncode == 0, ran.stderr
    first, second = (report["eval_loss"] for report in reports(tmp_path))
    assert second < first

    checkpoint = succeeded(corral.load(tmp_path)).best.checkpoint
    names = tensor_names(checkpoint / "trainer/adapter_model.safetensors")
    assert len(names) == 12 and all(".lora_" in name for name in names)
    assert sum(file.stat().st_size for file in checkpoint.rglob("*")) < 3e6  # The model has 350e6.
