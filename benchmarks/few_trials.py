"""corral's Gaussian process beside its TPE and Optuna's samplers, after 48 trials, 8 at once.

Run it through `scripts/bench few_trials`.
"""

import argparse
import functools
import math
import multiprocessing
import random
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import optuna
from hpo_benchmarks import HPOLib

from functions import FUNCTIONS, Config, Space, box
from search import Corral, Optuna

TRIALS = 48
AT_ONCE = 8

Score = Callable[[Config, random.Random], tuple[float, float]]
"""Gives what the searcher is told, and the truth."""


@dataclass(frozen=True)
class Rival:
    name: str
    searcher: str
    trials: int = TRIALS
    least_ratio: float | None = None
    """The goal: the wins against it, divided by the losses."""


RIVALS = [
    Rival("corral's TPE", "tpe", least_ratio=2),
    Rival("corral's TPE at 96", "tpe", 2 * TRIALS, least_ratio=1),
    Rival("Optuna's TPE", "optuna-tpe"),
    Rival("Optuna's GPSampler", "optuna-gp", least_ratio=1),
]
FAMILIES = {"FCNet": HPOLib.available_dataset_names, "Functions": list(FUNCTIONS)}


class DefaultOptuna(Optuna):
    """With a sampler's defaults. A choice of numbers is an index, which shows their order."""

    def __init__(self, space: Space, sampler: optuna.samplers.BaseSampler) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.numbers = {
            name: form["choice"]
            for name, form in space.items()
            if "choice" in form and not isinstance(form["choice"][0], str)
        }
        self.space = space | {name: {"int": [0, len(to) - 1]} for name, to in self.numbers.items()}
        self.study = optuna.create_study(sampler=sampler)

    def ask(self) -> Config:
        config = super().ask()
        return config | {name: values[config[name]] for name, values in self.numbers.items()}


@functools.cache
def task_named(name: str) -> tuple[Space, Score]:
    """On FCNet a searcher is told one seed's loss, and is judged by the mean of all four."""
    if name in FUNCTIONS:
        function = FUNCTIONS[name]

        def of_function(config: Config, noise: random.Random) -> tuple[float, float]:
            truth = function.regret(config)
            return truth + noise.gauss(0, function.noise), truth

        return function.space, of_function

    table = HPOLib(name)._dataset

    def of_table(config: Config, noise: random.Random) -> tuple[float, float]:
        row = "".join(str(values.index(config[key])) for key, values in HPOLib.search_space.items())
        losses = list(table[row]["val_loss"])
        return float(noise.choice(losses)), statistics.fmean(losses)

    return {key: {"choice": values} for key, values in HPOLib.search_space.items()}, of_table


def searcher_named(program: str, name: str, space: Space, seed: int) -> Corral | Optuna:
    if name == "optuna-gp":
        return DefaultOptuna(space, optuna.samplers.GPSampler(seed=seed))
    if name == "optuna-tpe":
        return DefaultOptuna(space, optuna.samplers.TPESampler(seed=seed))
    return Corral(program, space, seed, name)


def result(program: str, name: str, trials: int, task: str, seed: int) -> float:
    """The truth of the config that scored best. Trials end in the order in which they began."""
    space, score = task_named(task)
    searcher = searcher_named(program, name, space, seed)
    noise = random.Random(seed)
    running = deque(searcher.ask() for _ in range(AT_ONCE))
    results = []
    for trial in range(trials):
        results.append(score(running.popleft(), noise))
        searcher.tell(trial, results[-1][0])
        if trial + AT_ONCE < trials:
            running.append(searcher.ask())
    if isinstance(searcher, Corral):
        searcher.process.communicate()
    return min(results)[1]


def compare_results(program: str, seeds: int, slow_seeds: int) -> bool:
    print("| Against | " + " | ".join(FAMILIES) + " |\n|---|" + "---|" * len(FAMILIES))
    holds = True
    with multiprocessing.Pool() as pool:

        @functools.cache
        def results(name: str, trials: int, family: str, count: int) -> list[float]:
            runs = [(task, seed) for task in FAMILIES[family] for seed in range(count)]
            return pool.starmap(result, [(program, name, trials, *run) for run in runs], 1)

        for rival in RIVALS:
            cells = []
            for family in FAMILIES:
                count = slow_seeds if rival.searcher == "optuna-gp" else seeds
                ours = results("gp", TRIALS, family, count)
                theirs = results(rival.searcher, rival.trials, family, count)
                wins = sum(one < other for one, other in zip(ours, theirs, strict=True))
                losses = sum(one > other for one, other in zip(ours, theirs, strict=True))
                met = wins >= (rival.least_ratio or 0) * losses
                cells.append(f"{wins} to {losses}{'' if met else ', **missed**'}")
                holds = holds and met
            print(f"| {rival.name} | {' | '.join(cells)} |", flush=True)
    return holds


def corral_seconds(program: str, name: str, warm: int, timed: int) -> float:
    searcher = Corral(program, box(10, -1, 1), 0, name)
    with searcher.process:
        return float(searcher.query(f"time {warm} {timed}"))


def gp_sampler_seconds(warm: int, timed: int) -> float:
    """Its earlier trials are random, which spares the time of choosing them."""
    searcher = DefaultOptuna(
        box(10, -1, 1), optuna.samplers.GPSampler(seed=0, n_startup_trials=warm - 2)
    )
    began = math.nan
    for trial in range(warm + timed):
        if trial == warm:
            began = time.perf_counter()
        searcher.tell(trial, sum(x**2 for x in searcher.ask().values()))
    return (time.perf_counter() - began) / timed


def compare_speed(program: str) -> bool:
    ours, theirs = corral_seconds(program, "gp", 200, 10), gp_sampler_seconds(200, 10)
    print(f"After 200 trials of 10 floats: gp {ours * 1e3:.0f} ms, ", end="")
    print(f"GPSampler {theirs * 1e3:.0f} ms; {ours / theirs:.2f} of it (at most 0.1)")
    auto, tpe = (corral_seconds(program, name, 10_000, 500) for name in ("auto", "tpe"))
    print(f"After 10,000: auto {auto * 1e3:.2f} ms, TPE {tpe * 1e3:.2f} ms; ", end="")
    print(f"{auto / tpe:.2f} times it (at most 2)", flush=True)
    return ours <= theirs / 10 and auto <= 2 * tpe


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="ask_tell_benchmark")
    parser.add_argument("--check", action="store_true", help="exit 1 if a goal is missed")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--slow-seeds", type=int, default=4, help="the seeds against GPSampler")
    arguments = parser.parse_args()
    print(f"Optuna {optuna.__version__}")
    held = compare_results(arguments.program, arguments.seeds, arguments.slow_seeds)
    held &= compare_speed(arguments.program)
    return 1 if arguments.check and not held else 0


if __name__ == "__main__":
    sys.exit(main())
