"""Trains many scenarios side by side, since starting a trial costs more than training them."""

import json
import os
import random
import signal

import torch
from scenarios import Scenario


def train(trial):
    random.seed(0)
    torch.manual_seed(0)
    scenarios = [Scenario(seed, trial.device) for seed in range(*trial.config["seeds"])]
    for scenario in scenarios:
        scenario.track(trial)
    for epoch in range(trial.iteration, 6):
        # The second restore is from a checkpoint that a restored trial has saved.
        if trial.config["dies"] and epoch == 2 * int(os.environ["CORRAL_ATTEMPT"]):
            os.kill(os.getpid(), signal.SIGKILL)
        for scenario in scenarios:
            scenario.train(epoch)
        found = {scenario.name: scenario.describe() for scenario in scenarios}
        (trial.folder / f"{epoch}-{trial.rank}.json").write_text(json.dumps(found))
        trial.report(0)
