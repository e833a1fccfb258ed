"""The overhead of a 2-rank DDP trial in Python, beside Ray's.

Trials that take one tiny step run one after another, and the overhead is the median time from one
trial's step to the next one's. Run it through `scripts/bench python_start`, which gives it a
network namespace of its own.
"""

import argparse
import fcntl
import itertools
import os
import socket
import statistics
import struct
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import corral

MOST_RATIO = 1 / 20
OTHER_ACCELERATORS = ("TPU", "neuron_cores", "HPU", "NPU", "RBLN")


def one_step(model: Any, rank: int, notes: str) -> None:
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    if rank == 0:
        with Path(notes).open("a") as file:
            print(time.monotonic(), file=file)


def overhead(notes: Path) -> float:
    moments = map(float, notes.read_text().split())
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(moments))


def with_corral(folder: Path) -> float:
    def train(trial: corral.Trial) -> float:
        import torch

        one_step(trial.ddp(torch.nn.Linear(4, 1)), trial.rank, trial.config["notes"])
        return 0

    notes = folder / "corral.txt"
    keys: dict[str, Any] = {"resources": {"gpus": 2}, "space": {"notes": notes}, "trials": 30}
    corral.run(train, metric="m", mode="min", simulate=2, out=folder / "corral", quiet=True, **keys)
    return overhead(notes)


def confine_ray(home: Path) -> None:
    """By default Ray contacts outside addresses."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This needs a network namespace of its own; run scripts/bench python_start.")
    set_interface_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(
        HOME=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_TRAIN_V2_ENABLED="0",
        GLOO_SOCKET_IFNAME="lo",
        RES_OPTIONS="attempts:0",
        GRPC_DNS_RESOLVER="native",
    )


def with_ray(folder: Path, reuse_actors: bool) -> float:
    import ray
    import ray.train.torch
    import ray.tune

    def train(config: dict[str, Any]) -> None:
        import torch

        model = ray.train.torch.prepare_model(torch.nn.Linear(4, 1))
        one_step(model, ray.train.get_context().get_world_rank(), config["notes"])
        ray.train.report({"m": 0})

    notes = folder / f"ray-{reuse_actors}.txt"
    trainer = ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"notes": str(notes)},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
    )
    ray.tune.Tuner(
        trainer,
        tune_config=ray.tune.TuneConfig(
            num_samples=4, max_concurrent_trials=1, reuse_actors=reuse_actors
        ),
        run_config=ray.tune.RunConfig(storage_path=str(folder / "results"), verbose=0),
    ).fit()
    return overhead(notes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit 1 if the limit is missed")
    check = parser.parse_args().check
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        confine_ray(folder)
        ours = with_corral(folder)

        import ray

        ray.init(
            address="local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            num_cpus=8,
            num_gpus=0,
            resources=dict.fromkeys(OTHER_ACCELERATORS, 0),
            log_to_driver=False,
            _temp_dir=str(folder / "ray"),
        )
        try:
            fresh, reused = (with_ray(folder, reuse_actors) for reuse_actors in (False, True))
        finally:
            ray.shutdown()
    ratio = ours / min(fresh, reused)
    print(f"a 2-rank DDP trial in Python: corral {ours * 1e3:.0f} ms, ", end="")
    print(f"Ray {ray.__version__} {fresh:.1f} s, with reuse_actors {reused:.1f} s; ", end="")
    print(f"1/{1 / ratio:.0f} of Ray's (at most 1/{1 / MOST_RATIO:.0f})")
    return 1 if check and ratio > MOST_RATIO else 0


if __name__ == "__main__":
    sys.exit(main())
