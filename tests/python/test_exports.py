"""Each export, as its real reader sees it."""

import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
import wsgiref.util

import pytest
import studies
from support import cli, command, eventually, reports, rows


@pytest.fixture(scope="module")
def pbt(tmp_path_factory):
    return studies.pbt_study(tmp_path_factory.mktemp("pbt"))


@pytest.fixture(scope="module")
def asha(tmp_path_factory):
    return studies.asha_study(tmp_path_factory.mktemp("asha"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return studies.hostile_study(tmp_path_factory.mktemp("hostile"))


def exported(result, *flags):
    line = command("export", result.folder, *flags)
    return subprocess.run(line, capture_output=True, check=True).stdout.decode()


def table(result, *flags):
    return list(csv.DictReader(io.StringIO(exported(result, *flags), newline="")))


def test_csv_has_every_report_and_metrics_that_came_late(pbt):
    found = table(pbt)
    stored = reports(pbt.folder)
    assert [float(row["metrics.score"]) for row in found] == [row["score"] for row in stored]
    assert [row["metrics.late"] for row in found] == [str(row.get("late", "")) for row in stored]
    assert {row["metrics.late"] for row in found} == {"", "1.5"}


def test_a_row_has_the_config_that_its_report_was_made_with(pbt):
    found = [json.loads(line) for line in exported(pbt, "--format", "jsonl").splitlines()]
    assert len(pbt.best.schedule) > 1
    for stretch in pbt.best.schedule:
        place = (stretch["trial"], stretch["iteration"] + 1)
        assert stretch["config"] in [
            r["config"] for r in found if (r["trial"], r["iteration"]) == place
        ]


def test_the_last_rows_include_trials_that_never_reported(asha):
    found = table(asha, "--last")
    assert [row["state"] for row in found] == [trial.state for trial in asha.trials]
    assert any("cursed" in row["error"] and not row["iteration"] for row in found)


def test_no_cell_is_a_formula_and_numbers_stay_numbers(hostile):
    found = table(hostile)
    assert {row["config.text"] for row in found} == {"'" + studies.FORMULA, *studies.HOSTILE[1:]}
    assert {row["metrics.score"] for row in found} == {str(-1 - n) for n in range(10)}
    for row in found:
        assert not any(text.startswith(("=", "+", "@")) for text in [*row, *row.values()])


def test_hostile_text_survives_sql_and_json_and_never_becomes_a_folder_name(hostile):
    found = [json.loads(line) for line in exported(hostile, "--json").splitlines()]
    assert {row["config"]["text"] for row in found} == set(studies.HOSTILE)
    assert len(rows(hostile.folder, "SELECT * FROM trials")) == 10
    names = {path.name for path in hostile.folder.glob("*/*")}
    assert names <= {f"{prefix}{n}" for n in range(10) for prefix in ("", "trial-")}


def test_a_name_cannot_leave_the_default_folder(tmp_path):
    (tmp_path / "s.yaml").write_text("name: ../../$(x)\ncommand: ['true']\nmetric: m\nmode: min\n")
    subprocess.run(command("run", "s.yaml", "--simulate", 1), cwd=tmp_path, capture_output=True)
    (database,) = tmp_path.glob("corral-runs/*/study.db")
    assert database.parent.name.startswith("________x_-")


def test_an_unknown_format_is_refused_with_the_likely_one(pbt):
    refused = cli("export", pbt.folder, "--format", "json")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "did you mean 'jsonl'" in refused.stderr


def test_json_and_csv_at_once_are_refused(pbt):
    refused = cli("export", pbt.folder, "--format", "csv", "--json")
    assert (refused.returncode, refused.stdout) == (2, "")


def test_an_export_ends_quietly_when_its_reader_has_gone(pbt):
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(command("export", pbt.folder), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (-signal.SIGPIPE, b"")


def journal_of(result, folder):
    optuna = pytest.importorskip("optuna")
    file = folder / "journal.log"
    file.write_text(exported(result, "--format", "optuna"))
    backend = optuna.storages.journal.JournalFileBackend(str(file))
    storage = optuna.storages.JournalStorage(backend)
    return storage, optuna.load_study(study_name=None, storage=storage)


@pytest.mark.parametrize("name", ["pbt", "asha", "hostile"])
def test_optuna_finds_the_same_best_trial(name, request, tmp_path):
    result = request.getfixturevalue(name)
    best = journal_of(result, tmp_path)[1].best_trial
    assert (best.number, best.value) == (result.best.id, result.best.value)
    assert best.params == {k: v for k, v in result.best.config.items() if k != "width"}


def test_exports_have_the_front_the_constraints_and_the_means(tmp_path):
    result = studies.trade_off_study(tmp_path / "out")
    front = {trial.id for trial in result.front}
    assert len(front) > 1 and not result.trials[0].feasible
    found = table(result, "--last")
    assert {int(r["config_number"]) for r in found if r["front"] == "true"} == {
        t // 2 for t in front
    }
    assert (found[0]["feasible"], found[result.best.id]["feasible"]) == ("false", "true")
    best = json.loads(exported(result, "--last", "--json").splitlines()[result.best.id])
    assert (best["mean"], best["spread"]) == (result.best.value, result.best.spread)

    study = journal_of(result, tmp_path)[1]
    assert study.metric_names == ["score", "latency"]
    assert {trial.number for trial in study.best_trials} == front
    assert study.trials[result.best.id].values == [result.best.value, result.best.values["latency"]]
    assert study.user_attrs["importance"] == result.importance()
    study.optimize(lambda trial: (9, -trial.suggest_float("waste", 0, 1)), n_trials=1)


def test_optunas_best_trial_is_the_feasible_config_with_the_best_mean(tmp_path):
    result = studies.trade_off_study(tmp_path / "out", metric="score", mode="max")
    best = journal_of(result, tmp_path)[1].best_trial
    assert (best.number, best.value) == (result.best.id, result.best.value)


def test_optuna_sees_states_and_curves_and_can_go_on(asha, tmp_path):
    study = journal_of(asha, tmp_path)[1]
    names = {"completed": "COMPLETE", "stopped": "PRUNED", "failed": "FAIL"}
    assert [t.state.name for t in study.trials] == [names[t.state] for t in asha.trials]
    assert [len(t.intermediate_values) for t in study.trials] == [t.iterations for t in asha.trials]
    study.optimize(lambda trial: trial.suggest_float("lr", 1e-4, 1, log=True) - 9, n_trials=1)
    assert study.best_trial.number == 24


@pytest.mark.parametrize("name", ["pbt", "asha", "hostile"])
def test_optuna_dashboard_serves_the_exported_study(name, request, tmp_path):
    dashboard = pytest.importorskip("optuna_dashboard")
    result = request.getfixturevalue(name)
    storage, study = journal_of(result, tmp_path)
    environment = {"PATH_INFO": "/api/studies/0"}
    wsgiref.util.setup_testing_defaults(environment)
    served = json.loads(b"".join(dashboard.wsgi(storage)(environment, lambda *_: None)))
    assert [trial["number"] for trial in served["best_trials"]] == [result.best.id]
    assert len(served["trials"]) == len(study.trials)


def events_of(run):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return reader.EventAccumulator(str(run)).Reload()


def test_tensorboard_reads_every_scalar(pbt):
    stretches = {}
    for row in reports(pbt.folder):
        name = f"trial-{row['trial']}" + (f"-exploit-{row['origin']}" if row["origin"] else "")
        stretches.setdefault(name, []).append((row["iteration"], pytest.approx(row["score"])))
    assert sorted(stretches) == sorted(run.name for run in pbt.folder.glob("tensorboard/*"))
    for name, points in stretches.items():
        scalars = events_of(pbt.folder / "tensorboard" / name).Scalars("score")
        assert [(scalar.step, scalar.value) for scalar in scalars] == points


def test_tensorboard_has_points_while_the_study_runs(tmp_path):
    with studies.live_study(tmp_path):
        run = tmp_path / "out/tensorboard/trial-0"
        eventually(lambda: run.exists() and "speed" in events_of(run).Tags()["scalars"])
        assert events_of(run).Scalars("speed")[0].value == 7


def test_tensorboard_serves_the_hyperparameters(asha):
    pytest.importorskip("tensorboard")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--logdir={asha.folder}/tensorboard", "--host=127.0.0.1", f"--port={port}"]
    line = [sys.executable, "-m", "tensorboard.main", "--load_fast=false", *flags]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    scored = {f"trial-{trial.id}": trial for trial in asha.trials if trial.iterations}

    def groups():
        url = f"http://127.0.0.1:{port}/data/plugin/hparams/session_groups"
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 100}
        try:
            request = urllib.request.Request(
                url, json.dumps(query).encode(), {"Content-Type": "text/plain"}
            )
            with opener.open(request) as answer:
                found = json.load(answer).get("sessionGroups", [])
        except OSError:
            return None
        return len(found) == len(scored) and all(g["metricValues"] for g in found) and found

    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as server:
        try:
            found = eventually(groups)
        finally:
            server.kill()
    for group in found:
        assert group["hparams"] == scored[group["name"]].config
        assert group["metricValues"][0]["value"] == pytest.approx(scored[group["name"]].score)
