"""The HTML report, in headless Chromium."""

import contextlib
import shutil
import sqlite3

import pytest
import studies
from support import cli

CHARTS = ["curves", "progress", "parallel", "slices", "timeline"]

# Counts a chart's coloured pixels. Its grid and its text are grey, so these are its data.
COLOURED = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const differs = (red, i) => data[i + 3] > 50 && Math.abs(red - data[i + 2]) > 60;
  return data.filter((red, i) => i % 4 === 0 && differs(red, i)).length;
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as started:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        yield started.chromium.launch(executable_path=program, args=offline)


@contextlib.contextmanager
def report_of(browser, folder):
    """Opens a study's report, and checks that the page requests nothing else and has no error."""
    assert cli("report", folder).stdout == f"{folder}/report.html\n"
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: trouble.append(request.url))
    page.goto((folder / "report.html").as_uri())
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    yield page
    assert trouble == [page.url]
    page.close()


def drawn(page, section):
    return page.locator(f"#{section} canvas").first.evaluate(COLOURED) > 20


def column(page, number):
    return page.locator(f"#trials tbody td:nth-child({number + 1})").all_text_contents()


def test_the_front_the_means_the_importance_and_an_edge_are_shown(browser, tmp_path):
    result = studies.trade_off_study(tmp_path)
    with report_of(browser, tmp_path) as page:
        assert drawn(page, "front")
        assert f"these {len(result.front)} in every objective" in page.inner_text("#front")
        assert "Maximises score, minimises latency, latency at most 8;" in page.inner_text("#about")
        assert page.inner_text("#repeats tr.best td") == str(result.best.id)
        names = page.locator("#importance td:first-child").all_text_contents()
        assert names == list(result.importance())
        assert "The best waste, 0, is at the lower edge" in page.inner_text("#importance")


def test_a_pbt_study_has_every_chart_and_the_winners_schedule(browser, tmp_path):
    best = studies.pbt_study(tmp_path).best
    with report_of(browser, tmp_path) as page:
        assert [chart for chart in [*CHARTS, "family"] if not drawn(page, chart)] == []
        assert f"Best: trial {best.id}," in page.inner_text("#facts")
        assert "Simulated node" in page.inner_text("#about")
        starts = page.locator("#schedule td:first-child").all_text_contents()
        assert starts == [str(stretch["iteration"]) for stretch in best.schedule]
        assert page.locator("#curves option").all_text_contents() == ["late", "score"]


def test_the_table_sorts_and_filters_and_has_the_errors(browser, tmp_path):
    result = studies.asha_study(tmp_path)
    with report_of(browser, tmp_path) as page:
        assert not page.is_visible("#family")
        assert column(page, 0)[0] == str(result.best.id)
        for order in (range(24), reversed(range(24))):
            page.click("#trials th:first-child button")
            assert column(page, 0) == list(map(str, order))
        page.fill("#trials input", "cursed")
        failed = [str(trial.id) for trial in result.trials if trial.error]
        assert failed and column(page, 0) == failed[::-1]


def test_markup_in_user_text_is_shown_as_text(browser, tmp_path):
    studies.hostile_study(tmp_path)
    with report_of(browser, tmp_path) as page:
        assert page.text_content("#name") == "".join(studies.HOSTILE)
        assert studies.MARKUP in page.locator("#trials td").all_text_contents()
        assert studies.MARKUP in page.locator("#curves option").all_text_contents()
        assert page.locator("img").count() == 0


def test_a_running_study_gets_a_report(browser, tmp_path):
    with studies.live_study(tmp_path), report_of(browser, tmp_path / "out") as page:
        assert "still running" in page.inner_text("#about")
        assert drawn(page, "curves") and drawn(page, "timeline")


def test_a_study_with_no_report_still_gets_a_page(browser, tmp_path):
    studies.run(None, tmp_path, command=["false"])
    with report_of(browser, tmp_path) as page:
        assert "No best trial" in page.inner_text("#facts")
        assert column(page, 1) == ["failed"]


def copy_trials(folder, made, wanted):
    """Repeats the records of a few trials, since running thousands would take a minute."""
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as database, database:
        for table, key in (("trials", "id"), ("reports", "trial"), ("attempts", "trial")):
            database.execute(f"CREATE TEMP TABLE few_{table} AS SELECT * FROM {table}")
            for _ in range(wanted // made):
                database.execute(f"UPDATE few_{table} SET {key} = {key} + ?", [made])
                database.execute(f"INSERT INTO {table} SELECT * FROM few_{table}")


def test_thousands_of_trials_make_a_small_document(browser, tmp_path):
    studies.asha_study(tmp_path)
    copy_trials(tmp_path, 24, 5000)
    with report_of(browser, tmp_path) as page:
        assert "5016 trials" in page.inner_text("#facts")
        assert all(drawn(page, chart) for chart in CHARTS)
        assert page.locator("*").count() < 2000
        page.get_by_role("button", name="Show more").click()
        assert len(column(page, 0)) == 400
