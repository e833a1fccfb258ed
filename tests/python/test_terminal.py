"""The live view in a real terminal, and the commands that watch or stop a study."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import studies
from support import cli, command, eventually, ranks_of, reports

import corral

COMMANDS = "init plan check topology doctor run resume replay status logs stop best report export"


class Tmux:
    """One window, on a server of the test's own."""

    def __init__(self, socket):
        self.socket = socket

    def __call__(self, *arguments):
        line = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True).stdout

    def start(self, line):
        shell = f"trap : INT; {shlex.join(line)}; echo exit status $?; read _"
        self("new-session", "-d", "-x", 80, "-y", 24, shell)

    def screen(self, *flags):
        return self("capture-pane", "-p", *flags)

    def shows(self, pattern):
        """The screen, once it matches."""
        return eventually(lambda: re.search(pattern, self.screen(), re.S)).string


@pytest.fixture
def tmux(tmp_path, monkeypatch):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    monkeypatch.delenv("NO_COLOR", raising=False)
    terminal = Tmux(tmp_path / "tmux")
    yield terminal
    terminal("kill-server")
    # A study outlives its terminal.
    cli("stop", tmp_path / "out")


def run_line(folder, *rest):
    study = studies.write_lingering_study(folder, *rest)
    return command("run", study, "--simulate", 8, "--out", folder / "out")


def test_the_view_tells_gpus_trials_waits_and_time_left(tmux, tmp_path):
    tmux.start(run_line(tmp_path))
    screen = tmux.shows(r"about [\d:]+ left.*\d best +running +\d+ +[\d.]+ +7 +lr=.*not begun")
    assert re.findall(r"GPU \d: trial (\d)", screen) == list("00112233")
    assert "needs 2 GPUs, and 0 of 8 are free" in screen
    assert "trial 3 started on simulated GPUs 6,7" in screen
    assert "\x1b[" in tmux.screen("-e")
    tmux("send-keys", "C-c")
    screen = tmux.shows("exit status 130")
    assert "GPU 0:" not in tmux.screen("-S", "-")
    assert re.search(r"GPU time in training steps: \d+%", screen)


def test_the_live_view_survives_resizes_and_a_thousand_trials(tmux, tmp_path):
    (tmp_path / "s.yaml").write_text(
        """command: [sh, -c, 'echo "loss $0"; [ "$0" -lt 992 ] || exec sleep 600', "{trial_id}"]
metric_pattern: 'loss (\\S+)'\nmetric: loss\nmode: min\ntrials: 1000\n"""
    )
    tmux.start(command("run", tmp_path / "s.yaml", "--simulate", 8, "--out", tmp_path / "out"))
    tmux.shows("8 running, 992 completed")
    for columns, rows, gpus_in_a_line in ((40, 12, 2), (120, 40, 6), (80, 24, 4)):
        tmux("resize-window", "-x", columns, "-y", rows)
        heading = r"s \(simulated node\)[^\n]*\n[^\n]*%[^\n]*\n"
        screen = tmux.shows(
            rf"{heading}(GPU \d: trial \d+ *){{{gpus_in_a_line}}}\n.*and 9\d\d more"
        )
        assert screen.count("GPU 0:") == screen.count("0 best") == 1


def test_the_no_color_variable_turns_colours_off(tmux, tmp_path):
    tmux.start(["env", "NO_COLOR=1", *run_line(tmp_path)])
    tmux.shows("best +running")
    assert "\x1b" not in tmux.screen("-e")


def test_a_watcher_sees_the_view_and_then_the_drivers_death(tmux, tmp_path):
    with studies.live_study(tmp_path) as driver:
        tmux.start(command("status", tmp_path / "out", "--watch"))
        tmux.shows("GPU 7: trial 3")
        driver.kill()
        assert "driver was killed" in tmux.shows("exit status 1")


def test_a_log_of_many_trials_is_plain_and_short(tmp_path):
    (tmp_path / "s.yaml").write_text(
        """command: [echo, 'corral: {"m": 1}']\nmetric: m\nmode: min\ntrials: 400\n"""
    )
    done = cli("run", tmp_path / "s.yaml", "--simulate", 8, "--out", tmp_path / "out")
    assert not re.search("[\x1b\r]", done.stdout + done.stderr)
    assert done.stderr.count("\n") < 200
    assert "and 390 more" in done.stdout


def test_the_summary_groups_failures_by_cause(tmp_path):
    failed = [trial.id for trial in studies.asha_study(tmp_path).trials if trial.error]
    summary = cli("status", tmp_path, "--watch").stdout
    assert f"{len(failed)} trials ({', '.join(map(str, failed))}) failed" in summary
    assert summary.count("cursed") == 1


def test_one_trial_and_then_the_study_can_be_stopped(tmp_path):
    out = tmp_path / "out"
    with studies.live_study(tmp_path) as driver:
        status = eventually(lambda: "not begun" in (text := cli("status", out).stdout) and text)
        assert "trial 4 needs 2 GPUs, and 0 of 8 are free" in status
        assert cli("stop", out, 4).stdout == "trial 4 is stopped at iteration 0\n"
        assert cli("stop", out, 1).stdout.startswith("trial 1 is stopped")
        assert list(out.glob("checkpoints/1/iteration-*"))
        eventually(lambda: studies.all_have_reported(out, 5) and not ranks_of(out, 1))
        assert cli("stop", out, 6).returncode == 2
        assert "corral resume" in cli("stop", out).stdout
        assert driver.wait() == 130
    states = [trial.state for trial in corral.load(out).trials]
    assert states == ["paused", "stopped", "paused", "paused", "stopped", "paused"]
    assert sum(trial.iterations for trial in corral.load(out).trials) == len(reports(out))


def test_a_log_is_followed_until_its_trial_ends(tmp_path):
    out = tmp_path / "out"
    with studies.live_study(tmp_path):
        line = command("logs", out, 2, "--rank", 1, "--follow")
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as follower:
            first = follower.stdout.readline()
            cli("stop", out, 2)
            assert first + follower.stdout.read() == (out / "trials/2/rank-1.log").read_text()
        assert "it has 2 ranks" in cli("logs", out, 2, "--rank", 2).stderr


def test_gpu_time_in_steps_leaves_out_the_set_up(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\ndef train(trial):\n time.sleep(0.5)\n trial.track(state={})\n"
        " time.sleep(0.2)\n trial.report(1)\n"
    )
    studies.run(None, tmp_path / "out", python=f"{tmp_path}/slow.py:train", resources={"gpus": 2})
    time = json.loads(cli("status", tmp_path / "out", "--json").stdout)["gpu_seconds"]
    assert time["in_steps"] >= 2 * 0.2
    assert time["held"] >= time["in_steps"] + 2 * 0.5
    assert time["available"] >= 4 * time["held"]


def test_no_command_passes_escape_codes_on(tmp_path):
    studies.hostile_study(tmp_path)
    escaping = studies.HOSTILE.index(studies.ESCAPES)
    for arguments in (["status"], ["status", "--json"], ["status", "--watch"], ["logs", escaping]):
        printed = cli(arguments[0], tmp_path, *arguments[1:]).stdout
        assert "0;ran" in printed
        assert not re.search("[\x1b\x07\x9b\u202e]", printed)


def test_the_live_view_passes_no_escape_codes_on(tmux, tmp_path):
    name = '"\\e]2;ran\\a\\e[2J' + "\u6f22" * 60 + '"'
    tmux.start(run_line(tmp_path, f"name: {name}"))
    assert re.search("\n ]2;ran  \\[2J\u6f22+\\.\\.\n\\[", tmux.shows("best +running"))
    assert tmux("display-message", "-p", "#{pane_title}") != "ran\n"


@pytest.mark.parametrize("name", COMMANDS.split())
def test_each_command_has_an_example(name):
    assert f"Example: corral {name}" in cli(name, "--help").stdout


def test_init_writes_a_study_that_runs_and_overwrites_none(tmp_path):
    study = tmp_path / "study.yaml"
    assert cli("init", study).returncode == 0
    (tmp_path / "train.py").write_text("""print('corral: {"loss": 1}')""")
    assert cli("run", study, "--simulate", 8, "--out", tmp_path / "out").returncode == 0
    study.write_text("mine")
    assert cli("init", study).returncode == 2
    assert study.read_text() == "mine"
