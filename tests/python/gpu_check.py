"""scripts/gpu-check's Python trial: DDP over NCCL under PBT, on two GPUs a trial if there are."""

import sys
import tempfile
from pathlib import Path

import corral


def train(trial):
    import torch

    assert trial.device == f"cuda:{trial.rank}"
    assert torch.cuda.device_count() == trial.world_size
    model = trial.ddp(torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=trial.config["lr"])
    kept = {"sum": None}
    trial.track(model=model, optimizer=optimizer, kept=kept)
    assert trial.iteration == 0 or torch.equal(kept["sum"], model.module.weight.sum())
    while True:
        for _ in range(50):
            inputs = torch.randn(32, 8, device=trial.device)
            loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        kept["sum"] = model.module.weight.sum().detach()
        trial.report(trial.mean(loss))


def main():
    try:
        gpus = min(2, corral.plan(resources={"gpus": 1})["concurrent"])
    except corral.Infeasible:
        gpus = 0
    if gpus == 0:
        print("needs 1 GPU\nSKIPPED")
        return
    with tempfile.TemporaryDirectory() as folder:
        result = corral.run(
            python=f"{Path(__file__).absolute()}:train",
            metric="loss",
            mode="min",
            trials=2,
            resources={"gpus": gpus},
            space={"lr": corral.choice([0.05, 0.001])},
            policy={"pbt": {"synchronous": True}},
            stop={"iterations": 2},
            out=folder,
        )
    clone_has_learnt = all(trial.metrics.get("loss", 9) < 1 for trial in result.trials)
    sys.exit(0 if clone_has_learnt and not any(trial.error for trial in result.trials) else 1)


if __name__ == "__main__":
    main()
