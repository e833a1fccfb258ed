"""An Optuna study whose trials each train on two GPUs: python tune.py [--simulate]"""

import sys

import optuna
import torch

import corral.optuna


def objective(trial: optuna.Trial) -> float:
    lr = trial.suggest_float("lr", 1e-3, 1e-1, log=True)
    model = trial.ddp(torch.nn.Linear(8, 1))  # corral adds ddp, device, rank and mean.
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    inputs = torch.randn(64, 8, device=trial.device)
    for epoch in range(5):
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean_loss: float = trial.mean(loss)
        trial.report(mean_loss, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return mean_loss


study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
simulate = 4 if "--simulate" in sys.argv else None
corral.optuna.optimize(study, objective, n_trials=6, resources={"gpus": 2}, simulate=simulate)
print(study.best_params)
