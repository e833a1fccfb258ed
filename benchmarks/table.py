"""Measures lines of work, and prints each beside its peers and floors."""

import argparse
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from notes import Samples

Measure = Callable[[], Samples]
"""It gives costs, so less is better."""


def duration(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    size, unit = next((each for each in units if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / size:.3g} {unit}"


@dataclass
class Against:
    name: str
    settings: list[Measure]
    """The one with the least median counts."""
    most_ratio: float | None = None


class Floor(Against):
    """A close race, which a machine's drift would decide. So the two take several turns."""

    TURNS = 4

    def __init__(self, name: str, measure: Measure, most_ratio: float) -> None:
        super().__init__(name, [measure], most_ratio)


@dataclass
class Line:
    key: str
    title: str
    ours: Measure
    others: list[Against] = field(default_factory=list)
    show: Callable[[float], str] = duration
    least: float | None = None
    most: float | None = None


_taken: dict[Measure, Samples] = {}


def _take(measure: Measure) -> None:
    """In a fresh process, so that no system runs, or has left anything, while another is timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        _taken.setdefault(measure, []).extend(fresh.submit(measure).result())


def samples_of(measure: Measure) -> Samples:
    if measure not in _taken:
        _take(measure)
    return _taken[measure]


def _summary(samples: Samples, show: Callable[[float], str]) -> str:
    median = statistics.median(samples)
    if len(samples) < 2:
        return show(median)
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return f"{show(median)} ±{(high - low) / 2 / median:.0%}"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio > 0.34 else f"1/{float(f'{1 / ratio:.3g}'):g}"


def _measure(line: Line) -> bool:
    for floor in (other for other in line.others if isinstance(other, Floor)):
        for measure in [line.ours, *floor.settings] * floor.TURNS:
            _take(measure)
    ours = statistics.median(samples_of(line.ours))
    holds = (line.least is None or ours >= line.least) and (line.most is None or ours <= line.most)
    own = _summary(samples_of(line.ours), line.show)
    if (goal := line.least or line.most) is not None:
        own += f" (goal {line.show(goal)}{'' if holds else ', **missed**'})"
    cells = []
    for other in line.others:
        best = min(map(samples_of, other.settings), key=statistics.median)
        ratio = ours / statistics.median(best)
        cells.append(f"{other.name} {_summary(best, line.show)}: **{_ratio(ratio)}**")
        if other.most_ratio is not None:
            met = ratio <= other.most_ratio
            cells[-1] += f" (goal {_ratio(other.most_ratio)}{'' if met else ', **missed**'})"
            holds = holds and met
    print(f"| {line.title} | {own} | {'<br>'.join(cells)} |", flush=True)
    return holds


def main(lines: list[Line], parser: argparse.ArgumentParser) -> None:
    keys = sorted({line.key for line in lines})
    parser.add_argument("--check", action="store_true", help="exit 1 if a goal is missed")
    parser.add_argument("keys", nargs="*", help=f"only these lines: {', '.join(keys)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.keys) - set(keys):
        parser.error(f"there is no line {', '.join(unknown)}; choose from: {', '.join(keys)}")
    print("| Work | corral | Beside it, and corral's cost as a share of that |\n|---|---|---|")
    held = [_measure(line) for line in lines if line.key in (arguments.keys or keys)]
    sys.exit(1 if arguments.check and not all(held) else 0)
