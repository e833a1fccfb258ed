"""PPO (Schulman et al. 2017) on CartPole. Helper actors play, and the trial learns on its GPU.

corral run examples/python/ppo.yaml --simulate 4
"""

import os

import numpy as np
import torch
from cartpole import LONGEST_EPISODE, CartPoles
from torch import nn
from torch.distributions import Categorical

import corral

DISCOUNT = 0.98
TRACE_DECAY = 0.9


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
        self.critic = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1), nn.Flatten(-2))

    def policy(self, states: torch.Tensor) -> Categorical:
        return Categorical(logits=self.actor(states), validate_args=False)


@corral.remote(num_cpus=1, max_restarts=3, max_task_retries=3)
class Player:
    def __init__(self) -> None:
        self.agent = Agent().requires_grad_(False)
        print(f"playing, as process {os.getpid()}")

    def play(
        self, weights: dict[str, torch.Tensor], seed: int
    ) -> tuple[list[torch.Tensor], list[int]]:
        """It keeps nothing between calls, so the trial's checkpoint is all the state there is."""
        self.agent.load_state_dict(weights)
        torch.manual_seed(seed)
        poles, steps, lengths = CartPoles(6, seed), [], []
        for _ in range(LONGEST_EPISODE):
            states = torch.tensor(poles.states, dtype=torch.float32)
            actions = self.agent.policy(states).sample()
            ended, more = poles.step(actions.numpy())
            steps.append((states, actions, torch.from_numpy(~ended)))
            lengths += more
        states, actions, goes_on = map(torch.stack, zip(*steps, strict=True))

        values = self.agent.critic(torch.cat([states, torch.tensor(poles.states).float()[None]]))
        errors = (1 - DISCOUNT) + DISCOUNT * goes_on * values[1:] - values[:-1]
        advantages = errors.clone()
        for step in reversed(range(LONGEST_EPISODE - 1)):
            advantages[step] += DISCOUNT * TRACE_DECAY * goes_on[step] * advantages[step + 1]
        chances = self.agent.policy(states).log_prob(actions)
        batch = states, actions, chances, advantages, advantages + values[:-1]
        return [part.flatten(0, 1) for part in batch], lengths


def train(trial: corral.Trial) -> None:
    config = trial.config
    agent = Agent().to(trial.device)
    optimizer = torch.optim.Adam(agent.parameters(), lr=config["lr"])
    trial.track(agent=agent, optimizer=optimizer)
    players = [
        Player.remote() for _ in range(2)
    ]  # A restore enters here again, and makes new ones.

    while True:  # Until the study's stop rule ends the trial.
        weights = corral.put(agent.state_dict())
        seeds = torch.randint(2**31, [len(players)]).tolist()
        played = [
            player.play.remote(weights, seed) for player, seed in zip(players, seeds, strict=True)
        ]
        batches, lengths = zip(*corral.get(played), strict=True)
        parts = (torch.cat(part).to(trial.device) for part in zip(*batches, strict=True))
        states, actions, chances, advantages, returns = parts
        advantages = (advantages - advantages.mean()) / advantages.std()

        for _ in range(config["epochs"]):
            ratios = (agent.policy(states).log_prob(actions) - chances).exp()
            clipped = ratios.clamp(1 - config["clip"], 1 + config["clip"])
            gain = torch.minimum(ratios * advantages, clipped * advantages).mean()
            optimizer.zero_grad()
            (nn.functional.mse_loss(agent.critic(states), returns) - gain).backward()
            optimizer.step()
        trial.report(length=np.concatenate(lengths).mean())
