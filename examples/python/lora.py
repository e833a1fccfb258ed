"""Tunes a LoRA fine-tuning (Hu et al. 2021) of a small language model on Python's reference manual.

pip install transformers accelerate peft
corral run examples/python/lora.yaml --simulate 2

The base model is frozen and comes from the hub at every start, so a checkpoint has only the adapter
and its optimizer. PeftModel.from_pretrained(base, checkpoint / "trainer") loads it.
"""

from pydoc_data.topics import topics

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

import corral
from corral.huggingface import CorralCallback


def read_passages(model: str, length: int) -> list[dict[str, list[int]]]:
    """The manual that comes with Python, cut into passages of `length` tokens."""
    # Some topics repeat others, and a held-out paragraph must not be trained on too.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    text = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    tokens = AutoTokenizer.from_pretrained(model)(text, verbose=False)["input_ids"]
    cuts = (tokens[start : start + length] for start in range(0, len(tokens) - length, length))
    return [{"input_ids": cut, "labels": cut} for cut in cuts]


def train(trial: corral.Trial) -> None:
    config = trial.config
    passages = read_passages(config["model"], config["length"])
    held_out, training = passages[: config["held_out"]], passages[config["held_out"] :]

    set_seed(trial.seed)
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=config["rank"],
        lora_alpha=2 * config["rank"],
        lora_dropout=config["dropout"],
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(config["model"]), adapter)

    arguments = TrainingArguments(
        output_dir=trial.folder,
        learning_rate=config["lr"],
        per_device_train_batch_size=config["batch"],
        max_steps=config["steps"] * config["evaluations"],
        eval_strategy="steps",
        eval_steps=config["steps"],
        disable_tqdm=True,
    )
    callback = CorralCallback(trial)
    trainer = Trainer(
        model, arguments, train_dataset=training, eval_dataset=held_out, callbacks=[callback]
    )
    trainer.train(resume_from_checkpoint=callback.checkpoint)
