"""corral on one GPU, beside Python PyTorch on the same. Run it as `scripts/gpu-check --bench`."""

import argparse
import contextlib
import io
import os
import sqlite3
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

import table
import with_corral as corral
import with_pytorch
import work
from notes import Samples
from resnet import resnet18
from table import Against, Line

# With this variable the same code runs on the CPU at a token size, to test it.
REHEARSAL = "CORRAL_BENCH_REHEARSAL" in os.environ
DEVICE = "cpu" if REHEARSAL else "cuda"
NODE = ("--simulate", "1") if REHEARSAL else ("--devices", os.environ.get("CORRAL_BENCH_GPU", "0"))
IMAGES, EPOCHS = (130, 2) if REHEARSAL else (50_000, 5)
IMAGES_TRAINED = IMAGES // work.LOADER_BATCH * work.LOADER_BATCH


def fresh_pytorch() -> Samples:
    code = f"from with_pytorch import *; tiny_step(tiny_model().to('{DEVICE}'), '{DEVICE}')"
    os.chdir(Path(__file__).parent)
    return work.timed(lambda: corral.run(sys.executable, "-c", code), samples=3, warm_ups=1)


def pytorch_clones() -> Samples:
    weights = torch.zeros(work.STATE_MEGABYTES * 250_000, device=DEVICE)

    def save_and_load() -> None:
        torch.save(weights, file := io.BytesIO())
        file.seek(0)
        weights.copy_(torch.load(file))[0].item()

    return work.timed(save_and_load)


def corral_clones() -> Samples:
    """One trial changes its config at every step, so it saves and is restored as a clone is."""
    constants = {"megabytes": work.STATE_MEGABYTES, "seconds": 0.3}
    schedule = [{"iteration": i, "config": constants | {"x": i / 20}} for i in range(14)]
    keys: dict[str, Any] = {"policy": {"replay": {"schedule": schedule}}, "node": NODE}
    return corral.sleepers(work.STATE_MEGABYTES, 0.3, 14, **keys).pauses()[2:]


def random_images(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8), torch.randint(10, (count,))


def corral_resnet() -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        sizes = {f"data_batch_{n}": IMAGES // 5 for n in range(1, 6)} | {"test_batch": 2}
        for name, count in sizes.items():
            images, labels = random_images(count)
            records = torch.cat([labels.byte()[:, None], images.flatten(1)], 1)
            Path(folder, f"{name}.bin").write_bytes(bytes(records.flatten().tolist()))
        settings = f"program={corral.BIN}/resnet space.data={folder} stop.iterations={EPOCHS}"
        settings += " trials=1 resources.gpus=1 policy=fifo space.lr=0.01"
        flags = [f"--set={setting}" for setting in settings.split()]
        study = corral.EXAMPLES / "resnet/study.yaml"
        corral.run(corral.BIN / "corral", "run", study, "--out", f"{folder}/out", *NODE, *flags)
        with contextlib.closing(sqlite3.connect(f"{folder}/out/study.db")) as database:
            epochs = database.execute("SELECT worked FROM reports WHERE iteration > 1")
            return [seconds / IMAGES_TRAINED for (seconds,) in epochs]


def pytorch_resnet(on_device: bool) -> Samples:
    """With the example's settings. Data on the device is not even augmented."""
    torch.backends.cudnn.benchmark = True
    images, labels = random_images(IMAGES)
    if on_device:
        parts = images[:IMAGES_TRAINED].to(DEVICE) / 255, labels[:IMAGES_TRAINED].to(DEVICE)
        batches: Any = list(zip(*(part.split(work.LOADER_BATCH) for part in parts), strict=True))
    else:
        workers = min(8, len(os.sched_getaffinity(0)))
        batches = with_pytorch.data_loader(
            with_pytorch.Augmented(images, labels), workers, not REHEARSAL
        )
    model = resnet18().to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.8, weight_decay=5e-4, fused=True)

    def epoch() -> None:
        for batch in batches:
            inputs, targets = (part.to(DEVICE, non_blocking=True) for part in batch)
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=not REHEARSAL):
                scores = model(inputs)
            loss = torch.nn.functional.cross_entropy(scores.float(), targets)
            loss.backward()
            optimizer.step()
        loss.item()

    return work.timed(epoch, IMAGES_TRAINED, EPOCHS - 1, warm_ups=1)


def demo_trials(*settings: str) -> Samples:
    """The time for each trial of the demo's network, in a whole study with its start-up."""
    count, steps = (4, 2) if REHEARSAL else (16, 100)
    data = os.environ["CORRAL_FASHION_DATA"]
    settings += (f"program={corral.BIN}/fashion", f"space.data={data}", f"space.steps={steps}")
    settings += (f"trials={count}", "policy=fifo", "stop.iterations=14")
    with tempfile.TemporaryDirectory() as folder:
        line = [corral.BIN / "corral", "run", corral.EXAMPLES / "fashion/study.yaml", *NODE]
        line += ["--out", f"{folder}/out", *(f"--set={setting}" for setting in settings)]
        return work.timed(lambda: corral.run(*line), count, samples=1, warm_ups=0)


def trials_an_hour(seconds: float) -> str:
    return f"{3600 / seconds:,.0f} trials an hour"


ALONE = [Against("One to a GPU", [partial(demo_trials, "resources.gpus=1")], 1 / 3)]
STARTS: dict[str, Any] = {"gpus": 1, "node": NODE, "trials": 8}
FRESH = [Against("A fresh Python with PyTorch", [fresh_pytorch])]

# fmt: off
LINES = [
    Line("starts", "A new trial, cold", partial(corral.new_trials, warm=False, **STARTS), FRESH),
    Line("starts", "A new trial, warm", partial(corral.new_trials, **STARTS), FRESH),
    Line("exploits", "An exploit of 90 MB", corral_clones,
         [Against("torch.save and torch.load in memory", [pytorch_clones])]),
    Line("resnet", "ResNet-18, batch 128", corral_resnet,
         [Against("Eager, with DataLoader", [partial(pytorch_resnet, False)], 1 / 1.5),
          Against("Eager, data on the device", [partial(pytorch_resnet, True)], 1)],
         lambda seconds: f"{1 / seconds:,.0f} images/s"),
    Line("packing", "The demo's network, 4 to a GPU",
         partial(demo_trials, "resources.gpus=0.25"), ALONE, trials_an_hour),
    Line("packing", "The same, with `pack: auto`",
         partial(demo_trials, "resources.gpus=1", "pack=auto"), ALONE, trials_an_hour),
]
# fmt: on

if __name__ == "__main__":
    if REHEARSAL:
        print("A rehearsal on the CPU. These are no GPU's figures.")
    elif not torch.cuda.is_available():
        sys.exit("SKIPPED: this needs a GPU, and PyTorch sees none.")
    else:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    table.main(LINES, argparse.ArgumentParser(prog="gpu-check --bench", description=__doc__))
