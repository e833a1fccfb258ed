"""An ordinary DDP script that knows nothing of corral: it fits a noisy linear map.

torchrun --nproc-per-node 2 train.py --lr 0.1
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--save", help="the file to save to after each epoch")
    parser.add_argument("--resume", action="store_true", help="go on from that file")
    arguments = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(dist.get_rank())
    model = DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=arguments.lr)
    done, loss = 0, None
    if arguments.resume:
        state = torch.load(arguments.save, map_location=device)
        model.module.load_state_dict(state["model"])
        done = state["epoch"]
    for epoch in range(done + 1, arguments.epochs + 1):
        torch.manual_seed(epoch * dist.get_world_size() + dist.get_rank())
        time.sleep(0.2)  # As if the model were large.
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
            if arguments.save:
                torch.save({"model": model.module.state_dict(), "epoch": epoch}, arguments.save)
    del model, optimizer, loss  # Or Gloo's threads may outlive the interpreter.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
