"""The trial that wrote the checkpoints in layouts/. Its state must stay as it is."""

import os

import torch
from torch import nn


def train(trial):
    torch.manual_seed(trial.rank)
    model = trial.ddp(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.2)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=trial.config["lr"])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    progress, own = {"epochs": []}, [torch.zeros(())]
    trial.track(model=model, optimizer=optimizer, scheduler=scheduler, progress=progress)
    trial.track(own=own, per_rank=True)
    for epoch in range(trial.iteration, 6):
        if epoch == 3 and "MAKE_FIXTURE" in os.environ:
            raise SystemExit(1)
        optimizer.zero_grad()
        loss = (model(torch.randn(4, 3)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        progress["epochs"].append(epoch)
        own[0] += loss.detach()
        trial.report(score=loss, lr=scheduler.get_last_lr()[0], total=trial.mean(own[0]))
