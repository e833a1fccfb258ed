"""The iterations that TPE with ASHA needs on Fashion-MNIST to reach random search's best accuracy.

Run it through `scripts/bench fashion_search`.
"""

import contextlib
import json
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

STUDY = Path(__file__).parent.parent / "examples/fashion/study.yaml"
SEEDS = 3
RANDOM_TRIALS = 16
ITERATIONS = 16
BUDGET = RANDOM_TRIALS * ITERATIONS
ROUND = 8
SETTINGS = [
    "resources.gpus=1",
    f"stop.iterations={ITERATIONS}",
    "space.steps=25",
    "space.lr={loguniform: [1e-4, 1]}",
    "space.momentum={uniform: [0, 0.99]}",
    "space.batch_size={logint: [16, 128]}",
]


def corral(program: str, *arguments: object) -> None:
    subprocess.run([program, *map(str, arguments)], check=True, capture_output=True)


def start(program: str, out: Path, *settings: str) -> None:
    flags = [word for setting in [*SETTINGS, *settings] for word in ("--set", setting)]
    corral(program, "run", STUDY, "--simulate", 2, "--out", out, *flags)


def accuracies(out: Path) -> list[float]:
    """Of every report, in the order in which they came."""
    with contextlib.closing(sqlite3.connect(out / "study.db")) as database:
        rows = database.execute("SELECT metrics FROM reports ORDER BY rowid")
        return [json.loads(metrics)["accuracy"] for (metrics,) in rows]


def compare(program: str, folder: Path, seed: int) -> str:
    start(program, folder / "random", f"seed={seed}", "policy=fifo", f"trials={RANDOM_TRIALS}")
    baseline = accuracies(folder / "random")
    goal = max(baseline)

    out, trials = folder / "tpe", ROUND
    start(program, out, f"seed={seed}", "search=tpe", "policy=asha", f"trials={trials}")
    while max(accuracies(out)) < goal and len(accuracies(out)) < BUDGET:
        trials += ROUND
        corral(program, "resume", out, "--trials", trials)
    scores = accuracies(out)[:BUDGET]
    needed = next((str(i + 1) for i, score in enumerate(scores) if score >= goal), None)
    outcome = needed or f"not within {BUDGET} (best {max(scores):.4f})"
    return f"{seed:4} {goal:13.4f} {baseline.index(goal) + 1:9}  {outcome}"


def main() -> None:
    print(f"Random search: {RANDOM_TRIALS} trials of {ITERATIONS} iterations, {BUDGET} in all.")
    print("seed random's best  found at  TPE with ASHA reaches it at")
    for seed in range(SEEDS):
        with tempfile.TemporaryDirectory() as folder:
            print(compare(sys.argv[1], Path(folder), seed), flush=True)


if __name__ == "__main__":
    main()
