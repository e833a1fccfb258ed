"""Ray's side of each line. Each public function gives samples, and needs a process of its own."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import work
from notes import Notes, Samples, note

OTHER_ACCELERATORS = (
    "TPU",
    "neuron_cores",
    "HPU",
    "NPU",
    "RBLN",
    "FURIOSA",
    "MBLT",
    "MLU",
    "TTNPU",
)


def confine(home: Path) -> None:
    """By default Ray contacts outside addresses, even on import. Call this before all else."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray needs a network namespace of its own; run scripts/bench.")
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
        GLOO_SOCKET_IFNAME="lo",
        RES_OPTIONS="attempts:0",
        GRPC_DNS_RESOLVER="native",
        RAY_TRAIN_V2_ENABLED="0",  # The first starts trials sooner, and has PBT.
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
    )


@contextlib.contextmanager
def _started(cpus: int = 12) -> Iterator[tuple[Any, Path]]:
    import ray

    os.dup2(2, 1)  # Tune prints, and stdout is for the table.
    with tempfile.TemporaryDirectory() as name:
        ray.init(
            address="local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            num_cpus=cpus,
            num_gpus=0,
            resources=dict.fromkeys(OTHER_ACCELERATORS, 0),
            log_to_driver=False,
            logging_level="error",
            _temp_dir=f"{name}/ray",
        )
        try:
            yield ray, Path(name)
        finally:
            ray.shutdown()


@contextlib.contextmanager
def actors_of(module: str, cpus: int) -> Iterator[tuple[Any, Path]]:
    """Starts Ray or corral, and yields the module and a scratch folder."""
    with tempfile.TemporaryDirectory() as name:
        if module == "ray":
            confine(Path(name))
            with _started(cpus) as started:
                if (main := sys.modules["__main__"]).__name__ == "__mp_main__":
                    started[0].cloudpickle.register_pickle_by_value(main)
                yield started
        else:
            import corral

            with corral.init(num_cpus=cpus, log_to_driver=False):
                yield corral, Path(name)


class Echo:
    def echo(self, value: int) -> int:
        return value


def calls(at_once: int) -> Samples:
    with _started(cpus=2) as (ray, _):
        actor = ray.remote(enable_task_events=False)(Echo).remote()

        def batches() -> None:
            for _ in range(1000 // at_once):
                ray.get([actor.echo.remote(i) for i in range(at_once)])

        return work.timed(batches, items=1000)


def put_and_get() -> Samples:
    import numpy

    value = numpy.full(work.OBJECT_BYTES, 7, numpy.uint8)
    with _started(cpus=2) as (ray, _):
        # Many of the first puts take ten times as long as the later ones.
        return work.timed(lambda: ray.get(ray.put(value))[-1], samples=101, warm_ups=100)


def idle_memory() -> Samples:
    with _started(cpus=2):
        time.sleep(5)
        return [work.memory_of(os.getpid()) for _ in range(5)]


def _tune(
    train: Callable[..., None] | type, space: dict[str, Any], retries: int = 0, **options: Any
) -> tuple[Notes, Any]:
    """A function trains on two ranks."""
    with _started() as (_, folder):
        from ray import tune
        from ray.train import ScalingConfig
        from ray.train.torch import TorchTrainer

        space = space | {"notes": str(folder / "notes")}
        trainable: Any = train
        if not isinstance(train, type):
            trainable = TorchTrainer(train, scaling_config=ScalingConfig(num_workers=2))
            space = {"train_loop_config": space}
        run = tune.RunConfig(
            storage_path=str(folder / "results"),
            verbose=0,
            callbacks=[tune.logger.JsonLoggerCallback()],
            failure_config=tune.FailureConfig(max_failures=retries),
            checkpoint_config=tune.CheckpointConfig(
                checkpoint_at_end=False if isinstance(train, type) else None
            ),
        )
        settings = tune.TuneConfig(metric="score", mode="min", **{"reuse_actors": True} | options)
        results = tune.Tuner(
            trainable, param_space=space, tune_config=settings, run_config=run
        ).fit()
        if results.errors:
            raise RuntimeError(str(results.errors[0]))
        return Notes(folder / "notes"), results


class _Rank:
    """What each function below does around its steps."""

    def __init__(self, config: dict[str, Any], model: Any) -> None:
        import ray.train.torch
        import torch

        context = ray.train.get_context()
        self.number, self.trial = context.get_world_rank(), context.get_trial_id()
        self.model = ray.train.torch.prepare_model(model)
        self._notes = config["notes"]
        self.restored: dict[str, Any] = {"iteration": 0}
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                self.restored = torch.load(f"{folder}/state.pt", mmap=True)
            self.model.load_state_dict(self.restored["model"])

    def note(self, event: str) -> None:
        if self.number == 0:
            note(self._notes, event, self.trial)

    def report(self, score: float, **state: Any) -> None:
        import ray.train
        import torch

        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if self.number == 0:
                torch.save(state | {"model": self.model.state_dict()}, f"{folder}/state.pt")
                checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report({"score": score}, checkpoint=checkpoint)


def _tiny_steps(config: dict[str, Any]) -> None:
    import torch

    from with_pytorch import tiny_model, tiny_step

    rank = _Rank(config, tiny_model())
    first = rank.restored["iteration"]
    for iteration in range(first, config["kills"] + 1):
        if iteration > first:
            time.sleep(1)  # For Tune to take the checkpoint over.
            rank.note("kill")
            torch.distributed.barrier()
            if rank.number == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        tiny_step(rank.model)
        rank.note("end")
        rank.report(0, iteration=iteration + 1)


def new_trials(reuse_actors: bool) -> Samples:
    options = {"num_samples": 4, "max_concurrent_trials": 1, "reuse_actors": reuse_actors}
    return _tune(_tiny_steps, {"kills": 0}, **options)[0].periods()


def recoveries() -> Samples:
    return _tune(_tiny_steps, {"kills": 3}, retries=10)[0].recoveries()


def reports(buffered: int) -> Samples:
    """A trial runs `buffered` steps before it sends their results and waits for a decision."""
    # With under ten trials, the buffer's time limit would be 0, and it would hold nothing.
    os.environ.update(TUNE_RESULT_BUFFER_LENGTH=str(buffered), TUNE_RESULT_BUFFER_MIN_TIME_S="1")
    each = 1200

    def setup(self: Any, config: dict[str, Any]) -> None:
        self.notes = config["notes"]

    def step(self: Any) -> dict[str, Any]:
        if self.iteration % 100 == 0:
            note(self.notes, "end")
        return {"score": self.iteration, "done": self.iteration == each}

    from ray import tune

    reporter = type("Reporter", (tune.Trainable,), {"setup": setup, "step": step})
    marks = _tune(reporter, {}, num_samples=work.REPORTERS)[0].moments("end")
    # Those of the middle, when all the trials have started and none has ended.
    marks = marks[2 * work.REPORTERS : -work.REPORTERS : work.REPORTERS]
    return [(marks[i + 1] - marks[i]) / 100 / work.REPORTERS for i in range(len(marks) - 1)]


def _sleeps(config: dict[str, Any]) -> None:
    import torch

    weights = torch.nn.ParameterList([torch.zeros(work.STATE_MEGABYTES * 250_000)])
    rank = _Rank(config, weights)
    for iteration in range(rank.restored["iteration"], 3):
        rank.note("begin")
        time.sleep(1)
        rank.note("end")
        rank.report(int(rank.trial[-1]), iteration=iteration + 1)


def _pbt(mutations: dict[str, Any], **options: Any) -> Any:
    from ray.tune.schedulers import PopulationBasedTraining

    return PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=1,
        hyperparam_mutations={"train_loop_config": mutations},
        **options,
    )


def exploits() -> Samples:
    pbt = _pbt({"x": [0, 1]}, synch=True)
    return _tune(_sleeps, {"x": 0}, num_samples=2, scheduler=pbt)[0].pauses()


def _classifies(config: dict[str, Any]) -> None:
    """As examples/fashion does."""
    import torch
    from torch import nn

    from with_pytorch import read_fashion

    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 32), nn.ReLU(), nn.Linear(32, 10)),
    )
    rank = _Rank(config, network)
    optimizer = torch.optim.SGD(network.parameters(), config["lr"], config["momentum"], fused=True)
    if moments := rank.restored.get("moments"):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    images, labels = read_fashion("train")
    held_out = [part[rank.number :: 2].split(250) for part in read_fashion("t10k")]
    for iteration in range(rank.restored["iteration"], 7):
        network.train()
        for picks in torch.randperm(len(labels))[: 100 * 64].split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(rank.model(images[picks] / 255), labels[picks]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            wrong = sum(
                (network(x / 255).argmax(1) != y).sum() for x, y in zip(*held_out, strict=True)
            )
        torch.distributed.all_reduce(wrong)
        rank.note("end")
        moments = optimizer.state_dict()["state"]
        rank.report(float(wrong) / 10_000, iteration=iteration + 1, moments=moments)


def whole_study() -> Samples:
    def once() -> None:
        from ray import tune

        space = {"lr": tune.loguniform(1e-3, 1e-1), "momentum": [0.5, 0.8, 0.9]}
        first = space | {"momentum": tune.choice(space["momentum"])}
        _tune(_classifies, first, num_samples=4, scheduler=_pbt(space))

    return work.timed(once, samples=1, warm_ups=0)
