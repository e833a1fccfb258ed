"""The data and the network of docs/tutorial.md: telling two noisy spirals apart."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def spirals(count: int, seed: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    radius = torch.rand(count, generator=generator)
    angle = 3 * torch.pi * radius + torch.pi * labels
    points = 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return TensorDataset(points + 0.1 * torch.randn(count, 2, generator=generator), labels)


def network(width: int) -> nn.Module:
    layers = nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
    return nn.Sequential(*layers)
