"""Models and optimizers that are split among the ranks. FSDP1 needs GPUs, or the stand-in node."""

import pytest
import torch
from support import ON_STAND_IN, die_once, reports, run, succeeded
from torch import nn

import corral

KINDS = ["fsdp2", "tensor_parallel", "zero", *(["fsdp1", "fsdp1_original"] if ON_STAND_IN else [])]


def plain_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 300), nn.Tanh(), nn.Linear(300, 1))


def build(kind, trial):
    from torch.distributed import fsdp, init_device_mesh, optim
    from torch.distributed.tensor import parallel

    model = plain_model().to(trial.device)
    mesh = init_device_mesh(torch.device(trial.device).type, (trial.world_size,))
    if kind == "zero":
        model = trial.ddp(model)
        options = {"lr": trial.config["lr"]}
        return model, optim.ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, **options)
    if kind == "fsdp2":
        for module in (model[0], model):
            fsdp.fully_shard(module, mesh=mesh)
    elif kind == "tensor_parallel":
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, mesh, plan, src_data_rank=None)
    elif kind != "plain":
        model = fsdp.FullyShardedDataParallel(model, use_orig_params=kind == "fsdp1_original")
    return model, torch.optim.Adam(model.parameters(), lr=trial.config["lr"])


BATCH = torch.arange(20.0).view(4, 5).sin()


def train(trial):
    """Every rank has the same batch, so the losses do not depend on the number of ranks."""
    built = {kind: build(kind, trial) for kind in ["plain", *KINDS]}
    for kind, (model, optimizer) in built.items():
        trial.track(**{kind: model, f"{kind}_optimizer": optimizer})
    for epoch in range(trial.iteration, 5):
        if trial.config.get("dies") and epoch == 2:
            die_once(trial)
        losses = {}
        for kind, (model, optimizer) in built.items():
            optimizer.zero_grad()
            loss = (model(BATCH.to(trial.device)) - 1).square().mean()
            loss.backward()
            optimizer.step()
            losses[kind] = loss.item()
        trial.report(losses, score=trial.id)


def assert_all_follow_the_plain_model(out, count):
    found = reports(out)
    assert len(found) == count
    for row in found:
        assert {kind: row[kind] for kind in KINDS} == pytest.approx(
            dict.fromkeys(KINDS, row["plain"]), rel=1e-3
        )


def test_each_rank_saves_its_shard_and_a_killed_trial_equals_an_unbroken_one(tmp_path):
    space = {"lr": 0.001, "dies": corral.choice([False, True])}
    keys = {"resources": {"gpus": 2}, "checkpoint": {"every": 1}, "max_failures": 1}
    unbroken, killed = succeeded(run(train, tmp_path, space=space, search="grid", **keys)).trials
    assert killed.attempts == 2
    assert killed.metrics == unbroken.metrics | {"score": 1}
    assert_all_follow_the_plain_model(tmp_path, 10)

    def size(pattern):
        return sum(file.stat().st_size for file in killed.checkpoint.glob(pattern))

    for kind in KINDS:
        torch.testing.assert_close(killed.load(kind), killed.load("plain"))
        plain_model().load_state_dict(killed.load(kind))
        name, plain = ("zero_optimizer", "plain_optimizer") if kind == "zero" else (kind, "plain")
        for rank in (0, 1):
            share = size(f"ranks/{rank}/{name}.shards.safetensors") / size(f"{plain}.safetensors")
            assert 0.2 < share < 0.8, kind
    moments = killed.load("fsdp2_optimizer")["state"]
    torch.testing.assert_close(moments, killed.load("plain_optimizer")["state"], atol=1e-6, rtol=0)


def test_a_clone_at_another_number_of_ranks_has_the_whole_state_and_the_new_rate(tmp_path):
    mutate = {"lr": [0.003], "gpus": [3]}
    result = run(
        train,
        tmp_path,
        trials=2,
        resources={"gpus": {"param": "gpus"}},
        space={"lr": corral.choice([0.001, 0.003]), "gpus": corral.choice([2, 3])},
        initial=[{"lr": 0.001, "gpus": 2}] * 2,
        policy={"pbt": {"interval": 3, "synchronous": True, "mutate": mutate}},
        stop={"iterations": 5},
    )
    donor, clone = succeeded(result).trials
    assert clone.config == {"lr": 0.003, "gpus": 3}
    assert clone.metrics["plain"] != pytest.approx(donor.metrics["plain"], rel=0.01)
    assert_all_follow_the_plain_model(tmp_path, 10)
