"""Training set-ups drawn from a seed: a model, an optimizer, a schedule, extras and a nesting."""

import collections
import dataclasses
import random
import types
import zlib

import numpy as np
import peft
import timm
import timm.optim
import timm.scheduler
import timm.utils
import torch
from torch import nn
from torch.optim import lr_scheduler, swa_utils


def mlp():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(48, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 2)
    )


def channels_last():
    layers = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def with_compiled_part():
    model = mlp()
    model[1] = torch.compile(model[1], disable=False, backend="eager")
    return model


class Annealed(nn.Module):
    """Keeps state where a state dict does not look."""

    def __init__(self):
        super().__init__()
        self.linear = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2))
        self.temperature = 1.0
        self.register_buffer("total", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.temperature *= 0.9
        self.total += x.mean()
        if not hasattr(self, "first"):
            self.register_buffer("first", x.mean().detach())
        return self.linear(x - self.first) / self.temperature + self.total.clone()


MODELS = {
    "mlp": mlp,
    "channels last": channels_last,
    "tied": tied,
    "bfloat16": lambda: tied().bfloat16(),
    "compiled part": with_compiled_part,
    "annealed": Annealed,
    "timm": lambda: timm.create_model(
        "test_vit", img_size=4, patch_size=2, depth=1, num_classes=2, drop_path_rate=0.1
    ),
    "peft": lambda: peft.get_peft_model(
        mlp(), peft.LoraConfig(r=2, lora_dropout=0.1, target_modules=["1"], modules_to_save=["4"])
    ),
}

OPTIMIZERS = {
    "sgd": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.9),
    "amsgrad": lambda groups: torch.optim.Adam(groups, 0.01, amsgrad=True),
    "fused": lambda groups: torch.optim.AdamW(groups, 0.01, fused=True),
    "nadam": lambda groups: torch.optim.NAdam(groups, 0.01),
    "rmsprop": lambda groups: torch.optim.RMSprop(groups, 0.01, momentum=0.5),
    "timm lion": lambda groups: timm.optim.Lion(groups, 0.01),
    "timm lookahead": lambda groups: timm.optim.Lookahead(torch.optim.Adam(groups, 0.01), k=3),
}


def stepped(scheduler):
    return scheduler, lambda epoch: scheduler.step()


def stepped_by_epoch(scheduler):
    return scheduler, lambda epoch: scheduler.step(epoch + 1, metric=1.0)


def by_hand(optimizer):
    def step(epoch):
        for group in optimizer.param_groups:
            group["lr"] *= 0.7

    return None, step


def warm_up_then_plateau(optimizer):
    warm_up = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=1)
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    return [warm_up, plateau], lambda epoch: plateau.step(1.0) if epoch else warm_up.step()


SCHEDULES = {
    "by hand": by_hand,
    "lambda": lambda o: stepped(lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + step))),
    "one cycle": lambda o: stepped(lr_scheduler.OneCycleLR(o, 0.05, total_steps=12)),
    "restarts": lambda o: stepped(lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2)),
    "sequential": lambda o: stepped(
        lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, total_iters=3), lr_scheduler.CosineAnnealingLR(o, 9)], [3]
        )
    ),
    "swa": lambda o: stepped(swa_utils.SWALR(o, 0.001, anneal_epochs=5)),
    "warm-up then plateau": warm_up_then_plateau,
    "timm cosine": lambda o: stepped_by_epoch(
        timm.scheduler.CosineLRScheduler(o, 9, warmup_t=3, warmup_lr_init=1e-4)
    ),
    "timm plateau": lambda o: stepped_by_epoch(timm.scheduler.PlateauLRScheduler(o, patience_t=1)),
}


@dataclasses.dataclass
class Progress:
    steps: int = 0
    best: torch.Tensor | None = None
    recent: collections.deque = dataclasses.field(default_factory=lambda: collections.deque([], 3))


def nested(things, draw):
    """Wraps the things in containers, to a random depth."""
    while len(things) > 1 and draw.random() < 0.7:
        names = draw.sample(sorted(things), draw.randint(1, len(things)))
        inner = {name: things.pop(name) for name in names}
        holders = inner, [*inner.values()], (*inner.values(),), types.SimpleNamespace(**inner)
        things["_".join(names)] = draw.choice(holders)
    return things


class Scenario:
    """One set-up. It trains through its own references, and sees only in-place restores."""

    def __init__(self, seed, device):
        self._draw = draw = random.Random(seed)
        self._seed = seed
        # The tables' lengths have no common factor, so a few seeds reach every row of each.
        names = [list(table)[seed % len(table)] for table in (MODELS, OPTIMIZERS, SCHEDULES)]
        self.name = f"seed {seed}: {', '.join(names)}"
        self.model = MODELS[names[0]]().to(device)
        trained = [each for each in self.model.parameters() if each.requires_grad]
        self._late = trained.pop() if names[2] == "by hand" else None
        groups = [{"params": trained[:1], "lr": 0.02}, {"params": trained[1:]}]
        self.optimizer = OPTIMIZERS[names[1]](groups)
        self.scheduler, self._schedule = SCHEDULES[names[2]](self.optimizer)
        self.average = timm.utils.ModelEmaV3(self.model, 0.5) if names[0] != "annealed" else None
        self.progress = Progress()
        self.noise = np.random.default_rng(seed)
        self.counts = torch.zeros(2, 3, device=device).t()
        self._in_one_call = self._late is not None or draw.random() < 0.5

    def track(self, trial):
        names = "model", "optimizer", "scheduler", "average", "progress", "noise", "counts"
        things = {name: value for name in names if (value := getattr(self, name)) is not None}
        things = [(f"{k}_{self._seed}", v) for k, v in nested(things, self._draw).items()]
        self._draw.shuffle(things)
        for call in [things] if self._in_one_call else [[each] for each in things]:
            trial.track(**dict(call))

    def train(self, epoch):
        if epoch == 1 and self._late is not None:
            self.optimizer.add_param_group({"params": [self._late], "lr": 0.003})
        like = next(self.model.parameters())
        batch = (torch.randn(4, 3, 4, 4) + self.noise.normal()).to(like)
        self.model.zero_grad()
        loss = self.model(batch).square().mean()
        loss.backward()
        self.optimizer.step()
        self._schedule(epoch)
        if self.average is not None:
            self.average.update(self.model)
        self.progress.steps += 1
        self.progress.best = loss.detach()
        self.progress.recent.append(loss.item())
        self.counts[epoch % 3] += 1

    def describe(self):
        """All that has changed in training, down to the bits."""
        optimizer = self.optimizer
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        return describe(
            {
                "model": self.model.state_dict(),
                "groups": [{**group, "params": None} for group in optimizer.param_groups],
                "moments": [optimizer.state.get(each) for each in parameters],
                "average": self.average and self.average.state_dict(),
                "progress": vars(self.progress),
                "counts": self.counts,
            }
        )


def describe(value):
    if isinstance(value, torch.Tensor):
        bits = zlib.crc32(repr(value.cpu().tolist()).encode())
        return f"{value.dtype} {value.device} {value.shape} {value.stride()} {bits}"
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | collections.deque):
        return [describe(item) for item in value]
    return repr(value)
