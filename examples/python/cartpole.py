"""The cart and pole of Barto, Sutton and Anderson (1983), many at once."""

import numpy as np

LONGEST_EPISODE = 200


class CartPoles:
    """A state has the cart's position and speed, and the pole's angle and its rate."""

    def __init__(self, count: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.states = self.random.uniform(-0.05, 0.05, (count, 4))
        self.lengths = np.zeros(count, int)

    def step(self, pushes_right: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """Returns which episodes have ended, and their lengths. Those begin again."""
        gravity, total_mass, pole_mass, half_length, seconds = 9.8, 1.1, 0.1, 0.5, 0.02
        _, speed, angle, rate = self.states.T
        sine, cosine = np.sin(angle), np.cos(angle)
        moment = pole_mass * half_length
        push = (np.where(pushes_right, 10, -10) + moment * rate**2 * sine) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cosine**2 / total_mass)
        turning = (gravity * sine - cosine * push) / inertia
        speeding = push - moment * turning * cosine / total_mass
        self.states = self.states + seconds * np.stack([speed, speeding, rate, turning], axis=1)
        self.lengths += 1

        has_fallen = (abs(self.states[:, 0]) > 2.4) | (abs(self.states[:, 2]) > np.radians(12))
        ended = has_fallen | (self.lengths == LONGEST_EPISODE)
        lengths = self.lengths[ended].tolist()
        self.states[ended] = self.random.uniform(-0.05, 0.05, (ended.sum(), 4))
        self.lengths[ended] = 0
        return ended, lengths
