"""`hydra/sweeper=corral`, with the real Hydra."""

import json
import subprocess
import sys

from adapters import MIGRATING, finished, require
from support import ON_STAND_IN, cli, eventually, reports, succeeded

import corral

require("hydra")

NODE = "hydra.sweeper.devices=0-3" if ON_STAND_IN else "hydra.sweeper.simulate=4"
APP = """
import json, os, pathlib, time
from dataclasses import dataclass
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

@dataclass
class Sgd:
    momentum: float = 0.9

ConfigStore.instance().store(group="optim", name="sgd", node=Sgd)
OmegaConf.register_new_resolver("twice", lambda x: 2 * x)

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    seen = OmegaConf.to_container(config, resolve=True) | {"gpus": os.environ["CORRAL_GPUS"]}
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    (folder / f"seen-{os.environ['RANK']}.json").write_text(json.dumps(seen))
    while config.wait and folder.name == "0" and not pathlib.Path(config.wait).exists():
        time.sleep(0.01)
    return 1 / config.net.depth

main()
"""


def app_in(folder, *overrides):
    (folder / "conf/optim").mkdir(parents=True)
    (folder / "conf/optim/adam.yaml").write_text("beta: 0.99")
    (folder / "conf/config.yaml").write_text(
        "defaults: [{optim: adam}, _self_]\nnet: {depth: 1, width: '${twice:${net.depth}}'}\n"
        "wait: null"
    )
    (folder / "app.py").write_text(APP)
    return [
        sys.executable,
        "app.py",
        "-m",
        "hydra/sweeper=corral",
        NODE,
        "hydra.sweep.dir=out",
        *overrides,
    ]


def test_an_unchanged_app_gets_every_kind_of_override(tmp_path):
    swept = "optim=adam,sgd", "net.depth=range(1,5,2)", "+tag=[1,2],'a,b'", "+fixed=3"
    finished(app_in(tmp_path, *swept, "hydra.sweeper.resources.gpus=2"), tmp_path)
    result = succeeded(corral.load(tmp_path / "out/corral"))
    assert len(result.trials) == 8 and result.best.value == 1 / 3
    combinations = set()
    for trial in result.trials:
        first, second = (
            json.loads((tmp_path / f"out/{trial.id}/seen-{r}.json").read_text()) for r in (0, 1)
        )
        assert first == second and first["gpus"] == ",".join(map(str, trial.gpus))
        assert first["net"]["width"] == 2 * trial.config["net"]["depth"] and first["fixed"] == 3
        assert (
            first["optim"]
            == {"adam": {"beta": 0.99}, "sgd": {"momentum": 0.9}}[trial.config["optim"]]
        )
        combinations.add(str((first["tag"], first["optim"], first["net"])))
        assert first["tag"] in ([1, 2], "a,b")
    assert len(combinations) == 8
    assert "net.depth: 3" in (tmp_path / "out/optimization_results.yaml").read_text()


def test_no_job_waits_for_a_batch_and_a_killed_sweep_resumes(tmp_path):
    out = tmp_path / "out/corral"
    swept = "net.depth=int(interval(1,99))", f"wait={tmp_path}/go", "hydra.sweeper.trials=5"
    with subprocess.Popen(
        app_in(tmp_path, *swept, "hydra.sweeper.resources.gpus=2"), cwd=tmp_path
    ) as driver:
        eventually(lambda: sum(t.state == "completed" for t in corral.load(out).trials) == 4)
        driver.kill()
    (tmp_path / "go").touch()
    eventually(lambda: corral.load(out).state == "died")
    resumed = cli("resume", out)
    assert resumed.returncode == 0, resumed.stderr
    trials = corral.load(out).trials
    assert [t.score for t in trials] == [1 / t.config["net"]["depth"] for t in trials]


def test_a_failed_job_fails_the_sweep(tmp_path):
    assert "ZeroDivisionError" in finished(app_in(tmp_path, "net.depth=0,1"), tmp_path, 1).stderr


def test_the_example_is_stopped_early(tmp_path):
    line = [sys.executable, MIGRATING / "from_hydra/app.py", "-m", "hydra/sweeper=corral", NODE]
    keys = [f"hydra.sweeper.{key}" for key in ("resources.gpus=2", "policy=asha", "trials=6")]
    finished([*line, *keys, "lr=tag(log, interval(1e-3, 1e-1))", "hydra.sweep.dir=out"], tmp_path)
    result = succeeded(corral.load(tmp_path / "out/corral"))
    assert {trial.state for trial in result.trials} == {"completed", "stopped"}
    assert max(row["iteration"] for row in reports(result.folder)) == 5
