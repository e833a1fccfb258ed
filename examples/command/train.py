"""An ordinary DDP script that knows nothing of corral: it fits a noisy linear map.

torchrun --nproc-per-node 2 train.py --lr 0.1
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(dist.get_rank())
    model = DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=arguments.lr)
    for epoch in range(1, arguments.epochs + 1):
        total = torch.zeros((), device=device)
        for _ in range(10):
            inputs = torch.randn(32, 8, device=device)
            targets = inputs.sum(dim=1, keepdim=True) + 0.1 * torch.randn(32, 1, device=device)
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() / 10
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            ranks = dist.get_world_size()
            print(f"epoch {epoch} on {ranks} ranks: loss {total.item() / ranks:.5f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
