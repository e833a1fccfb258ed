import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from support import EXAMPLES, cli, command, eventually

import corral

TRIALS = Path(__file__).with_name("trials_check.py")
STUDY = {
    "metric": "loss",
    "mode": "min",
    "space": {"lr": corral.uniform(0.01, 0.4)},
    "initial": [{"lr": 0.1}],
}


@pytest.fixture(scope="session")
def python_without_torch(tmp_path_factory):
    """An interpreter without PyTorch, whose import would take most of a check's time."""
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for package in (cloudpickle, corral):
        (packages / package.__name__).symlink_to(Path(package.__file__).parent)
    return folder / "bin/python"


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, monkeypatch):
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.chdir(folder)
    yield
    assert list(folder.iterdir()) == []


@pytest.fixture
def study_file(tmp_path, python_without_torch):
    def write(name, **keys):
        file = tmp_path / "study.json"
        trial = {"python": f"{TRIALS}:{name}", "program": str(python_without_torch)}
        file.write_text(json.dumps(STUDY | trial | keys))
        return file

    return write


@pytest.fixture
def check(study_file):
    return lambda name, **keys: corral.check(study_file(name), simulate=2, quiet=True, **keys)


def only_problem(result):
    assert not result
    (problem,) = result.problems
    return problem["kind"], problem["iteration"], problem["metric"] or problem["parameter"]


def outcomes(result):
    return {mutation["parameter"]: mutation["outcome"] for mutation in result.mutations}


def test_a_sound_trial_passes_despite_its_clocks_and_a_parameter_that_acts_late(check):
    space = STUDY["space"] | {"late": corral.choice([1, 2]), "fixed": 3}
    result = check("sound", policy="pbt", space=space, resources={"gpus": 2})
    assert result, result
    assert (result.config["lr"], result.iterations, result.restored_after) == (0.1, 6, 3)
    assert result.noise.keys() == {"elapsed", "now"}
    assert outcomes(result) == {"lr": "applied", "late": "unknown"}
    assert result.warnings.count("a word from the rank") == 1


def test_an_untracked_optimizer_is_found_although_a_clock_is_reported(check):
    result = check("without_optimizer")
    assert only_problem(result) == ("restore", 5, "loss")
    assert "track() the optimizer" in str(result)


def test_an_untracked_counter_is_named_on_the_command_line(study_file):
    arguments = ("check", study_file("without_counter"), "--simulate", 1)
    plain = cli(*arguments)
    assert plain.returncode == 1
    assert "steps is 1 at iteration 4, and 4 unbroken" in plain.stdout
    shorter = cli(*arguments, "--json", "--iterations", 4)
    (problem,) = json.loads(shorter.stdout)["problems"]
    assert (shorter.returncode, problem["iteration"], problem["metric"]) == (1, 3, "steps")
    assert cli(*arguments, "--tolerance", 1).returncode == 0


@pytest.mark.parametrize(
    ("name", "problem", "words"),
    [
        ("without_anything", ("restore", 4, "loss"), "saves no state"),
        ("loops_from_zero", ("restore", 5, None), "runs to iteration 6, and to 4 unbroken"),
        ("draws_at_import", ("restore", 4, "split"), "not in its checkpoint"),
        ("fails_when_restored", ("restore", None, None), "cannot go on"),
        ("fails", ("unbroken", None, None), "no such data"),
        ("diverges", ("unbroken", None, None), "no finite number"),
        ("overwrites_mutation", ("mutation", None, "lr"), "has no effect on a clone"),
        ("is_shaped_by_lr", ("mutation", None, "lr"), "size mismatch"),
    ],
)
def test_a_faulty_trial_fails_with_the_reason(check, name, problem, words):
    result = check(name, policy="pbt")
    assert only_problem(result) == problem
    assert words in result.problems[0]["message"]


def test_a_trial_that_has_converged_is_not_blamed_for_ignoring_a_mutation(check):
    result = check("converges", policy="pbt", space={"lr": corral.uniform(0.01, 0.1)})
    assert result, result
    assert outcomes(result) == {"lr": "unknown"}


def test_noise_is_measured_again_before_a_trial_is_blamed(check):
    result = check("noisy", space=STUDY["space"] | {"forgets": False})
    assert result, result
    assert result.noise == {"loss": pytest.approx(401e-5)}  # A third run was enough.
    assert "not deterministic" in result.warnings[0]


def test_a_fault_is_found_through_noise(check):
    result = check("noisy", space=STUDY["space"] | {"forgets": True})
    assert only_problem(result) == ("restore", 4, "loss")


def test_a_trial_with_one_report_passes_with_a_warning(check):
    result = check("reports_once")
    assert (result.passed, result.restored_after) == (True, 0)
    assert "nothing was compared" in result.warnings[0]


def test_a_closure_is_checked_within_the_studys_length(python_without_torch, capfd, monkeypatch):
    # Its ranks get this process's path, and would find PyTorch on it.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if "site-packages" not in entry])

    def train(trial):
        state = {"sum": 0}
        trial.track(state=state)
        while True:
            state["sum"] += trial.config["lr"]
            trial.report(loss=state["sum"])

    keys = STUDY | {"program": python_without_torch, "stop": {"iterations": 3, "target": 100}}
    result = corral.check(train, simulate=1, **keys)
    assert (result.passed, result.iterations, result.restored_after) == (True, 3, 1)
    assert str(result) in capfd.readouterr().err


def test_the_cpp_example_passes():
    program = Path(os.environ["CORRAL_BIN"], "line_fit")
    study = EXAMPLES.parent / "custom_trainable/study.yaml"
    done = cli("check", study, "--simulate", 2, "--set", f"program={program}", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["noise"], result["warnings"]) == (0, {}, [])
    assert [mutation["outcome"] for mutation in result["mutations"]] == ["applied"]


def test_what_cannot_be_checked_is_refused(check, monkeypatch, tmp_path):
    study = EXAMPLES.parent / "command/study.yaml"
    refused = cli("check", study, "--simulate", 2, "--set", "checkpoint={}")
    assert refused.returncode == 2
    assert "cannot checkpoint a command" in refused.stderr
    with pytest.raises(corral.InvalidInput, match="iterations must be 2 or more"):
        check("sound", iterations=1)
    with pytest.raises(corral.InvalidInput, match="tolerance must be 0 or more"):
        check("sound", tolerance=-1)
    with pytest.raises(corral.Infeasible, match="needs 3 GPUs"):
        check("sound", resources={"gpus": 3})
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(corral.InvalidInput, match="set TMPDIR"):
        check("sound")


def test_ctrl_c_ends_the_trial_without_waiting_for_a_report(study_file, tmp_path):
    study = study_file("hangs", timeout={"grace": "1h"})
    pid = tmp_path / "pid"
    with subprocess.Popen(command("check", study, "--simulate", 1)) as driver:
        try:
            eventually(lambda: pid.exists() and pid.read_text().endswith("\n"))
            driver.send_signal(signal.SIGINT)
            assert driver.wait(timeout=120) == 130
        finally:
            driver.kill()
    assert not Path("/proc", pid.read_text().strip()).exists()
