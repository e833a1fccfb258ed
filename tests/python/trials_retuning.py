"""Keeps the config's values in many kinds of places, and reports what is there."""

import math

import timm.scheduler
import torch
import transformers
from torch import nn
from torch.optim import lr_scheduler

SCHEDULERS = {
    "constant": lambda o, c: None,
    "by hand": lambda o, c: None,
    "step": lambda o, c: lr_scheduler.StepLR(o, 2),
    "exponential": lambda o, c: lr_scheduler.ExponentialLR(o, c["decay"]),
    "lambda": lambda o, c: lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + c["decay"] * step)),
    "one cycle": lambda o, c: lr_scheduler.OneCycleLR(o, 10 * c["lr"], total_steps=20),
    "cosine with a floor": lambda o, c: lr_scheduler.CosineAnnealingLR(o, 12, eta_min=0.01),
    "warm-up then cosine": lambda o, c: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, total_iters=3), lr_scheduler.CosineAnnealingLR(o, 9)], [3]
    ),
    "chained": lambda o, c: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ConstantLR(o), lr_scheduler.ExponentialLR(o, 0.9)]
    ),
    "plateau": lambda o, c: lr_scheduler.ReduceLROnPlateau(o, patience=2),
    "timm cosine": lambda o, c: timm.scheduler.CosineLRScheduler(
        o, 12, warmup_t=2, warmup_lr_init=1e-5
    ),
    "transformers linear": lambda o, c: transformers.get_linear_schedule_with_warmup(o, 2, 20),
}


class Schedule:
    def __init__(self, kind, config):
        self.kind = kind
        self.optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], config["lr"], 0.9)
        self.scheduler = SCHEDULERS[kind](self.optimizer, config)

    def track(self, trial, way):
        name = f"{way}_{self.kind}".replace(" ", "_")
        things = {f"{name}_scheduler": self.scheduler or [], f"{name}_optimizer": self.optimizer}
        if way == "scheduler first":
            for key, thing in things.items():
                trial.track(**{key: thing})
        else:
            trial.track(**things if way == "together" else {name: things})

    def step(self, epoch):
        """Gives the rate that the epoch has trained with."""
        group = self.optimizer.param_groups[0]
        rate = group["lr"]
        self.optimizer.step()
        if self.kind == "by hand":
            group["lr"] *= 0.7
        elif self.scheduler is not None:
            self.scheduler.step(*{"plateau": [1], "timm cosine": [epoch + 1]}.get(self.kind, []))
        return rate


class Attributes:
    def __init__(self, **values):
        vars(self).update(values)

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def train(trial):
    config = trial.config
    ways = "together", "scheduler first", "in a dict", "unbroken"
    schedules = {way: [Schedule(kind, config) for kind in SCHEDULERS] for way in ways}
    for way in ways[:-1]:
        for schedule in schedules[way]:
            schedule.track(trial, way)
    for epoch in range(trial.iteration):
        for schedule in schedules["unbroken"]:
            schedule.step(epoch)

    model = nn.Sequential(nn.Linear(1, 1), nn.Dropout(config["dropout"]))
    model.register_buffer("decay", torch.tensor(config["decay"]))
    optimizer = torch.optim.AdamW(
        [model[0].weight], config["lr"], (config["decay"], 0.99), weight_decay=config["lr"] / 10
    )
    average = Attributes(decay=config["decay"], value=0.0)
    annealer = Attributes(temperature=math.exp(config["decay"]))
    state = {"lr": config["lr"], "steps": 0}
    trial.track(model=model, optimizer=optimizer, average=average, annealer=annealer, state=state)
    for epoch in range(trial.iteration, 9):
        if epoch == 2:
            optimizer.add_param_group({"params": [model[0].bias]})
        state["steps"] += 1
        held = {
            "dropout": model[1].p,
            "beta": optimizer.param_groups[0]["betas"][0],
            "weight_decay": optimizer.param_groups[0]["weight_decay"],
            "late_rate": optimizer.param_groups[-1]["lr"],
            "buffer": model.decay.item(),
            "own_class": average.decay,
            "in_a_dict": state["lr"],
            "steps": state["steps"],
            "weight": model[0].weight.item(),
            "average": average.value,
        }
        model(torch.ones(8, 1)).sum().backward()
        optimizer.step()
        average.value += held["weight"]
        annealer.temperature -= 0.1
        rates = {way: {each.kind: each.step(epoch) for each in schedules[way]} for way in ways}
        trial.report(score=trial.id, held=held, **rates)
