"""What only a GPU shows. ctest runs these on the stand-in node, which also fails them for a race
or for a context where it does not belong."""

import ctypes
import os
import threading

import pytest
import torch
from support import ON_STAND_IN, die_once, eventually, reports, rows, run, succeeded
from torch import nn

pytestmark = pytest.mark.skipif(not ON_STAND_IN, reason="run it with scripts/stand-in")

RESTORED_ONCE = {"resources": {"gpus": 2}, "checkpoint": {"every": 1}, "max_failures": 1}


class Scaled(nn.Linear):
    def __init__(self, device):
        super().__init__(2, 2, device=device)
        self.extra = {"scale": torch.ones(2, device=device), "on_host": torch.ones(2)}

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_every_restored_tensor_is_on_the_device_that_it_was_on(tmp_path):
    def train(trial):
        own = torch.device(trial.device)
        model = Scaled(own)
        optimizer = torch.optim.Adam(model.parameters())
        optimizer.param_groups[0]["total"] = torch.zeros(1, device=own)
        kept = {
            "complex": torch.ones(2, dtype=torch.complex64, device=own),
            "parameter": nn.Parameter(torch.ones(2, device=own)),
            "sparse": torch.eye(2).to_sparse().to(own),
            "device": own,
        }
        trial.track(model=model, optimizer=optimizer, kept=kept)
        if trial.iteration == 0:
            trial.report(0)
            die_once(trial)
            trial.mean(0)
        tensors = [model.extra["scale"], optimizer.param_groups[0]["total"], *kept.values()]
        assert {getattr(tensor, "device", tensor) for tensor in tensors} == {own}
        assert model.extra["on_host"].is_cpu

    result = succeeded(run(train, tmp_path, **RESTORED_ONCE))
    assert result.trials[0].attempts == 2
    assert result.best.load("kept")["complex"].is_cpu


def test_a_rank_with_two_gpus_gets_each_tensor_back_on_its_own(tmp_path):
    def train(trial):
        kept = [torch.ones(1, device=f"cuda:{ordinal}") for ordinal in (1, 0)]
        trial.track(kept=kept)
        if trial.iteration == 0:
            trial.report(0)
            die_once(trial)
        assert [tensor.device.index for tensor in kept] == [1, 0]

    succeeded(run(train, tmp_path, **RESTORED_ONCE | {"resources": {"gpus": 2, "ranks": 1}}))


def wide_model_and_optimizer(trial):
    """Over 8 MB, so a save goes on in the background and takes several turns of pinned memory."""
    layers = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(8, 300_000)
    model = trial.ddp(nn.Sequential(*layers).to(memory_format=torch.channels_last))
    optimizer = torch.optim.Adam(model.parameters())
    trial.track(model=model, optimizer=optimizer)
    return model, optimizer


def train_a_step(trial, model, optimizer):
    optimizer.zero_grad()
    model(torch.randn(2, 8, 3, 3, device=trial.device)).square().mean().backward()
    optimizer.step()


def checksum(*tensors):
    return sum(
        float(tensor.detach().cpu().double().flatten().cumsum(0).sum()) for tensor in tensors
    )


@pytest.mark.parametrize("memory", ["plenty", "short"])
def test_a_checkpoint_has_the_state_of_its_report_though_training_goes_on(tmp_path, memory):
    def train(trial):
        model, optimizer = wide_model_and_optimizer(trial)
        weight = model.module[3].weight
        if trial.iteration == 0:
            train_a_step(trial, model, optimizer)
        own = checksum(weight, optimizer.state[weight]["exp_avg"], model.module[0].weight)
        if trial.iteration:
            return {"score": own, "spread": trial.mean(own) - own}
        if memory == "short":
            cap = torch.cuda.memory_reserved() + (24 << 20)
            torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        trial.report(own)
        made_a_copy = torch.cuda.max_memory_allocated() - before > weight.nbytes
        assert made_a_copy == (memory == "plenty" and trial.rank == 0)
        weight.data.zero_()
        optimizer.state[weight]["exp_avg"].zero_()
        eventually(lambda: rows(tmp_path, "SELECT * FROM saves"))
        trial.mean(0)
        raise RuntimeError("the next attempt checks the restore")

    succeeded(run(train, tmp_path, **RESTORED_ONCE))
    saved, restored = reports(tmp_path)
    assert (restored["attempt"], restored["score"], restored["spread"]) == (2, saved["score"], 0)


def test_a_rank_that_dies_before_its_checkpoint_has_left_the_gpu_goes_back_to_the_last(tmp_path):
    def train(trial):
        from corral._state.transfer import Staging

        model, optimizer = wide_model_and_optimizer(trial)
        is_first = os.environ["CORRAL_ATTEMPT"] == "1"
        entered_at = trial.iteration
        while True:
            train_a_step(trial, model, optimizer)
            if is_first and trial.iteration == 1:
                eventually(lambda: rows(tmp_path, "SELECT * FROM saves"))
                Staging.finish = lambda _: threading.Event().wait()
            trial.report(score=0, entered_at=entered_at)
            if trial.iteration == 2:
                die_once(trial)

    keys = RESTORED_ONCE | {"resources": {"gpus": 1}, "stop": {"iterations": 3}}
    (trial,) = succeeded(run(train, tmp_path, **keys)).trials
    assert (trial.iterations, trial.metrics["entered_at"]) == (3, 1)


def test_a_lone_rank_exchanges_nothing_unless_it_has_a_hook(tmp_path):
    def train(trial):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

        def collectives_of(model):
            for _ in range(3):
                model(torch.ones(2, 2, device=trial.device)).sum().backward()
            assert model.module[0].bias.grad is not None
            return ctypes.CDLL(None).stand_in_count(1)

        def build(**options):
            return trial.ddp(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), **options)

        plain = collectives_of(build()) + collectives_of(build(static_graph=True))
        hooked = build()
        hooked.register_comm_hook(None, allreduce_hook)
        return {"score": plain, "hooked": collectives_of(hooked)}

    (trial,) = succeeded(run(train, tmp_path)).trials
    assert trial.score == 0
    assert trial.metrics["hooked"] >= 3


def run_module(folder, code, **keys):
    (folder / "trial.py").write_text(f"import os, torch\n{code}")
    keys = {"python": "trial.py:train", "directory": folder, "resources": {"gpus": 2}} | keys
    return succeeded(run(None, folder / "out", trials=2, **keys)).trials


@pytest.mark.parametrize("first_line", ["", "os.environ['CUDA_VISIBLE_DEVICES'] = '7'"])
def test_a_tensor_made_at_import_lands_on_each_ranks_own_gpu(tmp_path, first_line):
    code = f"""{first_line}
ONES = torch.ones(2).cuda()
def train(trial):
    assert str(ONES.device) == trial.device and torch.cuda.device_count() == 2
    return ONES.sum()
"""
    assert [trial.score for trial in run_module(tmp_path, code)] == [2, 2]


@pytest.mark.parametrize("gpus", [0, 2])
def test_an_import_that_only_counts_gpus_gets_the_real_count_and_runs_once(tmp_path, gpus):
    code = """
SEEN = {"score": torch.cuda.device_count(), "available": torch.cuda.is_available()}
IMPORTED_BY = os.getpid()
def train(trial):
    return SEEN | {"importer": IMPORTED_BY, "works": torch.ones(1, device=trial.device)}
"""
    first, second = run_module(tmp_path, code, resources={"gpus": gpus})
    assert (first.metrics["score"], first.metrics["available"]) == (gpus, gpus > 0)
    assert first.metrics == second.metrics


def test_running_out_of_memory_is_known_by_its_type_and_not_retried(tmp_path):
    def train(trial):
        try:
            torch.empty(1 << 40, device=trial.device)
        except torch.OutOfMemoryError as error:
            raise type(error)("words that give nothing away") from None

    (trial,) = run(train, tmp_path, max_failures=2).trials
    assert trial.error.startswith("out of GPU memory")
    assert trial.attempts == 1
