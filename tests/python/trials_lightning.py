import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, SingleDeviceStrategy
from support import die_once
from torch.optim.lr_scheduler import CosineAnnealingLR, ReduceLROnPlateau
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric
from trials_dying import die_after

from corral.lightning import CorralCallback

INPUTS = torch.arange(64.0).view(16, 4).sin()


class Line(lightning.LightningModule):
    def __init__(self, trial, dropout, scale):
        super().__init__()
        self.save_hyperparameters(ignore="trial")
        self.trial = trial
        self.layers = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(4, 1))
        self.register_buffer("scale", torch.tensor(scale))
        self.mean_loss = MeanMetric()

    def loss(self, batch):
        return (self.layers(batch) - batch.sum(1, keepdim=True)).square().mean()

    def on_train_epoch_start(self):
        if self.trial.config.get("kind") == "plateau" and self.current_epoch == 1:
            self.layers[1].bias.requires_grad_(False)

    def training_step(self, batch):
        if self.trial.config.get("dies") and self.current_epoch == 2:
            die_once(self.trial)
        die_after(self.trial, [1, 2, 4] if self.trial.config.get("kind") == "steps" else [2])
        loss = self.loss(batch) * self.scale
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        self.log("loss", loss, on_epoch=True)
        self.log("mean_loss", self.mean_loss(loss.detach()))
        self.log("losses", float(self.mean_loss.weight))
        self.log_dict({"dropout": self.layers[0].p, "scale": self.scale.item()})
        self.log("hparams_dropout", self.hparams.dropout)
        self.log("patience", float(self.trainer.early_stopping_callback.patience))
        if not self.trainer.enable_validation:
            self.log("eval_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("eval_loss", self.loss(batch), sync_dist=True)

    def on_validation_epoch_end(self):
        for moments in list(self.optimizers().state.values())[:1]:
            self.log("adam_steps", moments["step"].item())
        saver = self.trainer.checkpoint_callback
        if saver.monitor and saver.best_model_path:
            best = Path(saver.best_model_path)
            self.log("best", saver.best_model_score.item())
            self.log("owns_best", float(best.exists() and best.is_relative_to(self.trial.folder)))

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.trial.config["lr"])
        if self.trial.config.get("kind") not in ("plateau", "steps"):
            return [optimizer], [CosineAnnealingLR(optimizer, 8)]
        # The loss falls, so every step but the first halves the rate.
        plateau = ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
        return [optimizer], [{"scheduler": plateau, "monitor": "eval_loss"}]


class OlderCallback(Checkpoint):
    """Saves as corral did before it recorded what a trial had built."""

    checkpoint = None

    def __init__(self, trial):
        self.trial = trial
        trial._track_folder("lightning", self.save)

    def on_train_epoch_end(self, trainer, module):
        self.trainer = trainer
        self.trial.report(trainer.callback_metrics, epoch=trainer.current_epoch + 1)

    def save(self):
        self.trainer.save_checkpoint(self.trial.folder / "saving/last.ckpt")
        return self.trial.folder / "saving"


class LikeDeepSpeed(SingleDeviceStrategy):
    """Passes for a DeepSpeedStrategy, which cannot be built without DeepSpeed."""

    __class__ = property(lambda self: DeepSpeedStrategy if self.lightning_module else type(self))


def options_of(kind):
    if kind == "steps":  # Each rank has 4 batches an epoch, and steps after every second one.
        schedule = {"val_check_interval": 3, "check_val_every_n_epoch": None, "max_steps": 8}
        return schedule | {"max_epochs": None, "accumulate_grad_batches": 2}
    if kind == "plateau":  # It freezes a parameter, which plain DDP would wait for.
        return {"strategy": "ddp_find_unused_parameters_true"}
    if kind == "unvalidated":
        return {"limit_val_batches": 0, "enable_checkpointing": False}
    if kind == "older":  # For the other kinds, CorralCallback sets the devices.
        return {"devices": 2}
    if kind in ("full", "sharded"):
        return {"strategy": FSDPStrategy(state_dict_type=kind)}
    return {"strategy": LikeDeepSpeed(), "devices": 1} if kind == "deepspeed" else {}


def train(trial):
    config, kind = trial.config, trial.config.get("kind")
    lightning.seed_everything(0)
    is_older = kind == "older" and config["restored"] and os.environ["CORRAL_ATTEMPT"] == "1"
    callback = OlderCallback(trial) if is_older else CorralCallback(trial)
    callbacks = [callback, EarlyStopping("lr", patience=config.get("patience", 9), strict=False)]
    if config.get("keeps_best"):  # The loss falls, so that is the first epoch's model.
        callbacks.append(ModelCheckpoint(monitor="eval_loss", mode="max"))
    options = {"max_epochs": 4, "logger": False, "enable_progress_bar": False} | options_of(kind)
    trainer = lightning.Trainer(default_root_dir=trial.folder, callbacks=callbacks, **options)

    module = Line(
        trial, config.get("dropout", 0.0 if kind == "older" else 0.2), config.get("scale", 1.0)
    )
    workers = int(kind == "plateau")
    data = DataLoader(INPUTS, 2, shuffle=True, num_workers=workers), DataLoader(INPUTS, 4)
    trainer.fit(module, *data, ckpt_path=callback.checkpoint)
    if kind in ("unvalidated", "full", "sharded"):  # Lightning cannot wrap a model in FSDP twice.
        return None
    return trainer.test(dataloaders=data[1], ckpt_path="best")[0]
