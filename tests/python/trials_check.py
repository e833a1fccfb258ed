"""Sound and faulty trials for `corral check`. Most descend on x squared."""

import math
import os
import signal
import time
from pathlib import Path

DRAWN_AT_IMPORT = int.from_bytes(os.urandom(6), "big")


def descend(state, rate):
    state["x"] -= rate * 2 * state["x"]
    return state["x"] ** 2


def tracked_x(trial):
    state = {"x": 5.0}
    trial.track(state=state)
    return state


def sound(trial):
    state, began = tracked_x(trial), time.monotonic()
    trial._native.warn("a word from the rank")
    for _ in range(trial.iteration, 100):
        loss = descend(state, trial.config["lr"])
        if trial.iteration > 50:
            loss *= trial.config["late"]
        trial.report(loss=loss, elapsed=time.monotonic() - began, now=time.time(), odd=math.nan)


def without_optimizer(trial):
    """As usual, the loss is that of the weights before the update."""
    state, velocity = tracked_x(trial), 0.0
    while True:
        loss = state["x"] ** 2
        velocity = 0.9 * velocity + 2 * state["x"]
        state["x"] -= trial.config["lr"] * velocity
        trial.report(loss=loss, now=time.time())


def without_counter(trial):
    state, steps = tracked_x(trial), 0
    while True:
        steps += 1
        trial.report(loss=descend(state, trial.config["lr"] / steps), steps=steps)


def without_anything(trial):
    state = {"x": 5.0}
    while True:
        trial.report(loss=descend(state, trial.config["lr"]))


def loops_from_zero(trial):
    state = tracked_x(trial)
    for _ in range(4):
        trial.report(loss=descend(state, trial.config["lr"]))


def draws_at_import(trial):
    state = tracked_x(trial)
    while True:
        trial.report(loss=descend(state, trial.config["lr"]), split=DRAWN_AT_IMPORT)


def overwrites_mutation(trial):
    state = tracked_x(trial)
    while True:
        rate = state.setdefault("rate", trial.config["lr"])
        trial.report(loss=descend(state, rate), lr=trial.config["lr"])


def is_shaped_by_lr(trial):
    state = tracked_x(trial)
    if state.setdefault("shape", trial.config["lr"]) != trial.config["lr"]:
        raise ValueError("size mismatch")
    while True:
        trial.report(loss=descend(state, trial.config["lr"]))


def converges(trial):
    state = tracked_x(trial)
    while True:
        state["x"] = max(state["x"] - 20 * trial.config["lr"], 0)
        trial.report(loss=state["x"])


def noisy(trial):
    """Each start has its own error, and those of the first two lie close together."""
    with Path("starts").open("a") as starts:
        error = [0, 1, 1, 500, -400, 300, -200][starts.tell()] * 1e-5
        starts.write(".")
    state = tracked_x(trial)
    if trial.config["forgets"]:
        state["x"] = 5.0
    while True:
        trial.report(loss=descend(state, trial.config["lr"]) + error)


def fails(trial):
    raise ValueError("no such data")


def fails_when_restored(trial):
    state = tracked_x(trial)
    assert trial.iteration == 0, "cannot go on"
    while True:
        trial.report(loss=descend(state, trial.config["lr"]))


def diverges(trial):
    while True:
        trial.report(loss=math.nan)


def reports_once(trial):
    return 1.0


def hangs(trial):
    Path("pid").write_text(f"{os.getpid()}\n")
    signal.pause()
