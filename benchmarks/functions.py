"""Functions to minimise, each shifted so that its least value is 0.

The spaces are written as in a study file. The classic functions are as in Surjanovic and Bingham's
Virtual Library of Simulation Experiments.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Config = dict[str, Any]
Space = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Function:
    space: Space
    regret: Callable[[Config], float]
    noise: float = 0  # The standard deviation of what the searcher is told.


def box(size: int, low: float, high: float) -> Space:
    return {f"x{i}": {"uniform": [low, high]} for i in range(size)}


def vector(config: Config) -> list[float]:
    return [config[name] for name in sorted(config)]


def branin(config: Config) -> float:
    x, y = vector(config)
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887


HARTMANN_WELLS = [  # Depth, widths, centre.
    (1.0, [10, 3, 17, 3.5, 1.7, 8], [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886]),
    (1.2, [0.05, 10, 17, 0.1, 8, 14], [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991]),
    (3.0, [3, 3.5, 1.7, 10, 17, 8], [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650]),
    (3.2, [17, 8, 0.05, 10, 0.1, 14], [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381]),
]


def hartmann(config: Config) -> float:
    x = vector(config)
    return 3.32237 - sum(
        depth * math.exp(-sum(widths[i] * (x[i] - centre[i]) ** 2 for i in range(6)))
        for depth, widths, centre in HARTMANN_WELLS
    )


def rosenbrock(config: Config) -> float:
    x = vector(config)
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (x[i] - 1) ** 2 for i in range(len(x) - 1))


def styblinski_tang(config: Config) -> float:
    return sum((x**4 - 16 * x**2 + 5 * x) / 2 + 39.166166 for x in vector(config))


def ackley(config: Config) -> float:
    x = vector(config)
    radius = math.sqrt(sum(v**2 for v in x) / len(x))
    ripple = sum(math.cos(2 * math.pi * v) for v in x) / len(x)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def mixed(config: Config) -> float:
    """Like a network's loss: the best rate grows with the batch, and falls with the depth."""
    rate = math.log10(config["lr"] * 64 / config["batch"]) + 2 + 0.1 * config["layers"]
    return float(
        0.3 * rate**2
        + 0.05 * math.log2(config["batch"] / 128) ** 2
        + 0.02 * (config["layers"] - 6) ** 2
        + 2 * (config["dropout"] - 0.2) ** 2
        + {"gelu": 0, "relu": 0.05, "elu": 0.15, "tanh": 0.4}[config["activation"]]
    )


def conditional(config: Config) -> float:
    """The best optimizer is the hardest to tune."""
    rate = math.log10(config["lr"])
    if config["optimizer"] == "sgd":
        return float(0.3 * (rate + 1.3) ** 2 + 2 * (config["momentum"] - 0.9) ** 2)
    if config["optimizer"] == "adam":
        return 0.05 + 0.2 * (rate + 3) ** 2 + 0.02 * (math.log10(config["epsilon"]) + 7) ** 2
    return 0.2 + 0.1 * (rate + 2.5) ** 2


BRANIN_BOX: Space = {"x0": {"uniform": [-5, 10]}, "x1": {"uniform": [0, 15]}}
MIXED_SPACE: Space = {
    "activation": {"choice": ["relu", "tanh", "gelu", "elu"]},
    "batch": {"logint": [8, 1024]},
    "dropout": {"uniform": [0, 0.8]},
    "layers": {"int": [1, 12]},
    "lr": {"loguniform": [1e-6, 1]},
}
CONDITIONAL_SPACE: Space = {
    "optimizer": {"choice": ["sgd", "adam", "rmsprop"]},
    "lr": {"loguniform": [1e-6, 1]},
    "momentum": {"uniform": [0, 1], "when": {"optimizer": "sgd"}},
    "epsilon": {"loguniform": [1e-10, 1e-2], "when": {"optimizer": "adam"}},
}

FUNCTIONS = {
    "Branin": Function(BRANIN_BOX, branin),
    "Hartmann-6": Function(box(6, 0, 1), hartmann),
    "Rosenbrock-4": Function(box(4, -5, 10), rosenbrock),
    "Styblinski-Tang-5": Function(box(5, -5, 5), styblinski_tang),
    "Ackley-10": Function(box(10, -20, 40), ackley),
    "Mixed": Function(MIXED_SPACE, mixed),
    "Conditional": Function(CONDITIONAL_SPACE, conditional),
    "Noisy Hartmann-6": Function(box(6, 0, 1), hartmann, noise=0.2),
    "Noisy mixed": Function(MIXED_SPACE, mixed, noise=0.05),
}
