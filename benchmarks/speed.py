"""corral's speed, beside Ray, PyTorch and the floor. Run it through `scripts/bench speed`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import table
import with_corral as corral
import with_ray as ray
from notes import Samples
from table import Against, Floor, Line, Measure


def pytorch(name: str, *arguments: object) -> Samples:
    """PyTorch is imported only where it is used: it would count as Ray's memory."""
    import with_pytorch

    return list(getattr(with_pytorch, name)(*arguments))


def native(name: str) -> Measure:
    return partial(corral.native, name)


def rate(seconds: float) -> str:
    return f"{1 / seconds:,.0f}/s"


def percent(share: float) -> str:
    return f"{share:.1%}"


def growth(title: str, measure: Measure, tenth: Measure) -> Line:
    return Line("growth", title, measure, [Against("A tenth of it", [tenth], 13)])


RAY_TRIALS: list[Measure] = [partial(ray.new_trials, reuse) for reuse in (False, True)]

# fmt: off
LINES = [
    Line("calls", "C++ actor call, round trip", native("round_trip"),
         [Against("Ray", [partial(ray.calls, 1)], 1 / 5),
          Floor("Bare ZeroMQ", native("bare_round_trip"), 1.3)]),
    Line("calls", "C++ actor calls, pipelined", native("pipelined"),
         [Against("Ray", [partial(ray.calls, 1000)], 1 / 100),
          Floor("Bare ZeroMQ", native("bare_pipelined"), 3)], rate),
    Line("objects", "C++ put and get of 100 MB", native("put_get"),
         [Against("Ray", [ray.put_and_get], 1), Floor("memcpy", native("copy_100"), 1.5)]),
    Line("starts", "A new 2-rank DDP trial, C++", corral.new_trials,
         [Against("Ray", RAY_TRIALS, 1 / 100)]),
    Line("starts", "The same, with `warm: false`", partial(corral.new_trials, warm=False),
         [Against("Ray", RAY_TRIALS, 1 / 100)]),
    Line("starts", "A new 2-rank DDP trial, Python", corral.new_python_trials,
         [Against("Ray", RAY_TRIALS, 1 / 20)]),
    Line("starts", "The same, with `warm: true`", partial(corral.new_python_trials, warm=True),
         [Against("Ray", RAY_TRIALS, 1 / 20)]),
    Line("reports", "Stored reports, from 8 trials", corral.reports,
         [Against("Ray Tune", [partial(ray.reports, n) for n in (1, 100)], 1 / 20)], rate),
    Line("exploits", "PBT exploit, 90 MB, 2 ranks", corral.exploits,
         [Against("Ray", [ray.exploits], 1 / 10), Floor("memcpy", native("copy_90"), 8)]),
    Line("kills", "Rank killed, until the trial trains again", corral.recoveries,
         [Against("Ray", [ray.recoveries], 1 / 50)]),
    Line("restores", "Slowest report while another trial restores 1 GB",
         partial(corral.reports_beside_a_restore, 1000),
         [Against("With 1 MB", [partial(corral.reports_beside_a_restore, 1)])], most=0.05),
    Line("ddp", "DDP step, 2 CPU ranks, MLP 784-512-512-10", partial(corral.mlp_steps, True),
         [Against("PyTorch DDP", [partial(pytorch, "mlp_steps")], 0.6),
          Floor("Unsynchronised", partial(corral.mlp_steps, False), 1.4)]),
    Line("loader", "Loader with crop, flip and normalise", corral.loader,
         [Against("DataLoader", [partial(pytorch, "loader", n) for n in (0, 2)], 1 / 20)], rate),
    Line("memory", "Idle memory, all processes", corral.idle_memory,
         [Against("Ray", [ray.idle_memory], 1 / 20)], lambda size: f"{size / 1e6:.3g} MB"),
    Line("study", "Whole study: the demo", corral.whole_study,
         [Against("Ray Tune", [ray.whole_study], 1 / 3)]),
    Line("shares", "Simulated GPU time in 1 s steps: ASHA",
         partial(corral.share_under_asha, 1), show=percent, least=0.98),
    Line("shares", "The same, with 90 MB of state",
         partial(corral.share_under_asha, 90), show=percent, least=0.98),
    Line("shares", "The same, PBT at every step with 90 MB",
         corral.share_under_pbt, show=percent, least=0.9),
    growth("3,000 trials", partial(corral.many_trials, 3000), partial(corral.many_trials, 300)),
    growth("100,000 reports",
           partial(corral.many_reports, 100_000), partial(corral.many_reports, 10_000)),
    growth("300 actors started, called and stopped", native("actors_300"), native("actors_30")),
    growth("An exploit of 900 MB", partial(corral.exploits, 900), partial(corral.exploits, 90)),
]
# fmt: on


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        ray.confine(Path(home))
        table.main(LINES, argparse.ArgumentParser(prog="scripts/bench speed", description=__doc__))
