"""A Hydra app that reports as it goes, so that it can be stopped early.

python app.py -m hydra/sweeper=corral 'lr=tag(log, interval(1e-3, 1e-1))' \\
    hydra.sweeper.resources.gpus=2 hydra.sweeper.policy=asha hydra.sweeper.simulate=4
"""

import hydra
import torch
from omegaconf import DictConfig

import corral


@hydra.main(config_path=".", config_name="config", version_base=None)  # type: ignore[misc]
def main(config: DictConfig) -> None:
    trial = corral.hydra.trial()  # It is None in a plain run.
    model = torch.nn.Linear(8, 1)
    model = trial.ddp(model) if trial else model
    optimizer = torch.optim.SGD(model.parameters(), lr=config.lr)
    inputs = torch.randn(64, 8, device=trial.device if trial else "cpu")
    for _ in range(config.epochs):
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if trial:
            trial.report(trial.mean(loss))


if __name__ == "__main__":
    main()
