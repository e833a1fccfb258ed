"""Both Lightning and its DataLoader's workers have handlers of their own for SIGTERM."""

import time

import lightning
import torch
from torch.utils.data import DataLoader

from corral.lightning import CorralCallback


class Slow(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        time.sleep(0.1)
        self.log("score", 1.0)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def train(trial):
    trainer = lightning.Trainer(
        max_epochs=1000,
        devices=trial.world_size,
        default_root_dir=trial.folder,
        callbacks=[CorralCallback(trial)],
        logger=False,
    )
    data = DataLoader(torch.ones(20, 2), num_workers=1, persistent_workers=True)
    trainer.fit(Slow(), data)
