"""A rank behaves as an ordinary Python process does."""

import datetime
import gzip
import itertools
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import (
    EXAMPLES,
    cli,
    command,
    die_once,
    eventually,
    logs,
    node_flags,
    reports,
    run,
    succeeded,
)
from torch.utils import data

import corral
from corral._data import sharded
from corral._generators import UnseededGenerators
from corral._shares import Share


@pytest.fixture
def without_torch(tmp_path_factory, monkeypatch):
    """An interpreter that has only corral and cloudpickle, so that trials start at once."""
    folder = tmp_path_factory.mktemp("python")
    shutil.copytree(Path(cloudpickle.__file__).parent, folder / "site/cloudpickle")
    (folder / "site/corral").symlink_to(Path(corral.__file__).parent)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))
    return str(folder / "venv/bin/python")


def arguments_for(folder, code, **keys):
    (folder / "train.py").write_text(textwrap.dedent(code))
    keys = {"python": "train.py:train", "metric": "score", "mode": "min"} | keys
    (folder / "study.json").write_text(json.dumps(keys))
    return ["run", folder / "study.json", *node_flags(2), "--out", folder / "out"]


def run_module(folder, code, **keys):
    """The study's trials, and what it told the user."""
    said = cli(*arguments_for(folder, code, **keys)).stderr
    return corral.load(folder / "out").trials, said


def test_a_rank_joins_its_threads_and_closes_its_files(tmp_path, without_torch):
    code = """
        import atexit, gzip, os, threading, zipfile
        KEPT = []

        def train(trial):
            os.chdir(trial.folder)
            KEPT[:] = open("plain", "w"), gzip.open("packed", "wt"), zipfile.ZipFile("zip", "w")
            KEPT[1].write("packed")
            KEPT[2].writestr("member", "")

            def late():
                threading.main_thread().join()
                KEPT[0].write("thread ")

            threading.Thread(target=late).start()
            atexit.register(KEPT[0].write, "handler")
            return 1
    """
    run_module(tmp_path, code, program=without_torch)
    folder = tmp_path / "out/trials/0"
    assert (folder / "plain").read_text() == "thread handler"
    assert gzip.decompress((folder / "packed").read_bytes()) == b"packed"
    assert zipfile.ZipFile(folder / "zip").namelist() == ["member"]
    assert logs(tmp_path / "out") == ""


def test_an_object_that_the_import_made_is_finalised_in_each_rank(tmp_path, without_torch):
    code = """
        import os

        class Last:
            def __del__(self):
                print("finalised in", os.environ["RANK"])

        LAST = Last()
        def train(trial): return 1
    """
    run_module(tmp_path, code, program=without_torch, resources={"gpus": 2})
    assert sorted(logs(tmp_path / "out").splitlines()) == ["finalised in 0", "finalised in 1"]


def test_a_failed_rank_keeps_what_it_wrote(tmp_path, without_torch):
    code = """
        def train(trial):
            train.log = open(trial.folder / "log", "w")
            train.log.write("so far")
            raise ValueError
    """
    (trial,), _ = run_module(tmp_path, code, program=without_torch)
    assert (trial.state, (tmp_path / "out/trials/0/log").read_text()) == ("failed", "so far")


def test_a_thread_gets_the_grace_period_and_the_user_is_told_if_it_is_too_short(
    tmp_path, without_torch
):
    code = """
        import threading

        def train(trial):
            seconds = 1000 if trial.id else 5.5
            saver = threading.Timer(seconds, (trial.folder / "saved").touch)
            saver.name = "saver"
            saver.start()
            return 1
    """
    keys = {"program": without_torch, "trials": 2, "timeout": {"grace": 8}}
    trials, said = run_module(tmp_path, code, **keys)
    assert [trial.state for trial in trials] == ["completed"] * 2
    assert [(tmp_path / f"out/trials/{n}/saved").exists() for n in (0, 1)] == [True, False]
    assert "raise timeout.grace" in said
    assert "waits for threads to end: saver" in logs(tmp_path / "out")


def test_a_warm_ranks_thread_gets_the_grace_period(tmp_path, without_torch):
    code = """
        import threading

        def train(trial):
            threading.Timer(5.5, (trial.folder / "saved").touch).start()
            return 1
    """
    run_module(tmp_path, code, program=without_torch, warm=True)
    assert (tmp_path / "out/trials/0/saved").exists()


def test_a_return_value_that_is_not_a_metric_is_ignored_only_after_a_report(
    tmp_path, without_torch
):
    code = """
        def train(trial):
            if trial.id < 3:
                trial.report(7)
            return [[1], {"score": [1, 2]}, object(), [1]][trial.id]
    """
    trials, _ = run_module(tmp_path, code, program=without_torch, trials=4)
    assert [(each.state, each.score, each.iterations) for each in trials[:3]] == [
        ("completed", 7, 1)
    ] * 3
    assert "returned a list" in trials[3].error


def test_a_slow_import_is_waited_for_with_a_note(tmp_path, without_torch, monkeypatch):
    code = """
        import os, time
        while not os.path.exists("go"):
            time.sleep(0.01)
        def train(trial): return 1
    """
    monkeypatch.setenv("CORRAL_LOAD_TIMEOUT", "0.1")
    arguments = command(*arguments_for(tmp_path, code, program=without_torch))
    with (tmp_path / "said").open("w") as said, subprocess.Popen(arguments, stderr=said) as driver:
        try:
            eventually(lambda: "train.py:train is still loading" in Path(said.name).read_text())
        finally:
            (tmp_path / "go").touch()
    assert driver.returncode == 0


def test_a_program_that_never_answers_fails_after_the_load_timeout(tmp_path, monkeypatch):
    silent = tmp_path / "silent"
    silent.write_text("#!/bin/sh\nexec sleep 1000\n")
    silent.chmod(0o755)
    monkeypatch.setenv("CORRAL_LOAD_TIMEOUT", "0.1")
    with pytest.raises(corral.InvalidInput, match=r"within 0\.1 s \(CORRAL_LOAD_TIMEOUT\)"):
        corral.plan(program=silent, trainable="any", metric="score", mode="min", simulate=1)


def test_forked_ranks_have_their_own_files_and_unseeded_generators(tmp_path):
    code = """
        import copy, logging, os, random
        import numpy as np, torch

        IMPORTED_BY = os.getpid()
        logging.basicConfig(filename="all.log", format="%(message)s")
        logging.warning("imported")
        DIGITS = open("digits", "rb", buffering=0)
        DIGITS.read(1)
        UNSEEDED = [random.Random(), np.random.default_rng(), np.random.RandomState()]
        SEEDED = [copy.deepcopy(random.Random(1)), np.random.default_rng(2**100)]
        SEEDED += [np.random.RandomState(1)]
        TORCH = torch.Generator()

        def train(trial):
            assert IMPORTED_BY != os.getpid() and DIGITS.read(2) == b"12"
            logging.warning("trained")
            draws = [each.random() for each in UNSEEDED + SEEDED]
            print(*draws, torch.rand(1, generator=TORCH).item())
            return 1
    """
    (tmp_path / "digits").write_text("0123456789")
    run_module(tmp_path, code, trials=2, resources={"gpus": 2})
    succeeded(corral.load(tmp_path / "out"))
    columns = zip(*map(str.split, logs(tmp_path / "out").splitlines()), strict=True)
    assert [len(set(column)) for column in columns] == [4, 4, 4, 1, 1, 1, 1]
    assert (tmp_path / "all.log").read_text() == "imported\n" + "trained\n" * 4


def test_a_generator_that_cannot_be_seeded_again_is_a_reason_not_to_fork():
    def reason_after(make, use):
        generators = UnseededGenerators()
        with generators.watching():
            made = make()
            use(made)
        return generators.find_among([[made]])

    assert "NumPy" in reason_after(np.random.PCG64, np.random.PCG64.random_raw)
    assert "torch.Generator" in reason_after(torch.Generator, torch.Generator.seed)
    assert reason_after(lambda: np.random.PCG64(1), np.random.PCG64.random_raw) == ""
    assert reason_after(torch.Generator, lambda generator: generator.manual_seed(1)) == ""


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("KEPT = open('notes', 'w')", "notes for writing"),
        ("KEPT = sqlite3.connect('cache.db')", "cache.db for writing"),
        ("KEPT = os.pipe()", "left pipe:"),
        ("KEPT = tempfile.TemporaryDirectory(dir='.')", "made a temporary directory"),
        ("KEPT = tempfile.NamedTemporaryFile(dir='.')", "made a temporary file"),
        ("KEPT = multiprocessing.Lock()", "made a multiprocessing lock"),
        ("assert os.getenv('LOCAL_RANK') == os.environ['RANK']", "read LOCAL_RANK"),
    ],
)
def test_an_import_that_cannot_be_forked_runs_in_each_rank_and_corral_says_why(
    tmp_path, without_torch, line, reason
):
    code = f"""
        import multiprocessing, os, sqlite3, tempfile
        {line}
        IMPORTED_BY = os.getpid()
        def train(trial): return trial.mean(IMPORTED_BY == os.getpid())
    """
    (trial,), said = run_module(tmp_path, code, program=without_torch, resources={"gpus": 2})
    assert (trial.score, said.count(reason)) == (1, 1)
    assert list(tmp_path.glob("tmp*")) == []


SCRIPT = """
import concurrent.futures, multiprocessing, pickle, sys, corral

class Unmentioned:
    size = 3

class Point:
    def norm(self):
        return SCALE

def scaled(point):
    return point.norm()

def train(trial):
    global SCALE
    assert sys.argv[-1] == "--flag" and ITSELF.read(1) == b"x"
    assert pickle.loads(b"c__main__\\nUnmentioned\\n.").size == 3
    assert type(pickle.loads(pickle.dumps(Point()))) is Point
    SCALE += 1
    assert sys.modules["__main__"].SCALE == SCALE
    found = {}
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            found[method] = pool.apply(scaled, [Point()])
    return {"score": 1 / (1 - trial.id)} | found

SCALE, ITSELF = 5, open("x", "rb")
corral.run(train, metric="score", mode="min", simulate=1, out="out", program=sys.argv[-2])
"""

AS_A_NOTEBOOK = """
import linecache, sys
text = sys.stdin.read()
linecache.cache["<cell 1>"] = len(text), None, text.splitlines(True), "<cell 1>"
exec(compile(text, "<cell 1>", "exec"))
"""


@pytest.mark.parametrize("start", [["tune.py"], ["-c", AS_A_NOTEBOOK]], ids=["script", "notebook"])
def test_ranks_get_the_scripts_main_and_argv_even_after_it_is_deleted(
    tmp_path, without_torch, start
):
    (tmp_path / "x").write_text("x")
    (tmp_path / "tune.py").write_text(SCRIPT)
    arguments = [without_torch, *start, without_torch, "--flag"]
    subprocess.run(arguments, input=SCRIPT, text=True, cwd=tmp_path, check=True)
    (tmp_path / "tune.py").unlink()
    cli("resume", tmp_path / "out", "--trials", 3)
    first, second, third = corral.load(tmp_path / "out").trials
    assert first.metrics == {"score": 1, "fork": 6, "spawn": 5, "forkserver": 5}
    assert third.metrics == first.metrics | {"score": -1}
    assert 'return {"score": 1 / (1 - trial.id)}' in second.error


def test_the_pickle_of_an_early_study_still_loads(tmp_path, without_torch):
    file = tmp_path / "trial.pickle"
    file.write_bytes(pickle.dumps([]) + cloudpickle.dumps(lambda _: 4))
    assert run(None, tmp_path / "out", python=file, program=without_torch).best.value == 4


def asks_for_a_backend(trial):
    asked = trial.config["backend"]
    on_gpu = trial.device != "cpu"
    assert dist.get_backend() == ("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    dist.init_process_group(asked, "env://", datetime.timedelta(seconds=2))
    assert dist.get_backend() == (asked if on_gpu else "gloo")
    trial.mean(0)
    # With a CUDA tensor, PyTorch's Gloo threads would open a context on the first rank's GPU.
    total = torch.ones(1, device=trial.device if asked == "nccl" else "cpu")
    dist.all_reduce(total)
    score = total.item()
    if trial.rank == 0:
        with pytest.raises(RuntimeError, match="2000ms"):
            dist.all_reduce(torch.ones(1))
    return trial.mean(score)


def test_init_process_group_honours_its_backend_and_timeout_on_gpus_or_without(tmp_path):
    keys = {"space": {"backend": corral.choice(["gloo", "nccl"])}, "search": "grid"}
    result = run(asks_for_a_backend, tmp_path, resources={"gpus": 2}, simulate=2, warm=True, **keys)
    assert [trial.score for trial in succeeded(result).trials] == [2, 2]


def shares_a_gpu(trial):
    if trial.id == 1:
        dist.init_process_group("nccl")
    model = trial.ddp(torch.nn.Linear(1, 1))
    model(torch.full((1, 1), float(trial.rank), device=trial.device)).sum().backward()
    return model.module.weight.grad


def test_ranks_on_gpus_that_they_share_use_gloo_and_are_refused_nccl(tmp_path):
    result = run(shares_a_gpu, tmp_path, resources={"gpus": 1, "ranks": 2}, trials=2)
    assert (result.trials[0].error, result.trials[0].score) == (None, 0.5)
    assert "NCCL needs a GPU for each" in result.trials[1].error


def test_hogwild_learns_on_gpus_that_its_ranks_share(tmp_path):
    small = ["--set", "trials=1", "--set", "stop.iterations=2", "--set", "space.lr=0.05"]
    if folder := os.environ.get("CORRAL_FASHION_DATA"):
        small += ["--set", f"space.data={folder}"]
    cli("run", EXAMPLES / "hogwild.yaml", *node_flags(1), *small, "--out", tmp_path)
    assert succeeded(corral.load(tmp_path)).best.value > 0.7


class Noise(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index, torch.rand(()).item() + random.random()


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        own = range(worker.id, 7, worker.num_workers) if worker else range(7)
        for index in random.sample(own, len(own)):
            yield index, torch.rand(()).item()


class Forever:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class Repeating(data.DataLoader):
    """Keeps one iterator for all epochs, as timm's and Ultralytics' loaders do."""

    def __init__(self, *arguments, starts_at_once, **options):
        super().__init__(*arguments, **options)
        vars(self)["batch_sampler"] = Forever(self.batch_sampler)
        self.batches = super().__iter__() if starts_at_once else None

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        if self.batches is None:
            self.batches = super().__iter__()
        return itertools.islice(self.batches, len(self))


def loaders_of(rank):
    def seeded():
        return torch.Generator().manual_seed(rank)

    persistent = {"num_workers": 2, "persistent_workers": True}
    weighted = data.WeightedRandomSampler([1, 2, 3, 4, 5, 6], 6, replacement=False)
    return {
        "persistent": data.DataLoader(Noise(), 2, shuffle=True, **persistent),
        "generator": data.DataLoader(Noise(), 2, shuffle=True, generator=seeded(), num_workers=1),
        "both": data.DataLoader(Noise(), None, shuffle=True, generator=seeded(), **persistent),
        "weighted": data.DataLoader(Noise(), 2, sampler=weighted),
        "stream": data.DataLoader(Stream(), 2),
        "persistent stream": data.DataLoader(Stream(), 2, **persistent),
        "repeating": Repeating(Noise(), 1, shuffle=True, num_workers=2, starts_at_once=False),
        "started": Repeating(Noise(), 2, shuffle=True, num_workers=1, starts_at_once=True),
    }


def draws_batches(trial):
    trial.track(state={})
    loaders = {name: trial.shard(it, even=False) for name, it in loaders_of(trial.rank).items()}
    for epoch in range(trial.iteration, 3):
        if epoch == 2 and trial.config["dies"]:
            die_once(trial)
        metrics = {"score": torch.rand(())}
        for name, loader in loaders.items():
            batches = [[torch.as_tensor(part).view(-1).tolist() for part in b] for b in loader]
            ranks = [None] * trial.world_size
            dist.all_gather_object(ranks, batches)
            indices, noise = ([x for r in ranks for b in r for x in b[part]] for part in (0, 1))
            assert sorted(indices) == list(range(7 if "stream" in name else 6)), name
            assert len(set(noise)) == len(noise), name
            metrics[name] = hash((*indices, *noise)) % 2**50
        trial.report(metrics)


def test_a_restored_trial_draws_the_batches_and_noise_of_an_unbroken_one(tmp_path):
    keys = {"resources": {"gpus": 2}, "checkpoint": {"every": 1}, "max_failures": 1}
    curves = []
    for dies in (False, True):
        result = succeeded(run(draws_batches, tmp_path / str(dies), space={"dies": dies}, **keys))
        assert result.trials[0].attempts == 1 + dies
        curves.append([json.loads(row["metrics"]) for row in reports(result.folder)])
    assert curves[0] == curves[1]
    assert [len({epoch[name] for epoch in curves[0]}) for name in curves[0][0]] == [3] * 9


def shares_of(loader, even=True, trial_seed=0):
    copies = [sharded(loader, Share(rank, 2, even), trial_seed, 1, lambda: 0) for rank in (0, 1)]
    return [[batch.tolist() for batch in each] for each in copies]


class Scaling(data.DataLoader):
    def __init__(self, scale, samples):
        super().__init__(samples, batch_size=2)
        self.scale = scale

    def __iter__(self):
        return (batch * self.scale for batch in super().__iter__())


class Cycling(data.DataLoader):
    def __init__(self, *arguments, scale=1, **options):
        super().__init__(*arguments, **options)
        self.scale, self.batches = scale, itertools.cycle(super().__iter__())

    def __iter__(self):
        return (batch * self.scale for batch in itertools.islice(self.batches, len(self)))


def test_a_sharded_loader_subclass_keeps_its_constructor_arguments():
    for loader in (Scaling(10, range(3)), Cycling(range(3), 2, scale=10)):
        assert shares_of(loader) == [[[0, 20]], [[10, 0]]]
        assert [batch.tolist() for batch in loader] == [[0, 10], [20]]


def test_samplers_and_batch_samplers_are_dealt_out():
    batches = data.DataLoader(range(9), batch_sampler=[[0, 1], [2], [3, 4, 5]])
    assert shares_of(batches) == [[[0, 1], [3, 4, 5]], [[2], [0, 1]]]
    assert shares_of(batches, even=False) == [[[0, 1], [3, 4, 5]], [[2]]]
    weighted = data.WeightedRandomSampler([0, 9, 1], 3001)
    (first,), (second,) = shares_of(data.DataLoader(range(3), 3001, sampler=weighted))
    assert len(first) == len(second) == 1501 and first != second
    assert (first + second).count(1) == pytest.approx(2700, abs=100) and 0 not in first + second


def test_a_loaders_generator_decides_its_order_in_place_of_the_trials_seed():
    def order(seed, trial_seed):
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        loader = data.DataLoader(range(20), shuffle=True, generator=generator)
        return shares_of(loader, trial_seed=trial_seed)

    assert order(1, 0) == order(1, 1) != order(2, 1)
    assert order(None, 0) != order(None, 1)


def test_sharding_refuses_a_loader_that_is_split_already_and_a_non_loader():
    with pytest.raises(TypeError, match="takes a DataLoader, and was given a list"):
        shares_of([1])
    once = sharded(data.DataLoader(range(4)), Share(0, 2, True), 0, 1, lambda: 0)
    with pytest.raises(TypeError, match="use that loader as it is"):
        shares_of(once)
    batches = data.BatchSampler(data.DistributedSampler(range(4), 2, 0), 2, drop_last=False)
    with pytest.raises(TypeError, match="whose DistributedSampler splits the data"):
        shares_of(data.DataLoader(range(4), batch_sampler=batches))
    with pytest.raises(TypeError, match="make that iterator in its __iter__"):
        shares_of(Cycling(range(4), batch_sampler=[[0], [1]]))
