"""What a 2-rank ResNet-18 step, a save and a restore ask of the GPUs, on the stand-in node.

Run it through `scripts/bench gpu_counts`. The stand-in cannot time, so this counts.
"""

import argparse
import contextlib
import ctypes
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

import corral
from resnet import resnet18

BIN = Path(os.environ.get("CORRAL_BIN", Path(__file__).absolute().parents[1] / "build/bin"))
RANKS = 2
MOST_ADDED_LAUNCHES = 10


class Counts(NamedTuple):
    """The stand-in's counters in their own order, and then the barriers on the host."""

    launches: int
    collectives: int
    waits: int
    main_thread_waits: int
    pageable_bytes: int
    uploaded_bytes: int
    barriers: int

    def minus(self, other: "Counts") -> "Counts":
        return Counts(*(own - others for own, others in zip(self, other, strict=True)))


class Counter:
    """Leaves each count in a file, NAME.RANK, as counting.cpp does."""

    def __init__(self, folder: Path, rank: int, barriers: Callable[[], int]) -> None:
        self._folder, self._rank, self._barriers = folder, rank, barriers
        self._read = ctypes.CDLL(None).stand_in_count
        self._read.restype = ctypes.c_uint64

    def _now(self) -> Counts:
        return Counts._make([*map(self._read, range(len(Counts._fields) - 1)), self._barriers()])

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        before = self._now()
        yield
        counts = self._now().minus(before)
        (self._folder / f"{name}.{self._rank}").write_text(" ".join(map(str, counts)))


def count_steps(count: Counter, model: Any, optimizer: Any, device: str) -> None:
    images, labels = torch.randn(2, 3, 8, 8, device=device), torch.randint(10, (2,), device=device)

    def step(network: nn.Module) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

    for _ in range(12):  # DDP waits for the GPU in its first ten, to time them.
        with count("step"):
            step(model)
    with count("alone"), model.no_sync():
        step(model.module)


def fused_sgd(model: nn.Module) -> Any:
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)


def python_trial(trial: corral.Trial) -> None:
    count = Counter(trial.folder, trial.rank, lambda: trial._native.barriers)
    model = trial.ddp(resnet18())
    optimizer = fused_sgd(model)
    with count("restored" if trial.iteration else "fresh"):
        trial.track(model=model, optimizer=optimizer)
    if trial.iteration:
        return
    count_steps(count, model, optimizer, trial.device)
    stored = trial.folder.parents[1] / "checkpoints/0/iteration-1"
    with count("save"):
        trial.report(0)
        while not stored.exists():
            time.sleep(0.01)
    trial.mean(0)
    raise RuntimeError("the next attempt counts the restore")


def pytorch_rank(rank: int, folder: Path) -> None:
    """With DDP's defaults, saving and loading as PyTorch's tutorial on DDP does."""
    device, file = f"cuda:{rank}", folder / "state.pt"
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=RANKS)
    barriers = 0
    count = Counter(folder, rank, lambda: barriers)
    model = nn.parallel.DistributedDataParallel(resnet18().to(device), device_ids=[device])
    optimizer = fused_sgd(model)
    count_steps(count, model, optimizer, device)
    with count("save"):
        if rank == 0:
            torch.save((model.state_dict(), optimizer.state_dict()), file)
        dist.barrier(device_ids=[rank])
        barriers += 1
    with count("fresh"):
        pass
    with count("restored"):
        weights, moments = torch.load(file, map_location={"cuda:0": device})
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    dist.destroy_process_group()


def in_corral(folder: Path, **code: Any) -> Path:
    keys: dict[str, Any] = {"resources": {"gpus": RANKS}, "checkpoint": {"every": 1}}
    result = corral.run(
        metric="score", mode="min", max_failures=1, out=folder, quiet=True, **keys, **code
    )
    if result.trials[0].state != "completed":
        raise RuntimeError(result.trials[0].error)
    return folder / "trials/0"


def in_pytorch(folder: Path) -> Path:
    folder.mkdir()
    torch.multiprocessing.spawn(pytorch_rank, (folder,), nprocs=RANKS)
    return folder


def read(folder: Path) -> dict[str, Counts]:
    """Bytes are summed over the ranks. The other counts are those of the rank with the most."""

    def of(name: str, rank: int) -> Counts:
        return Counts(*map(int, (folder / f"{name}.{rank}").read_text().split()))

    def joined(ranks: list[Counts]) -> Counts:
        columns = zip(Counts._fields, zip(*ranks, strict=True), strict=True)
        return Counts(*(sum(each) if "bytes" in name else max(each) for name, each in columns))

    def row(name: str, less: str | None = None) -> Counts:
        return joined(
            [of(name, r).minus(of(less, r)) if less else of(name, r) for r in range(RANKS)]
        )

    return {
        "Step": row("step"),
        "Of that, data parallelism": row("step", less="alone"),
        "Save": row("save"),
        "Restore": row("restored", less="fresh"),
    }


def missed_goals(systems: dict[str, dict[str, Counts]]) -> Iterator[str]:
    peer = systems["PyTorch"]
    if systems["C++"]["Of that, data parallelism"].launches > MOST_ADDED_LAUNCHES:
        yield f"C++: data parallelism adds over {MOST_ADDED_LAUNCHES} launches"
    for name in ("C++", "Python"):
        step, save, restore = (systems[name][work] for work in ("Step", "Save", "Restore"))
        goals = {
            "a step launches no more than PyTorch's": step.launches <= peer["Step"].launches,
            "a step has one barrier at most": step.barriers <= 1,
            "a step never waits for the GPU": step.waits == 0,
            "a save waits only for the copies of model and optimizer": save.main_thread_waits <= 2,
            "no bytes go through pageable memory": not any(
                counts.pageable_bytes for counts in (step, save, restore)
            ),
            "a restore uploads the state once": 0
            < restore.uploaded_bytes * RANKS
            <= peer["Restore"].uploaded_bytes,
        }
        yield from (f"{name}: {goal}" for goal, holds in goals.items() if not holds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench gpu_counts", description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit 1 if a goal is missed")
    checks = parser.parse_args().check
    with tempfile.TemporaryDirectory() as name:
        native = {"trainable": "resnet_counts", "program": BIN / "training_benchmark"}
        python = f"{Path(__file__).absolute()}:python_trial"
        systems = {
            "C++": read(in_corral(Path(name, "cpp"), **native)),
            "Python": read(in_corral(Path(name, "python"), python=python)),
            "PyTorch": read(in_pytorch(Path(name, "pytorch"))),
        }
    print("| Work | In | Launches | NCCL calls | Waits | Barriers | Pageable | Uploaded |")
    print("|---" * 8 + "|")
    for work in systems["PyTorch"]:
        for system, rows in systems.items():
            counts = rows[work]
            waits = counts.main_thread_waits if work == "Save" else counts.waits
            cells = [work if system == "C++" else "", system, counts.launches, counts.collectives]
            cells += [waits, counts.barriers]
            cells += [
                f"{size / 1e6:.3g} MB" for size in (counts.pageable_bytes, counts.uploaded_bytes)
            ]
            print("|", " | ".join(map(str, cells)), "|")
    missed = list(missed_goals(systems))
    for goal in missed:
        print(f"Missed in {goal}")
    return 1 if checks and missed else 0


if __name__ == "__main__":
    sys.exit(main())
