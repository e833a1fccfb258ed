"""An ordinary Hugging Face script, which knows nothing of the tuner that runs it."""

import time

from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

DATA = [{"input_ids": [i % 2, 2, i % 4], "labels": i % 2} for i in range(8)]


class OwnRate(TrainerCallback):
    """A resumed Trainer loads the learning rate that it saved, in place of the argument."""

    def on_train_begin(self, args, state, control, optimizer, lr_scheduler, **_):
        lr_scheduler.base_lrs = [args.learning_rate] * len(optimizer.param_groups)
        for group in optimizer.param_groups:
            group["lr"] = args.learning_rate

    def on_step_end(self, args, state, control, **_):
        time.sleep(0.2)  # A real model's step.


(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(arguments.seed)
sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 4, "vocab_size": 4}
model = BertForSequenceClassification(
    BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
)
trainer = Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=[OwnRate()])
trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
