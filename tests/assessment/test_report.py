import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.report.page import Section, write_page
from riskzoo_core import assess
from riskzoo_experiments.report import figures

RNG = np.random.default_rng(0)
OLD = RNG.lognormal(size=400)
HOSTILE = ['<img src="x" onerror="document.title=1">', r"$\frac{a$ {{ 7*7 }}", "_日本\x00"]


def drawn_text(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [
        text for svg in images for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()
    ]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    groups = {"<h1>": np.where(OLD > 2, HOSTILE[0], RNG.choice(HOSTILE[1:], 400))}
    assess({"_old</title>": OLD, "$new$": 0.8 * OLD}, groups=groups).write_report(path)
    return path


def test_users_text_stays_text_in_the_page_and_its_plots(report):
    page = report.read_text("utf-8")
    assert page.count("<h1>") == page.count("</title>") == 1
    assert '<img src="x"' not in page
    assert "{{ 7*7 }}" in page
    assert {*HOSTILE[:2], "$new$", "_old</title>", "<h1>"} <= set(drawn_text(page))


def test_the_cvar_curve_holds_the_risks():
    drawn = figures(assess({"old": OLD, "new": 0.5 * OLD}))
    assert list(drawn) == ["distribution", "tail", "cvar", "difference"]
    curve, change = (dict(drawn[name].axes[0].lines[0].get_xydata()) for name in list(drawn)[2:])
    assert curve[0.1] == pytest.approx(np.sort(OLD)[-40:].mean())
    assert change[1] == pytest.approx(-OLD.mean() / 2)
    assert min(curve) * len(OLD) >= 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "losses", [[1.0], np.zeros(50), OLD > 1, -OLD, [*OLD, np.inf], [*OLD, np.nan]], ids=range(6)
)
def test_odd_losses_still_give_a_page(tmp_path, losses):
    result = assess(losses, groups=np.arange(len(losses)) % 2)
    result.write_report(tmp_path / "page.html")
    assert result.conclusions()[0] in (tmp_path / "page.html").read_text("utf-8")


def test_a_page_of_ones_own(tmp_path):
    section = Section("A & B", "<p>", [DisplayTable(["name", "x"], [["<td>", "1"]])], folded=True)
    write_page(tmp_path / "page.html", "Title", ["First"], [section])
    page = (tmp_path / "page.html").read_text("utf-8")
    places = [page.index(text) for text in ("First", "A &amp; B", "&lt;p&gt;", "&lt;td&gt;")]
    assert places == sorted(places)


def test_evaluate_replaces_a_report_only_when_asked(cli, tmp_path):
    pd.DataFrame({"loss": OLD}).to_csv(tmp_path / "l.csv", index=False)
    page = tmp_path / "page.html"
    page.write_text("mine")
    assert cli("evaluate", tmp_path / "l.csv", "--report", page).exit_code == 2
    assert page.read_text() == "mine"
    assert cli("evaluate", tmp_path / "l.csv", "--report", page, "--overwrite").exit_code == 0
    assert "The worst rows" in page.read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser_the_conclusion_comes_first_and_nothing_is_fetched(report, width):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page, requests, complaints = (
            browser.new_page(viewport={"width": width, "height": 740}),
            [],
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        headline = page.locator("#conclusion p").first
        assert headline.inner_text().startswith("$new$ is better than _old</title>")
        assert headline.bounding_box()["y"] < 300
        assert f"100% have <h1> = {HOSTILE[0]}" in page.inner_text("#conclusion")
        page.get_by_text("Every group in numbers").click()
        assert page.get_by_text("gap, worst to best").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert complaints == []
