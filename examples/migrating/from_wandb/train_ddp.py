"""A DDP script that knows W&B, and nothing of corral."""

import os

import torch
import torch.distributed as dist
import wandb

has_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
dist.init_process_group("nccl" if has_gpu else "gloo")

with wandb.init():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=wandb.config.lr)
    inputs = torch.randn(64, 8, device=device)
    for _ in range(wandb.config.epochs):
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        wandb.log({"loss": loss})
dist.destroy_process_group()
