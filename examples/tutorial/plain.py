"""Where docs/tutorial.md begins: a PyTorch script that knows nothing of corral."""

import torch
from spirals import network, spirals
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader


def train() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network(width=16).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    loader = DataLoader(spirals(2048, seed=0), batch_size=64, shuffle=True)
    held_out, answers = (tensor.to(device) for tensor in spirals(1000, seed=1).tensors)

    for epoch in range(16):
        for points, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(points.to(device)), labels.to(device)).backward()
            optimizer.step()
        with torch.no_grad():
            loss = cross_entropy(model(held_out), answers)
        print(f"epoch {epoch}: loss {loss:.3f}")


if __name__ == "__main__":
    train()
