"""Studies of each kind on an allocation that nothing disturbs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import counting
import pytest
from counting import OUT
from slurm import EXAMPLES, Allocation, BatchJob, finish, log, slurm
from support import reports, rows

import corral

LINE_FIT = EXAMPLES / "custom_trainable/study.yaml"


def clones_across_nodes():
    nodes = [trial.node for trial in corral.load(OUT).trials]
    assert {trial.attempts for trial in corral.load(OUT).trials} == {1}
    exploits = rows(OUT, "SELECT * FROM exploits")
    return [row for row in exploits if nodes[row["trial"]] != nodes[row["donor"]]]


def test_a_cpp_trial_clones_one_on_another_node():
    keys = ["initial=[{lr: 1}, {lr: 0.5}, {lr: 0.3}, {lr: 0.1}]", "stop.iterations=8"]
    keys.append("policy={pbt: {interval: 2, synchronous: true}}")
    job = BatchJob.example(LINE_FIT, "--simulate", 4, "--out", OUT, *(f"--set={k}" for k in keys))
    assert job.status() == 0

    by_place = {(r["trial"], r["origin"], r["iteration"]): r for r in reports(OUT)}
    assert clones_across_nodes()
    for clone in clones_across_nodes():
        slope = by_place[clone["donor"], clone["donor_origin"], clone["donor_iteration"]]["slope"]
        loss = by_place[clone["trial"], clone["number"], clone["donor_iteration"] + 1]["loss"]
        assert loss == pytest.approx(sum(((slope - 3) * i / 100) ** 2 for i in range(100)) / 100)
    assert not list(OUT.glob(".transit*"))


WATCHED_STUDY = """
import os, pathlib, corral

def written_by_driver():
    lines = pathlib.Path("/proc", os.environ["DRIVER"], "io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["wchar"])

def train(trial):
    trial.track(state={"blob": bytes([trial.id + 1]) * (64 << 20)})
    trial.report(0)
    while not list(trial.folder.parents[1].glob(f"checkpoints/{trial.id}/iteration-1")):
        trial.stop_requested()
    # Each agent has left a file there, to show that the folder is shared.
    names = {file.name for file in trial.folder.parents[1].glob(".transit*/*")}
    return {"score": written_by_driver(), "copies": len(names - {"node-0", "node-1"})}

corral.run(train, metric="score", mode="min", trials=2, resources={"gpus": 2, "ranks": 1},
           checkpoint={"every": 1}, env={"DRIVER": str(os.getpid())}, simulate=2, out="out")
"""


def test_a_stored_checkpoint_is_written_once_and_by_its_own_node():
    assert Allocation().run(sys.executable, "-c", WATCHED_STUDY) == 0
    for trial in corral.load(OUT).trials:
        assert trial.score < 32 << 20
        assert trial.metrics["copies"] == 0
        assert trial.load("state")["blob"] == bytes([trial.id + 1]) * (64 << 20)


PYTHON_STUDY = """
import os, zlib, corral

def train(trial):
    state = {"blob": os.urandom(3 << 20)}
    trial.track(state=state)
    while True:
        trial.report(score=trial.id, blob=zlib.crc32(state["blob"]))

corral.run(train, metric="score", mode="min", trials=2, resources={"gpus": 2, "ranks": 1},
           space={"x": corral.uniform(0, 1)}, policy={"pbt": {"interval": 2, "synchronous": True}},
           stop={"iterations": 4}, simulate=2, out="out")
"""


def test_a_python_script_sends_its_function_and_megabytes_of_state_across_nodes():
    assert Allocation().run(sys.executable, "-c", PYTHON_STUDY) == 0
    assert len(clones_across_nodes()) == 1
    donor, clone = ([r["blob"] for r in reports(OUT) if r["trial"] == trial] for trial in (0, 1))
    assert clone[0] != donor[0]
    assert clone[-1] == donor[0]


def test_commands_get_the_gpus_that_slurm_shows_their_node(folder):
    stand_ins = Path(shutil.which("corral")).resolve().parent / "stand_ins"
    if not stand_ins.exists():
        pytest.skip("this build has no stand-in node")
    for node, first_bus in ("n1", 0x10), ("n2", 0x20):
        Path(node).write_text("".join(f"bus={first_bus + i} switch_links=12\n" for i in range(4)))
    Path("setup").write_text(
        f"#!/bin/sh\necho export STAND_IN_MACHINE={folder}/$SLURMD_NODENAME\n"
        f"echo export LD_LIBRARY_PATH={stand_ins}\necho export CORRAL_LOCK_DIR=$TMPDIR\n"
        f"echo export CORRAL_CUDART={stand_ins}/libcudart.so.13\n"
    )
    Path("setup").chmod(0o755)
    Path("train.sh").write_text(
        'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >> seen\n'
        'until [ "$(wc -l < seen)" = 5 ]; do sleep 0.05; done\n'
        "echo 'corral: {\"score\": 1}'\n"
    )
    Path("study.yaml").write_text("command: [sh, train.sh]\nmetric: score\nmode: min\ntrials: 5\n")

    allocation = Allocation("--gpus=5")
    # The rest would each make srun refuse to start.
    setup = {"NODE_SETUP": str(folder / "setup"), "SLURM_EXACT": "1", "SLURM_DEBUG": "1"}
    setup |= {"SLURM_MEM_PER_CPU": "1", "SLURM_MEM_PER_NODE": "1"}
    assert allocation.run("corral", "plan", "study.yaml", "--json", **setup) == 0
    planned = json.loads(log().splitlines()[-1])["placements"]
    assert allocation.run("corral", "run", "study.yaml", "--out", OUT, **setup) == 0

    seen = sorted(Path("seen").read_text().splitlines())
    assert seen == sorted(f"{p['node']} {p['env']['CUDA_VISIBLE_DEVICES']}" for p in planned)
    assert len(set(seen)) == 5
    assert {line[:8] for line in seen} == {"n1 GPU-1", "n2 GPU-2"}


def test_shared_data_is_loaded_once_on_each_node():
    keys = {"program": shutil.which("core_tests"), "trainable": "shares", "trials": 4}
    keys |= {"metric": "score", "mode": "min", "space": {"failure": "none"}}
    Path("study.json").write_text(json.dumps(keys))
    assert Allocation().run("corral", "run", "study.json", "--simulate", 2, "--out", OUT) == 0
    assert (OUT / "trials/loads").read_text() == ".."
    assert {(report["score"], report["shared"]) for report in reports(OUT)} == {(7, 1)}


def test_status_and_the_report_name_the_nodes_of_a_running_study():
    driver = Allocation().start("corral", "run", *counting.arguments(every=0))
    counting.until_all("iterations > 0")
    nodes = ["n1", "n1", "n2", "n2"]
    assert counting.nodes_by_trial() == [[node] for node in nodes]
    table = [line.split() for line in slurm("corral", "status", OUT).splitlines()[1:6]]
    assert [row[2] for row in table] == ["node", *nodes]
    slurm("corral", "report", OUT)
    assert (OUT / "report.html").read_text().count('"n2"') == 4  # Two trials and their attempts.
    assert rows(OUT, "PRAGMA journal_mode") != [{"journal_mode": "wal"}]

    slurm("corral", "stop", OUT)
    assert finish(driver) == 130
    counting.assert_all_saved_their_last_report()


def test_a_group_larger_than_a_node_exits_with_status_3():
    line = ["corral", "run", LINE_FIT, "--simulate", 4, "--set", "resources.gpus=6"]
    assert Allocation().run(*line) == 3
    assert "needs 6 GPUs, and simulated node n1 has 4" in log()
    assert "A group stays within one node" in log()
    assert not Path("corral-runs").exists()


def test_a_folder_that_a_node_cannot_see_is_refused_at_the_start(tmp_path):
    assert (
        Allocation().run("corral", "run", LINE_FIT, "--simulate", 4, "--out", tmp_path / "o") == 2
    )
    assert "is not on a file system that all nodes share" in log()
    assert not (tmp_path / "o").exists()


def test_a_study_started_by_srun_keeps_to_its_node_and_says_so():
    run = f"corral run {LINE_FIT} --simulate 4 --out {OUT}"
    assert BatchJob("--nodes=2", f"--wrap=srun --ntasks=1 --nodes=1 {run}").status() == 0
    assert "start it without srun to use all 2" in log()


def test_srun_may_not_start_a_copy_of_the_study_on_each_node():
    assert BatchJob("--nodes=2", f"--wrap=srun corral run {LINE_FIT} --simulate 4").status() == 2
    assert "srun has started 2 copies" in log()


@pytest.mark.parametrize("mounted", [False, True])
def test_only_a_local_file_system_gets_wal(mounted):
    Path("behind").mkdir()
    OUT.mkdir()
    if mounted and subprocess.run(["bindfs", "behind", OUT]).returncode != 0:
        pytest.skip("FUSE cannot be mounted here")
    look = f"ls {OUT.absolute()} > files; echo 'corral: {{\"score\": 1}}'"
    Path("look.sh").write_text(look)
    try:
        corral.run(command=["sh", "look.sh"], metric="score", mode="min", simulate=1, out=OUT)
    finally:
        if mounted:
            slurm("umount", OUT)
    assert ("study.db-wal" in Path("files").read_text()) != mounted
