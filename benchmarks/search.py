"""corral's TPE beside Optuna's in regret after 100 trials, and beside Rustuna's in speed.

Run it through `scripts/bench search`.
"""

import argparse
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import time
import warnings
from collections import deque
from importlib import metadata
from typing import Any

import optuna

from functions import FUNCTIONS, Config, Function, Space, box

TRIALS = 100
SEEDS = 30
MOST_MEAN_RATIO = 1.0
MOST_RATIO = 1.5
LEAST_SPEED_UP = {"Optuna": 10, "Rustuna": 1}


class Corral:
    def __init__(self, program: str, space: Space, seed: int, searcher: str = "tpe") -> None:
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.send(f"start {searcher} {seed} {json.dumps(space)}")

    def send(self, line: str) -> None:
        print(line, file=self.process.stdin)

    def query(self, line: str) -> Any:
        self.send(line)
        assert self.process.stdout is not None
        return json.loads(self.process.stdout.readline())

    def ask(self) -> Config:
        return dict(self.query("ask"))

    def tell(self, trial: int, value: float) -> None:
        self.send(f"tell {trial} {value!r}")


class Optuna:
    """With its defaults, which are multivariate, and grouped for conditional spaces."""

    def __init__(self, space: Space, seed: int) -> None:
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        is_conditional = any("when" in form for form in space.values())
        sampler = optuna.samplers.TPESampler(seed=seed, group=is_conditional)
        self.space = space
        self.study = optuna.create_study(sampler=sampler)

    def ask(self) -> Config:
        trial = self.study.ask()
        for name, form in self.space.items():
            if any(trial.params[key] != value for key, value in form.get("when", {}).items()):
                continue
            kind = next(iter(form))
            if kind == "choice":
                trial.suggest_categorical(name, form[kind])
            else:
                suggest = trial.suggest_int if kind.endswith("int") else trial.suggest_float
                suggest(name, *form[kind], log=kind.startswith("log"))
        return dict(trial.params)

    def tell(self, trial: int, value: float) -> None:
        self.study.tell(trial, value)


def regret(searcher: Corral | Optuna, function: Function, seed: int, at_once: int) -> float:
    """That of the config which scored best. Trials end in the order in which they began."""
    noise = random.Random(seed)
    running = deque(searcher.ask() for _ in range(at_once))
    results = []
    for trial in range(TRIALS):
        truth = function.regret(running.popleft())
        results.append((truth + noise.gauss(0, function.noise), truth))
        searcher.tell(trial, results[-1][0])
        if trial + at_once < TRIALS:
            running.append(searcher.ask())
    return min(results)[1]


def one_seed(program: str, name: str, at_once: int, seed: int) -> list[float]:
    function = FUNCTIONS[name]
    ours = Corral(program, function.space, seed)
    with ours.process:
        searchers: list[Corral | Optuna] = [ours, Optuna(function.space, seed)]
        return [regret(searcher, function, seed, at_once) for searcher in searchers]


def compare_regret(program: str, at_once: int) -> bool:
    print(f"\nmedian regret, {at_once} at once {'corral':>10} {'Optuna':>10}  ratio")
    ratios = []
    with multiprocessing.Pool() as pool:
        for name in FUNCTIONS:
            runs = pool.starmap(one_seed, [(program, name, at_once, s) for s in range(SEEDS)])
            ours, theirs = (statistics.median(column) for column in zip(*runs, strict=True))
            ratios.append(ours / theirs)
            print(f"{name:24} {ours:10.3g} {theirs:10.3g} {ratios[-1]:6.2f}")
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} (at most {MOST_MEAN_RATIO}), ", end="")
    print(f"worst {max(ratios):.2f} (at most {MOST_RATIO})", flush=True)
    return mean <= MOST_MEAN_RATIO and max(ratios) <= MOST_RATIO


def seconds_for_each(study: Any, space: Space, warm: int, timed: int) -> float:
    """For a study of Optuna or of Rustuna, and a space of floats."""
    began = 0.0
    for number in range(warm + timed):
        if number == warm:
            began = time.perf_counter()
        trial = study.ask()
        values = [trial.suggest_float(name, *form["uniform"]) for name, form in space.items()]
        study.tell(number, sum(x**2 for x in values))
    return (time.perf_counter() - began) / timed


def compare_speed(program: str) -> bool:
    import rustuna  # few_trials.py uses this module without it.

    space, warm, timed = box(10, -1, 1), 1000, 100
    searcher = Corral(program, space, 0)
    with searcher.process:
        ours = float(searcher.query(f"time {warm} {timed}"))
    print(f"ask and tell at {warm} trials of 10 floats: corral {ours * 1e3:.2f} ms")
    held = True
    for name, study in (("Optuna", Optuna(space, 0).study), ("Rustuna", rustuna.create_study())):
        theirs, least = seconds_for_each(study, space, warm, timed), LEAST_SPEED_UP[name]
        print(
            f"  {name} {theirs * 1e3:.2f} ms: {theirs / ours:.1f} times as long (at least {least})"
        )
        held &= theirs / ours >= least
    return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="ask_tell_benchmark")
    parser.add_argument("--check", action="store_true", help="exit 1 if a limit is missed")
    arguments = parser.parse_args()
    print(f"Optuna {optuna.__version__}, Rustuna {metadata.version('rustuna')}")
    held = [compare_speed(arguments.program)]
    held += [compare_regret(arguments.program, at_once) for at_once in (1, 8)]
    return 1 if arguments.check and not all(held) else 0


if __name__ == "__main__":
    sys.exit(main())
