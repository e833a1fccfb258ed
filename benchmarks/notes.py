"""Trials note when they work, in one file, and every system is timed from its notes alike."""

import itertools
import time
from collections import defaultdict
from pathlib import Path

Samples = list[float]


def note(file: str, event: str, trial: object = 0) -> None:
    with Path(file).open("a") as notes:
        notes.write(f"{event} {trial} {time.monotonic()}\n")


class Notes:
    def __init__(self, file: Path) -> None:
        self._times: dict[str, dict[str, Samples]] = defaultdict(lambda: defaultdict(list))
        for event, trial, moment in map(str.split, file.read_text().splitlines()):
            times = self._times[event][trial]
            # Ray lets a trial begin its next step, and then kills it to pause it.
            if event == "begin" and len(times) > len(self._times["end"][trial]):
                times.pop()
            times.append(float(moment))

    def moments(self, event: str) -> Samples:
        return sorted(itertools.chain(*self._times[event].values()))

    def steps(self) -> list[tuple[float, float]]:
        """From each "begin" to its trial's next "end"."""
        begins, ends = self._times["begin"], self._times["end"]
        return [step for trial in begins for step in zip(begins[trial], ends[trial], strict=False)]

    def times_per_item(self, items: int) -> Samples:
        """The first step warms up."""
        return [(end - begin) / items for begin, end in self.steps()[1:]]

    def span(self) -> float:
        return self.moments("end")[-1] - self.moments("begin")[0]

    def periods(self) -> Samples:
        return [later - earlier for earlier, later in itertools.pairwise(self.moments("end"))]

    def recoveries(self) -> Samples:
        """From each kill to the end of the next step."""
        ends = self.moments("end")
        return [next(end for end in ends if end > kill) - kill for kill in self.moments("kill")]

    def pauses(self) -> Samples:
        """For trials that step together: from when all have ended until all have begun again."""
        begins = map(max, zip(*self._times["begin"].values(), strict=False))
        ends = map(max, zip(*self._times["end"].values(), strict=False))
        return [begin - end for begin, end in zip(list(begins)[1:], ends, strict=False)]

    def share_in_steps(self, gpus: int) -> float:
        """From the first step, until the first GPU has no work left."""
        first = self.moments("begin")[0]
        last_start = max(times[0] for times in self._times["begin"].values())
        last = min(times[-1] for times in self._times["end"].values() if times[-1] > last_start)
        busy = sum(min(end, last) - begin for begin, end in self.steps() if begin < last)
        return busy / (gpus * (last - first))
