"""corral's side of each line, and the floors. Each function gives samples."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import corral
import work
from notes import Notes, Samples, note

ROOT = Path(__file__).absolute().parents[1]
BIN = Path(os.environ.get("CORRAL_BIN", ROOT / "build/bin"))
EXAMPLES = Path(os.environ.get("CORRAL_EXAMPLES", ROOT / "examples"))
SIMULATED = ("--simulate", "8")
Node = tuple[str, ...]


def run(*line: object) -> str:
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def native(name: str) -> Samples:
    return list(map(float, run(BIN / "actors_benchmark", name).split()))


def study(space: dict[str, Any], node: Node = SIMULATED, **keys: Any) -> Notes:
    """Of a trainable in training.cpp, unless the keys name other code."""
    with tempfile.TemporaryDirectory() as name:
        notes, file = Path(name, "notes"), Path(name, "study.json")
        code = {"program": sys.executable if "python" in keys else str(BIN / "training_benchmark")}
        basics = {"metric": "score", "mode": "min", "space": space, "env": {"NOTES": str(notes)}}
        file.write_text(json.dumps(code | basics | keys))
        run(BIN / "corral", "run", file, "--out", Path(name, "out"), *node)
        return Notes(notes)


def new_trials(gpus: int = 2, node: Node = SIMULATED, trials: int = 60, **keys: Any) -> Samples:
    code = {} if "python" in keys else {"trainable": "tiny_steps", "stop": {"iterations": 1}}
    sizes = {"resources": {"gpus": gpus}, "trials": trials, "max_concurrent": 1}
    return study({}, node, **code, **sizes, **keys).periods()


def python_step(trial: corral.Trial) -> float:
    from with_pytorch import tiny_model, tiny_step

    tiny_step(trial.ddp(tiny_model()), trial.device)
    if trial.rank == 0:
        note(os.environ["NOTES"], "end")
    return 0


def new_python_trials(**keys: Any) -> Samples:
    return new_trials(python=f"{Path(__file__).absolute()}:python_step", **keys)


def reports(each: int = 2500, runs: int = 5) -> Samples:
    keys: dict[str, Any] = {"trainable": "reports", "trials": work.REPORTERS}
    return [study({"reports": each}, **keys).span() / (each * work.REPORTERS) for _ in range(runs)]


def sleepers(megabytes: int, seconds: float, iterations: int, **keys: Any) -> Notes:
    space = {"megabytes": megabytes, "seconds": seconds, "x": {"uniform": [0, 1]}}
    return study(space, trainable="sleeps", stop={"iterations": iterations}, **keys)


def exploits(
    megabytes: int = work.STATE_MEGABYTES, gpus: int = 2, node: Node = SIMULATED
) -> Samples:
    keys = {"trials": 2, "resources": {"gpus": gpus}, "metric": "number", "node": node}
    return sleepers(megabytes, 1, 10, policy={"pbt": {"synchronous": True}}, **keys).pauses()[2:]


def recoveries() -> Samples:
    keys: dict[str, Any] = {
        "resources": {"gpus": 2},
        "checkpoint": {"every": 1},
        "max_failures": 30,
    }
    return study(
        {"kills": 30}, trainable="tiny_steps", stop={"iterations": 31}, **keys
    ).recoveries()


def reports_or_restores(trial: corral.Trial) -> float:
    """The first run only saves. In the second, trial 0 reports until trial 2 has been restored."""
    restored = trial.folder.parent / "restored"
    if trial.id == 2:
        trial.track(state={"weights": np.ones(trial.config["megabytes"] * 1_000_000, np.uint8)})
    if trial.iteration == 0:
        trial.report(0)
        raise RuntimeError("the first run ends here")
    if trial.id == 1:
        time.sleep(1)  # Trial 2 waits for this one's place, so trial 0 is under way by then.
    if trial.id == 2:
        restored.touch()
    slowest = 0.0
    while trial.id == 0 and not restored.exists():
        began = time.monotonic()
        trial.report(0)
        slowest = max(slowest, time.monotonic() - began)
        time.sleep(0.005)
    return slowest


def reports_beside_a_restore(megabytes: int) -> Samples:
    def once() -> float:
        with tempfile.TemporaryDirectory() as out:
            keys: dict[str, Any] = {"metric": "score", "mode": "min", "trials": 3, "quiet": True}
            keys |= {"space": {"megabytes": megabytes}, "max_concurrent": 2, "simulate": 8}
            code = f"{Path(__file__).absolute()}:reports_or_restores"
            corral.run(python=code, out=out, checkpoint={"every": 1}, **keys)
            for file in filter(Path.is_file, Path(out, "checkpoints").rglob("*")):
                with file.open("rb") as cached:
                    os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            result = corral.resume(out, retry_failed=True, quiet=True, checkpoint={"every": 0})
            return result.trials[0].metrics["score"]

    return [once() for _ in range(5)]


def mlp_steps(synchronised: bool) -> Samples:
    os.environ.update(work.ALLOCATOR)
    space = {"synchronised": synchronised, "steps": work.MLP_STEPS}
    notes = study(space, trainable="mlp_steps", resources={"gpus": 2}, stop={"iterations": 12})
    return notes.times_per_item(work.MLP_STEPS)


def loader() -> Samples:
    notes = study({"data": str(work.FASHION)}, trainable="loads", stop={"iterations": 16})
    return notes.times_per_item(work.LOADER_SAMPLES)


def idle_memory() -> Samples:
    """Of all of a study's processes, while its one trial sleeps."""
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "study.yaml")
        file.write_text("command: [sleep, 60]\nmetric: score\nmode: min")
        line = [str(BIN / "corral"), "run", str(file), "--out", f"{name}/out", *SIMULATED]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
            time.sleep(2)
            sizes = [work.memory_of(driver.pid) for _ in range(5)]
            driver.terminate()
        return sizes


def whole_study() -> Samples:
    def once() -> None:
        with tempfile.TemporaryDirectory() as out:
            run(BIN / "corral", "run", EXAMPLES / "fashion/study.yaml", "--out", out, *SIMULATED)

    return work.timed(once, samples=3, warm_ups=0)


def share_under_asha(megabytes: int) -> Samples:
    return [sleepers(megabytes, 1, 16, policy="asha", trials=100).share_in_steps(8)]


def share_under_pbt() -> Samples:
    return [sleepers(work.STATE_MEGABYTES, 1, 40, policy="pbt", trials=8).share_in_steps(8)]


def many_trials(trials: int) -> Samples:
    return [study({"reports": 1}, trainable="reports", trials=trials).span() for _ in range(2)]


def many_reports(count: int) -> Samples:
    return [seconds * count for seconds in reports(count // work.REPORTERS, runs=2)]
