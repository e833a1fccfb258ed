"""The C++ ResNet example, and its checkpoints as Python sees them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import EXAMPLES
from torch import nn

from resnet import resnet18

BIN = Path(os.environ.get("CORRAL_BIN", EXAMPLES.parents[1] / "build/bin"))


def write_cifar(file, count):
    labels = torch.randint(10, (count, 1), dtype=torch.uint8)
    pixels = torch.randint(30, (count, 3072), dtype=torch.uint8) + labels * 25
    file.write_bytes(torch.cat([labels, pixels], 1).numpy().tobytes())
    return pixels.view(-1, 3, 32, 32) / 255, labels.flatten().long()


@pytest.mark.skipif(not (BIN / "resnet").exists(), reason="this build has no LibTorch")
def test_the_smoke_study_leaves_weights_that_score_the_same_in_pytorch(tmp_path):
    torch.manual_seed(0)
    for number in range(1, 6):
        write_cifar(tmp_path / f"data_batch_{number}.bin", 20)
    images, labels = write_cifar(tmp_path / "test_batch.bin", 11)
    settings = [f"program={BIN / 'resnet'}", f"space.data={tmp_path}", "trials=2"]
    line = [BIN / "corral", "run", EXAMPLES.parent / "resnet/smoke.yaml", "--simulate", "4"]
    flags = ["--json", "--out", tmp_path / "out", *(f"--set={setting}" for setting in settings)]
    run = subprocess.run([*line, *flags], capture_output=True)
    assert run.returncode == 0, run.stderr
    best = json.loads(run.stdout)["best"]

    model = resnet18().eval()
    model.load_state_dict(load_file(Path(best["checkpoint"], "model.safetensors")))
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_173_962
    assert model.bn1.num_batches_tracked == 4
    mean, std = torch.tensor([[0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]]).view(2, 3, 1, 1)
    loss = nn.functional.cross_entropy(model((images - mean) / std), labels)
    assert loss.item() == pytest.approx(best["value"], rel=1e-5)

    moments = load_file(Path(best["checkpoint"], "optimizer.safetensors"))
    assert moments["model.fc.weight.momentum_buffer"].shape == (10, 512)
