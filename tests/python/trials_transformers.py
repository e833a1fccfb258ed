from support import die_once
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

from corral.huggingface import CorralCallback

DATA = [{"input_ids": [i % 2, 2, 3], "labels": i % 2} for i in range(32)]


class Meddler(TrainerCallback):
    def __init__(self, trial):
        self.trial = trial

    def on_step_end(self, args, state, control, **_):
        if self.trial.config.get("dies") and state.epoch > 2:
            die_once(self.trial)

    def on_evaluate(self, args, state, control, metrics, optimizer, **_):
        metrics["lr"] = optimizer.param_groups[0]["lr"]


def train(trial):
    set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = BertForSequenceClassification(BertConfig(vocab_size=4, num_hidden_layers=1, **sizes))
    arguments = TrainingArguments(
        output_dir=trial.folder,
        learning_rate=trial.config["lr"],
        num_train_epochs=4,
        per_device_train_batch_size=2,
        eval_strategy="epoch",
        use_cpu=trial.device == "cpu",
        report_to=[],
    )
    callback = CorralCallback(trial)
    callbacks = [Meddler(trial), callback]
    trainer = Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=callback.checkpoint)
