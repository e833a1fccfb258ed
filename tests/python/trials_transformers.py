import os
from pathlib import Path

import torch
from support import die_once
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from trials_dying import die_after

from corral.huggingface import CorralCallback

DATA = [{"input_ids": [i % 2, 2, i % 4], "labels": i % 2} for i in range(16)]

KEEPS_BEST = {
    "metric_for_best_model": "loss",
    "greater_is_better": True,
    "load_best_model_at_end": True,
    "save_strategy": "epoch",
}
"""The loss falls, so that is the first epoch's model."""


class Meddler(TrainerCallback):
    def __init__(self, trial):
        self.trial = trial
        self.deaths = {"steps": [1, 4, 5], "plateau": [2, 4]}.get(trial.config.get("kind"), [2])

    def on_step_end(self, args, state, control, **_):
        if self.trial.config.get("dies") and state.epoch > 2:
            die_once(self.trial)
        die_after(self.trial, self.deaths)

    def on_train_end(self, args, state, control, **_):
        die_after(self.trial, self.deaths)

    def on_evaluate(self, args, state, control, metrics, model, optimizer, **_):
        for name in [name for name in metrics if name.endswith(("runtime", "second"))]:
            del metrics[name]
        metrics["lr"] = optimizer.param_groups[0]["lr"]
        metrics["decay"] = optimizer.param_groups[0]["weight_decay"]
        metrics["dropout"] = model.dropout.p
        metrics["scale"] = model.scale.item()
        metrics["ranks"] = args.world_size
        metrics["adam_steps"] = next(iter(optimizer.state.values()))["step"].item()
        if state.best_model_checkpoint:
            best = Path(state.best_model_checkpoint)
            metrics["best"] = state.best_metric
            metrics["owns_best"] = best.exists() and best.is_relative_to(self.trial.folder)


class OlderCallback(TrainerCallback):
    """Saves as corral did before it recorded what a trial had built."""

    checkpoint = None

    def __init__(self, trial):
        self.trial = trial
        trial._track_folder("trainer", lambda: self.folder)

    def on_evaluate(self, args, state, control, metrics, **_):
        self.metrics, control.should_save = metrics, True

    def on_save(self, args, state, control, **_):
        self.folder = self.trial.folder / f"checkpoint-{state.global_step}"
        self.trial.report(self.metrics, step=state.global_step)


def options_of(kind):
    if kind == "steps":  # Each rank has 4 batches an epoch.
        return {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 15, "warmup_steps": 4}
    if kind == "plateau":  # The loss falls, so early stopping ends it after the fourth epoch.
        return {
            "num_train_epochs": 9,
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"mode": "max", "factor": 0.5, "patience": 0},
        } | KEEPS_BEST
    if kind in ("full", "sharded"):
        layers = {"transformer_layer_cls_to_wrap": "BertLayer"}
        saving = {"state_dict_type": f"{kind.upper()}_STATE_DICT"}
        return {"fsdp": True, "fsdp_config": layers | saving}
    return {}


def train(trial):
    config, kind = trial.config, trial.config.get("kind")
    set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    sizes |= {"max_position_embeddings": 4, "classifier_dropout": config.get("dropout", 0.2)}
    model = BertForSequenceClassification(BertConfig(vocab_size=4, num_hidden_layers=1, **sizes))
    model.register_buffer("scale", torch.tensor(config.get("scale", 1.0)))
    options = {"num_train_epochs": 4, "eval_strategy": "epoch"} | options_of(kind)
    options |= KEEPS_BEST if config.get("keeps_best") else {}
    arguments = TrainingArguments(
        output_dir=trial.folder,
        learning_rate=config["lr"],
        weight_decay=config.get("decay", 0.0),
        per_device_train_batch_size=2,
        disable_tqdm=True,
        report_to=[],
        **options,
    )
    is_older = kind == "older" and config["restored"] and os.environ["CORRAL_ATTEMPT"] == "1"
    callback = OlderCallback(trial) if is_older else CorralCallback(trial)
    stoppers = [EarlyStoppingCallback(3)] if kind == "plateau" else []
    callbacks = [Meddler(trial), *stoppers, callback]
    trainer = Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=callbacks)
    if kind == "deepspeed":
        arguments.deepspeed = "zero.json"  # Setting it earlier would need DeepSpeed installed.
    trainer.train(resume_from_checkpoint=callback.checkpoint)
