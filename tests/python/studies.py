"""Studies for the tests of what corral shows and exports."""

import contextlib
import math
import subprocess
import time

from support import command, eventually, run

import corral

FORMULA = '=HYPERLINK("x"),\n"y"'
MARKUP = "</script><img src=x onerror=document.title='ran'><!--"
ESCAPES = "\x1b]0;ran\x07\x1b[2J\x9b31m\u202e"
SQL = "'); DROP TABLE trials; --"
PATH = "../../climbed"
HOSTILE = [FORMULA, MARKUP, ESCAPES, SQL, PATH]


def climbs(trial):
    """Gains most at the lr that suits its height, so PBT has something to find."""
    state = {"height": 0.0}
    trial.track(state=state)
    while True:
        state["height"] += 1 / (1 + abs(math.log(trial.config["lr"] * (2 + state["height"]))))
        trial.report(score=state["height"], **({"late": 1.5} if trial.iteration >= 3 else {}))


def pbt_study(out):
    space = {"lr": corral.loguniform(1e-3, 1), "act": corral.choice(["relu", "gelu"]), "width": 8}
    keys = {"policy": {"pbt": {"interval": 2, "synchronous": True}}, "stop": {"iterations": 12}}
    return run(climbs, out, mode="max", trials=4, resources={"gpus": 2}, space=space, **keys)


def descends(trial):
    if trial.config["depth"] == 3:
        raise ValueError(f"depth 3 is cursed, says trial {trial.id}")
    for step in range(1, 9):
        trial.report(score=math.log10(trial.config["lr"] * 100) ** 2 + 1 / step)


def asha_study(out):
    space = {"lr": corral.loguniform(1e-4, 1), "depth": {"int": [1, 5]}}
    return run(descends, out, trials=24, space=space, policy="asha", give_up_after=0)


def trades(trial):
    size, waste = trial.config["size"], trial.config["waste"]
    trial.report(score=1 - 1 / size - waste + (trial.seed % 100) / 2000, latency=size + waste)


def trade_off_study(out, **keys):
    """Two objectives, a constraint that rules the most accurate out, and two seeds."""
    space = {"size": corral.loguniform(1, 10), "waste": corral.uniform(0, 1)}
    keys = {"metric": ["score", "latency"], "mode": ["max", "min"], "repeats": 2} | keys
    initial = [{"size": 10, "waste": 0}, {"size": 6, "waste": 0}]
    return run(
        trades,
        out,
        trials=12,
        space=space,
        initial=initial,
        constraints={"latency": {"max": 8}},
        **keys,
    )


def echoes(trial):
    print(trial.config["text"], flush=True)
    trial.report({"score": -1.0 - trial.id, trial.config["text"]: 1})
    if trial.id >= len(HOSTILE):
        raise RuntimeError(trial.config["text"])


def hostile_study(out):
    """Each hostile text is a value, a metric's name, a line of a log and an error."""
    space = {"copy": corral.choice([0, 1]), "text": corral.choice(HOSTILE)}
    initial = [{"copy": copy, "text": text} for copy in (0, 1) for text in HOSTILE]
    keys = {"space": space, "initial": initial, "trials": len(initial)}
    return run(echoes, out, name="".join(HOSTILE), **keys)


def lingers(trial):
    trial.track(state={})
    while True:
        print(f"rank {trial.rank} at {trial.iteration}", flush=True)
        time.sleep(0.02)
        trial.report(score=trial.config["lr"], speed=7)


def write_lingering_study(folder, rest="trials: 6\nresources: {gpus: 2}"):
    file = folder / "linger.yaml"
    file.write_text(
        f"python: {__file__}:lingers\nmetric: score\nmode: min\nshow: speed\n"
        f"space: {{lr: {{uniform: [0, 1]}}}}\nstop: {{iterations: 100000}}\n{rest}\n"
    )
    return file


def all_have_reported(out, count):
    return sum(trial.iterations > 0 for trial in corral.load(out).trials) >= count


@contextlib.contextmanager
def live_study(folder):
    """Runs a study and yields its driver. Four trials run until stopped, and two wait for GPUs."""
    line = command("run", write_lingering_study(folder), "--simulate", 8, "--out", folder / "out")
    with (folder / "driver.log").open("w") as log:
        driver = subprocess.Popen(line, stdout=log, stderr=log)
    try:
        eventually(lambda: all_have_reported(folder / "out", 4))
        yield driver
    finally:
        driver.kill()
        driver.wait()
