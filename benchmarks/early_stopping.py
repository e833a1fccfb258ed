"""The iterations that a searcher with ASHA needs to match random search, on tables of curves.

Run it through `scripts/bench early_stopping:FOLDER`. FOLDER has a folder for each family of tasks,
with a .csv.gz for each task. A row has a config, and its curve as loss_N or acc_N.
"""

import argparse
import csv
import functools
import gzip
import json
import math
import multiprocessing
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

RANDOM_TRIALS = 100
AT_ONCE = 8
MOST_SHARE = 0.2

# The first point of each kind of curve is that of the untrained model.
CURVES = {"loss_": (1, 1), "acc_": (2, -1)}
"""By a column's prefix, the first point to use, and the sign that makes less better."""

SETTINGS: list[tuple[str, Any]] = [
    ("auto", {"asha": {"first_rung": "auto"}}),
    ("auto", "asha"),
    ("auto", {"asha": {"first_rung": 8}}),
    ("tpe", {"asha": {"first_rung": "auto"}}),
    ("random", {"asha": {"first_rung": "auto"}}),
]


@dataclass(frozen=True)
class Table:
    """Each parameter is taken by its rank among the rows, so its scale need not be known."""

    places: np.ndarray
    curves: np.ndarray

    def take_curve(self, config: dict[str, float], taken: list[int]) -> Iterator[float]:
        """That of the nearest row that is not among `taken`, to which it is added."""
        place = np.array([config[f"p{axis}"] for axis in range(self.places.shape[1])])
        distances = ((self.places - place) ** 2).sum(axis=1)
        distances[taken] = math.inf
        taken.append(int(distances.argmin()))
        return iter(self.curves[taken[-1]])

    def random_searchs_best(self) -> float:
        """The median of the best final value of RANDOM_TRIALS random rows."""
        finals = np.nan_to_num(self.curves[:, -1], nan=math.inf)
        return float(np.quantile(finals, 1 - 0.5 ** (1 / RANDOM_TRIALS), method="lower"))


@functools.cache
def table_in(file: Path) -> Table | None:
    with gzip.open(file, "rt") as text:
        names, *rows = csv.reader(text)
    prefix = next((prefix for prefix in CURVES if f"{prefix}2" in names), None)
    if prefix is None:
        return None
    first, sign = CURVES[prefix]
    columns = dict(zip(names, np.array(rows, dtype=float).T, strict=True))
    curve = [name for name in names if name.startswith(prefix)]
    parameters = [name for name in names[: names.index(curve[0])] if "seconds" not in name]
    places = [(columns[name][:, None] > columns[name]).mean(axis=1) for name in parameters]
    curves = [sign * columns[name] for name in curve if int(name.removeprefix(prefix)) >= first]
    return Table(np.array(places).T, np.array(curves).T)


def share_needed(program: str, search: str, policy: Any, file: Path, seed: int) -> float:
    """Of random search's iterations, until a trial completes with its best value; 0.5 at most."""
    table = table_in(file)
    assert table is not None
    length, target = table.curves.shape[1], table.random_searchs_best()
    study = {"trainable": "table", "metric": "loss", "mode": "min", "seed": seed, "trials": 1000}
    study["space"] = {f"p{axis}": {"uniform": [0, 1]} for axis in range(table.places.shape[1])}
    study |= {"search": search, "policy": policy, "stop": {"iterations": length}}
    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as served:

        def query(line: str) -> Any:
            assert served.stdout is not None
            print(line, file=served.stdin, flush=True)
            return json.loads(served.stdout.readline())

        print("start", json.dumps(study), file=served.stdin)
        taken: list[int] = []
        slots = [(trial, table.take_curve(query("ask"), taken)) for trial in range(AT_ONCE)]
        for spent in range(RANDOM_TRIALS * length // 2):
            trial, curve = slots[spent % AT_ONCE]
            value = next(curve)
            state = query(f"report {trial} {value}")
            if state == "completed" and value <= target:
                return float((spent + 1) / (RANDOM_TRIALS * length))
            if state != "running":
                slots[spent % AT_ONCE] = len(taken), table.take_curve(query("ask"), taken)
    return 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="stopping_benchmark")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="exit 1 if the goal is missed")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    families: dict[str, list[Path]] = {}
    for file in sorted(arguments.folder.glob("*/*.csv.gz")):
        if table_in(file) is not None:
            families.setdefault(file.parent.name, []).append(file)
    if not families:
        sys.exit(f"{arguments.folder} has no FAMILY/TASK.csv.gz with columns loss_N or acc_N")

    print(f"| `search` | `policy` | {' | '.join(families)} |\n|---|---|" + "---|" * len(families))
    medians = []
    with multiprocessing.Pool() as pool:
        for search, policy in SETTINGS:
            run = functools.partial(share_needed, arguments.program, search, policy)
            runs = [
                [(file, seed) for file in files for seed in range(arguments.seeds)]
                for files in families.values()
            ]
            medians.append([statistics.median(pool.starmap(run, family, 1)) for family in runs])
            cells = " | ".join(f"{median:.2f}" for median in medians[-1])
            print(f"| {search} | {json.dumps(policy)} | {cells} |", flush=True)
    return 1 if arguments.check and max(medians[0]) > MOST_SHARE else 0


if __name__ == "__main__":
    sys.exit(main())
