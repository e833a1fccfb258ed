"""An asynchronous parameter server: workers on four GPUs fit one linear model.

python examples/python/parameter_server.py --simulate 4
"""

import argparse
import os

import torch

import corral

FEATURES = 32
STEPS = 200


@corral.remote
class Server:
    def __init__(self) -> None:
        self.weights = torch.zeros(FEATURES)

    def update(self, gradient: torch.Tensor) -> torch.Tensor:
        self.weights -= 0.05 * gradient  # It has no GPU, so the gradient arrives on the CPU.
        return self.weights

    def read(self) -> torch.Tensor:
        return self.weights


# A worker keeps nothing that matters, so one that dies is started again and repeats its call.
@corral.remote(num_gpus=1, max_restarts=3, max_task_retries=3)
class Worker:
    def __init__(self, truth: torch.Tensor) -> None:
        self.device = corral.get_runtime_context().device
        self.truth = truth.to(self.device)
        print(f"on GPU {corral.get_gpu_ids()[0]}, as process {os.getpid()}")

    def gradient(self, weights: torch.Tensor) -> torch.Tensor:
        inputs = torch.randn(256, FEATURES, device=self.device)
        errors = inputs @ (weights.to(self.device) - self.truth)
        return 2 * inputs.T @ errors / len(inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", type=int, help="play a node of this many GPUs")
    corral.init(simulate=parser.parse_args().simulate)

    truth = torch.randn(FEATURES)
    server = Server.remote()
    workers = [Worker.remote(truth) for _ in range(4)]
    running = {worker.gradient.remote(server.read.remote()): worker for worker in workers}
    for _ in range(STEPS):
        [gradient], _ = corral.wait(list(running))
        worker = running.pop(gradient)
        running[worker.gradient.remote(server.update.remote(gradient))] = worker
    corral.get(list(running))
    print(f"largest error: {(corral.get(server.read.remote()) - truth).abs().max():.6f}")


if __name__ == "__main__":
    main()
