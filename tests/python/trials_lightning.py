import lightning
import torch
from support import die_once
from torch.utils.data import DataLoader

from corral.lightning import CorralCallback

INPUTS = torch.arange(64.0).view(16, 4).sin()


class Line(lightning.LightningModule):
    def __init__(self, trial):
        super().__init__()
        self.trial = trial
        self.layer = torch.nn.Linear(4, 1)

    def loss(self, batch):
        return (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()

    def training_step(self, batch):
        if self.trial.config.get("dies") and self.current_epoch == 2:
            die_once(self.trial)
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("eval_loss", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.trial.config["lr"])
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)]


def train(trial):
    lightning.seed_everything(0)
    callback = CorralCallback(trial)
    trainer = lightning.Trainer(
        max_epochs=4,
        devices=trial.world_size,
        default_root_dir=trial.folder,
        callbacks=[callback],
        logger=False,
    )
    data = DataLoader(INPUTS, 4, shuffle=True), DataLoader(INPUTS, 4)
    trainer.fit(Line(trial), *data, ckpt_path=callback.checkpoint)
