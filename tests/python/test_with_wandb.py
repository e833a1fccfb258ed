"""W&B sweep files, with the real wandb."""

import json
import math
import statistics
import subprocess

import pytest
from adapters import MIGRATING, finished, offline, require, wandb_runs
from support import cli, command, eventually, logs, node_flags, reports, succeeded

import corral

require("wandb", isolated=True)

HEAD = "program: train.py\nmethod: grid\nmetric: {name: val/acc, goal: maximize}\n"


def sweep_in(folder, text, script=""):
    (folder / "sweep.yaml").write_text(text)
    (folder / "train.py").write_text(script)
    return offline(*command("run", "sweep.yaml", "--out", "out", *node_flags(4)))


def space_of(folder, parameter):
    sweep_in(folder, HEAD.replace("grid", "random") + f"parameters:\n  x: {parameter}\n")
    finished(command("init", "--from", "sweep.yaml"), folder)
    return json.loads((folder / "study.yaml").read_text().rpartition('"x": ')[2])


@pytest.mark.parametrize(
    "parameter, form",
    [
        ("{min: 1, max: 4}", {"int": [1, 4]}),
        ("{min: 0, max: 0.5}", {"uniform": [0, 0.5]}),
        ("{distribution: log_uniform, min: -2, max: 0}", {"loguniform": [math.exp(-2), 1]}),
        ("{distribution: inv_log_uniform, min: 0, max: 2}", {"loguniform": [math.exp(-2), 1]}),
        ("{distribution: q_uniform, min: 9, max: 33, q: 8}", {"int": [8, 32], "step": 8}),
        ("{distribution: q_log_uniform_values, min: 2, max: 64}", {"logint": [2, 64]}),
        (
            "{distribution: q_log_uniform_values, min: 8, max: 32, q: 8}",
            {"choice": [8, 16, 24, 32]},
        ),
        ("{value: null}", {"const": None}),
    ],
)
def test_distributions(tmp_path, parameter, form):
    assert space_of(tmp_path, parameter) == form


def test_a_normal_distribution_keeps_its_mean_and_spread(tmp_path):
    values = space_of(tmp_path, "{distribution: normal, mu: 5, sigma: 2}")["choice"]
    assert statistics.mean(values) == pytest.approx(5)
    assert statistics.stdev(values) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    "text, message",
    [
        (
            "parameters:\n  x: {values: [1, 2], probabilities: [0.9, 0.1]}",
            ":5: parameters.x.probabilities",
        ),
        ("parameters:\n  x: {min: 1}", ":5: parameters.x: it has no max"),
        ("parameters: {x: {value: 1}}\ncontroller: {type: local}", ":5: controller"),
        ("parameters: {x: {value: 1}}\ncommand: ['${arg}']", "did you mean 'args'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, text, message):
    sweep_in(tmp_path, HEAD + text)
    refused = cli("plan", tmp_path / "sweep.yaml", "--simulate", 2)
    assert refused.returncode == 2 and message in refused.stderr


def test_macros_and_a_script_without_wandb_from_the_written_study_file(tmp_path):
    macros = ["args", "args_no_equals", "args_no_hyphens", "args_no_boolean_flags", "args_json"]
    words = [
        "${interpreter}",
        "${program}",
        *(f"${{{m}}}" for m in macros),
        "{b}",
        "${envvar:WORD}!",
    ]
    script = "import json, sys\nprint(json.dumps(sys.argv[1:]))\nprint('corral: {\"val/acc\": 1}')"
    sweep_in(
        tmp_path,
        HEAD
        + "parameters: {a.x: {value: 1e-5}, b: {value: true}, c-d: {value: false}}\n"
        + f"command: {json.dumps(words)}",
        script,
    )
    (tmp_path / "below").mkdir()
    finished(command("init", "below/study.yaml", "--from", "sweep.yaml"), tmp_path)
    done = finished(
        command("run", "below/study.yaml", "--out", "out", *node_flags(1)), tmp_path, WORD="w"
    )
    assert "no word" not in done.stderr
    assert json.loads(logs(tmp_path / "out").splitlines()[-2]) == [
        *(
            "--a.x=1e-05",
            "--b=True",
            "--c-d=False",
            "--a.x",
            "1e-05",
            "--b",
            "True",
            "--c-d",
            "False",
        ),
        *("a.x=1e-05", "b=True", "c-d=False", "--a.x=1e-05", "--b"),
        *('{"a.x": 1e-05, "b": true, "c-d": false}', "{b}", "w!"),
    ]


def test_config_logs_hyperband_and_a_killed_driver(tmp_path):
    script = """
import os, time, wandb
with wandb.init(config={"lr": 7, "other": 1}) as run:
    config = run.config
    assert config.net == {"depth": 2} and config["opt.name"] == "no" and config.other == 1
    while config.lr < 1e-4 and not os.path.exists("go"):
        open("waiting", "w").close()
        time.sleep(0.01)
    for epoch in range(3):
        run.log({"batch": epoch, "text": "1"})
        wandb.log({"val/acc": config.lr * 1e5 + epoch})
    while config.lr < 1e-4:
        time.sleep(0.01)
    run.summary["test"] = 5
"""
    parameters = "parameters:\n  lr: {values: [1e-3, 1e-5]}\n  opt.name: {value: 'no'}\n"
    parameters += "  net: {parameters: {depth: {value: 2}}}\n"
    line = sweep_in(
        tmp_path, HEAD + parameters + "early_terminate: {type: hyperband, min_iter: 2}", script
    )
    out = tmp_path / "out"
    with subprocess.Popen(line, cwd=tmp_path) as driver:
        eventually(
            lambda: (tmp_path / "waiting").exists()
            and corral.load(out).trials[0].state == "completed"
        )
        driver.kill()
    eventually(lambda: corral.load(out).state == "died")
    (tmp_path / "go").touch()
    finished(offline(*command("resume", "out")), tmp_path)
    first, second = succeeded(corral.load(out)).trials
    assert first.metrics == {"batch": 2, "val/acc": 102, "test": 5}
    assert (second.state, second.iterations, second.score) == ("stopped", 2, pytest.approx(2))
    assert [run["exit"] for run in wandb_runs(tmp_path) if run["rows"]] == [0, 0]


def test_the_example_on_two_ranks(tmp_path):
    line = command("run", MIGRATING / "from_wandb/sweep.yaml", "--out", "out", *node_flags(4))
    finished(
        offline(*line, "--set", "resources.gpus=2", "--set", "trials=2"),
        tmp_path,
        WANDB_DIR=str(tmp_path),
    )
    result = succeeded(corral.load(tmp_path / "out"))
    curve = [row["loss"] for row in reports(result.folder) if row["trial"] == result.best.id]
    assert len(curve) == 6 and curve[-1] < curve[0]
    assert {run["config"]["lr"] for run in wandb_runs(tmp_path)} == {
        t.config["lr"] for t in result.trials
    }
