"""What only a GPU shows. ctest runs these on the stand-in node, which also fails them for a race
or for a context where it does not belong."""

import pytest
import torch
from support import ON_STAND_IN, die_once, run, succeeded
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
