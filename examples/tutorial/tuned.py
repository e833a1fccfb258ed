"""plain.py as a trial. docs/tutorial.md explains each change."""

import torch
from spirals import network, spirals
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import corral


def train(trial: corral.Trial) -> None:
    device = trial.device
    model = trial.ddp(network(width=trial.config["width"]))
    optimizer = torch.optim.Adam(model.parameters(), lr=trial.config["lr"])
    trial.track(model=model, optimizer=optimizer)
    loader = trial.shard(DataLoader(spirals(2048, seed=0), batch_size=64, shuffle=True))
    held_out, answers = (tensor.to(device) for tensor in spirals(1000, seed=1).tensors)

    for _ in range(trial.iteration, 16):
        for points, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(points.to(device)), labels.to(device)).backward()
            optimizer.step()
        with torch.no_grad():
            loss = cross_entropy(model(held_out), answers)
        trial.report(loss=loss, weights=sum(each.numel() for each in model.parameters()))
