"""Searchers and policies that are written in Python."""

import json

import pytest
from support import cli, run, succeeded, without_torch

import corral

TRIALS = """
import corral

def climbs(trial):
    state = {"height": 0}
    trial.track(state=state)
    while True:
        state["height"] += trial.config["net"]["speed"]
        trial.report(-state["height"])

class Ladder(corral.Searcher):
    def __init__(self, step):
        self.step = step

    def ask(self, trial):
        return {"net.speed": self.step * (trial + 1)}

class OnlyOdd(corral.Policy):
    def judge(self, report, trials):
        return "go_on" if report.trial % 2 else "stop"
"""
KEYS = {"space": {"net.speed": corral.integer(1, 99)}, "stop": {"iterations": 4}}


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return without_torch(tmp_path_factory.mktemp("code"), TRIALS)


class Doubling(corral.Searcher):
    """Tries twice the speed of the best trial so far, as far as the space allows."""

    def setup(self, space, seed):
        self.most = space["net.speed"]["int"][1]
        self.results = {}

    def tell(self, observation):
        if observation.state == "completed":
            self.results[observation.cost] = observation.config["net"]["speed"]

    def ask(self, trial):
        speed = 2 * self.results[min(self.results)] if self.results else 10
        return {"net": {"speed": speed}} if speed <= self.most else None


def test_a_searcher_learns_and_a_new_one_is_told_everything_on_a_resume(tmp_path, code):
    run(None, tmp_path, search=Doubling(), trials=2, max_concurrent=1, **KEYS, **code("climbs"))
    with pytest.raises(
        corral.InvalidInput, match=r"Doubling.*pass one to corral.resume\(\) as search="
    ):
        corral.resume(tmp_path, trials=9, quiet=True)
    again = Doubling()
    result = corral.resume(tmp_path, search=again, trials=9, quiet=True)
    assert result.state == "exhausted"
    assert again.results == {-40: 10, -80: 20, -160: 40, -320: 80}


class CopyTheLeader(corral.Policy):
    uses_checkpoints = True

    def judge(self, report, trials):
        self.kept = trials
        return corral.Ruling("hold") if report.iteration == 2 else None

    def wake(self, trials):
        if not trials.at_rest:
            return []
        leader = min(trials, key=lambda trial: trial.saved_cost)
        clone = corral.Clone(leader.id, {"net.speed": 50})
        return [t.id if t == leader else corral.Wakeup(t.id, clone) for t in trials]


def test_a_policy_holds_wakes_and_clones(tmp_path, code):
    policy = CopyTheLeader()
    initial = [{"net.speed": 1}, {"net.speed": 3}]
    result = run(None, tmp_path, policy=policy, trials=2, initial=initial, **KEYS, **code("climbs"))
    assert [trial.score for trial in succeeded(result).trials] == [-106, -12]
    with pytest.raises(corral.Error, match="only during the call"):
        len(policy.kept)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda: 1 / 0, r"(?s)ZeroDivisionError.*test_algorithms.py.*corral resume"),
        (lambda: True, "judge.. returned True"),
        (lambda: "hold", "uses_checkpoints"),
    ],
)
def test_a_policy_at_fault_stops_a_study_that_can_be_resumed(tmp_path, code, answer, message):
    class Faulty(corral.Policy):
        def judge(self, report, trials):
            return answer()

    with pytest.raises(corral.Error, match=message):
        run(None, tmp_path, policy=Faulty, **KEYS, **code("climbs"))
    assert corral.resume(tmp_path, policy="fifo", quiet=True).trials[0].state == "completed"


def test_a_study_file_names_its_classes_and_the_command_line_runs_them(tmp_path, code):
    study = {key: str(value) for key, value in code("climbs").items()} | KEYS
    study |= {"metric": "score", "mode": "min", "trials": 2, "policy": "trials.py:OnlyOdd"}
    file = tmp_path / "study.json"
    file.write_text(json.dumps(study | {"search": {"trials.py:Ladder": {"step": 5}}}))
    planned = json.loads(cli("plan", file, "--simulate", 2, "--json").stdout)["placements"]
    assert planned[1]["config"] == {"net": {"speed": 10}}
    assert cli("run", file, "--simulate", 2, "--out", tmp_path / "out").returncode == 0
    status = json.loads(cli("resume", tmp_path / "out", "--trials", 4, "--json").stdout)
    assert [trial["score"] for trial in status["trials"]] == [-5, -40, -15, -80]

    for search, message in [
        ("trials.py:Lader", "has no 'Lader'; it defines: climbs, Ladder"),
        ("trials.py:Ladder", "missing 1 required positional argument: 'step'"),
        ("trials.py:OnlyOdd", "must derive from corral.Searcher"),
    ]:
        refused = cli("plan", file, "--simulate", 2, "--set", f"search={search}")
        assert refused.returncode == 2 and message in refused.stderr
