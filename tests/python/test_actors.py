"""Actors and remote functions, as far as they go beyond what same_as_ray.py shows."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import cli, eventually

import corral
from corral import exceptions

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("CORRAL_LOCK_DIR", str(tmp_path))
    with corral.init(simulate=2, num_cpus=2):
        yield


@corral.remote
class Probe:
    def call(self, function, *arguments):
        return function(*arguments)


@corral.remote
def call(function, *arguments):
    return function(*arguments)


def wait_for(file):
    file.with_suffix(".begun").write_text(str(os.getpid()))
    eventually(file.exists)


def pid_waiting_for(file):
    begun = file.with_suffix(".begun")
    return int(eventually(lambda: begun.exists() and begun.read_text()))


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


def test_a_program_prints_what_it_prints_under_ray():
    line = [sys.executable, BENCHMARKS / "same_as_ray.py", "corral"]
    printed = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed == (BENCHMARKS / "same_as_ray.txt").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lifetime": "detached"}, "no option 'lifetime'.*nothing outlives the driver"),
        ({"scheduling_strategy": "SPREAD"}, "no option 'scheduling_strategy'"),
        ({"num_gpu": 1}, "did you mean 'num_gpus'"),
        ({"runtime_env": {"pip": ["x"]}}, "no 'pip' in runtime_env"),
        ({"num_gpus": 1.5}, "must be whole"),
        ({"num_cpus": -1}, "from 0 up"),
        ({"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": "5"}}}, "corral sets CUDA_VIS"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        Probe.options(**options).remote()


def test_a_request_that_can_never_fit_fails_and_one_that_waits_says_why(capsys):
    with pytest.raises(corral.Infeasible, match="Probe needs 3 GPUs, and the simulated node has 2"):
        Probe.options(num_gpus=3).remote()
    for options in ({"num_gpus": 3}, {"num_cpus": 3}):
        with pytest.raises(corral.Infeasible, match="needs 3"):
            corral.get(call.options(**options).remote(int))

    holder, waiter = (Probe.options(num_gpus=count).remote() for count in (2, 1))
    ref, task = waiter.call.remote(corral.get_gpu_ids), call.options(num_gpus=1).remote(int)
    with pytest.raises(exceptions.GetTimeoutError, match="needs 1 GPU, and 0 of 2 are free"):
        corral.get(ref, timeout=0.2)
    eventually(lambda: "call waits for a worker" in capsys.readouterr().err)
    del holder
    assert len(corral.get(ref)) == 1 and corral.get(task) == 0


def test_actors_and_functions_share_gpus_and_show_in_top():
    halves = [Probe.options(num_gpus=0.5).remote() for _ in range(4)]
    assert sorted(corral.get([h.call.remote(corral.get_gpu_ids) for h in halves])) == [
        [0],
        [0],
        [1],
        [1],
    ]
    top = json.loads(cli("top", "--simulate", 2, "--json").stdout)
    assert [gpu["holder"]["pid"] for gpu in top["gpus"]] == [os.getpid()] * 2
    del halves
    places = corral.get(
        [
            call.options(num_gpus=1).remote(lambda: (os.getpid(), *corral.get_gpu_ids()))
            for _ in range(20)
        ]
    )
    assert len(set(places)) <= 2, "workers are reused"
    assert corral.get(Probe.options(num_gpus=2).remote().call.remote(corral.get_gpu_ids)) == [0, 1]


def test_no_more_functions_run_than_there_are_cpus_and_none_is_stuck_behind_a_slow_one(tmp_path):
    corral.get([call.remote(int) for _ in range(500)])  # The pool now takes `call` to be quick.
    first = call.remote(wait_for, tmp_path / "first")
    assert len(corral.get([call.remote(int) for _ in range(500)])) == 500
    second = call.remote(wait_for, tmp_path / "second")
    pid_waiting_for(tmp_path / "first"), pid_waiting_for(tmp_path / "second")
    third = call.remote(int)
    assert corral.wait([third], timeout=0.5)[0] == []
    (tmp_path / "second").touch()
    assert corral.get([second, third]) == [None, 0]
    corral.cancel(first, force=True)
    with pytest.raises(exceptions.TaskCancelledError):
        corral.get(first)


def test_a_call_that_waits_for_its_argument_holds_up_no_other_caller(tmp_path):
    probe = Probe.remote()
    through_probe = call.remote(
        lambda: wait_for(tmp_path / "go") or corral.get(probe.call.remote(int, "4"))
    )
    cancelled = probe.call.remote(str, through_probe)
    kept = probe.call.remote(abs, through_probe)
    corral.cancel(cancelled)
    (tmp_path / "go").touch()
    assert corral.get(kept) == 4
    with pytest.raises(exceptions.TaskCancelledError):
        corral.get(cancelled)


def test_a_future_whose_caller_has_died_fails_for_those_who_hold_it(tmp_path):
    caller = Probe.remote()
    [ref] = corral.get(caller.call.remote(lambda: [call.remote(wait_for, tmp_path / "never")]))
    corral.kill(caller)
    with pytest.raises(exceptions.ObjectLostError, match="ended before the call did"):
        corral.get(ref)


def test_an_array_is_mapped_by_its_readers_and_freed_with_its_last_view():
    def is_mapped(array):
        address = array.ctypes.data
        for line in Path("/proc/self/maps").read_text().splitlines():
            first, last = (int(each, 16) for each in line.split()[0].split("-"))
            if first <= address < last:
                return "memfd:corral" in line

    corral.shutdown()
    corral.init(simulate=1, object_store_memory=40 << 20)
    for _ in range(5):  # Together they would not fit.
        ref = corral.put(np.arange(2 << 20))
        assert corral.get(call.remote(is_mapped, ref))
        view = corral.get(ref)
        del ref
        assert is_mapped(view) and view[-1] == (2 << 20) - 1
        del view


def test_workers_do_not_draw_the_same_numbers():
    probes = [Probe.remote() for _ in range(3)]
    assert (
        len(set(corral.get([each.call.remote(lambda: np.random.random()) for each in probes]))) == 3
    )


def test_an_exception_that_pickle_would_mangle_keeps_its_type():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.second = second

    def raises(second):
        raise Odd(1, second or threading.Lock())

    with pytest.raises(Odd, match=r"(?s)1 and 2.*in raises") as caught:
        corral.get(call.remote(raises, 2))
    assert caught.value.second == 2
    with pytest.raises(Odd, match="lock"):
        corral.get(call.remote(raises, None))
    with pytest.raises(FileNotFoundError) as caught:
        corral.get(call.remote(os.stat, "/no/such/file"))
    assert (caught.value.errno, caught.value.filename) == (2, "/no/such/file")
    with pytest.raises(TypeError, match="cannot pickle"):
        corral.get(call.remote(threading.Lock))


def test_output_arrives_marked_even_from_c_and_from_a_worker_that_dies(capsys):
    def last_words():
        print("to stdout")
        os.write(2, b"unfinished")
        os._exit(3)

    with pytest.raises(exceptions.ActorDiedError, match="status 3"):
        probe = Probe.remote()
        pid = corral.get(probe.call.remote(os.getpid))
        corral.get(probe.call.remote(last_words))
    corral.shutdown()
    assert capsys.readouterr() == (
        f"(Probe pid={pid}) to stdout\n",
        f"(Probe pid={pid}) unfinished\n",
    )


def test_an_actor_ends_with_its_last_handle_or_by_itself_or_restarts_when_told():
    probe = Probe.options(max_restarts=-1).remote()
    first = probe.call.remote(os.getpid)
    corral.get(first)
    corral.kill(probe, no_restart=False)
    second = probe.call.options(max_task_retries=1).remote(os.getpid)
    assert corral.get(second) != corral.get(first)
    del probe
    eventually(lambda: is_gone(corral.get(second)))

    probe = Probe.options(max_restarts=-1, max_task_retries=-1).remote()
    for function in (corral.actor.exit_actor, int):
        with pytest.raises(exceptions.ActorDiedError):
            corral.get(probe.call.remote(function))


def test_an_async_actor_keeps_to_its_concurrency_and_can_call_itself():
    @corral.remote(max_concurrency=2)
    class Crowd:
        inside = most = 0

        async def visit(self):
            self.inside += 1
            self.most = max(self.most, self.inside)
            await asyncio.sleep(0.01)
            self.inside -= 1
            return self.most

        async def visit_itself(self):
            return await corral.get_runtime_context().current_actor.visit.remote()

    crowd = Crowd.remote()
    assert max(corral.get([crowd.visit.remote() for _ in range(20)])) == 2
    assert corral.get(crowd.visit_itself.remote()) == 2


DRIVER = """
import os, sys, time, corral
corral.init(simulate=1)
sleeps = corral.remote(lambda: print(os.getpid()) or time.sleep(600))
named = corral.remote(type("Named", (), {"pid": lambda _: os.getpid()})).options(name="n").remote()
print(corral.get(named.pid.remote()), flush=True)
try:
    corral.get(sleeps.remote())
except KeyboardInterrupt:
    print("interrupted, and still", corral.get(named.pid.remote()))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_interrupts_get_and_nothing_outlives_the_driver(number):
    line = [sys.executable, "-c", DRIVER]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as driver:
        pids = [int(driver.stdout.readline().split()[-1]) for _ in range(2)]
        os.killpg(driver.pid, number)
        assert driver.stdout.read() == (
            "" if number == signal.SIGKILL else f"interrupted, and still {pids[0]}\n"
        )
    eventually(lambda: all(map(is_gone, pids)))
