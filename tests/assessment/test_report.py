import base64
import re
import shutil
from datetime import date
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.report.page import Section, Summary, write_page
from riskzoo_assessment.report.plots import review_figures
from riskzoo_assessment.report.review import Review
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
    drawn = re.sub(r"\s", "", "".join(drawn_text(page)))
    for text in (*HOSTILE[:2], "$new$", "_old</title>", "<h1>"):
        assert text.replace(" ", "") in drawn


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
    write_page(tmp_path / "page.html", "Title", Summary(["First"]), [section])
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


def first_screen(page):
    """Return the text above the first section."""
    html = page[page.index("<main>") : page.index("<section>")]
    return " ".join(unescape(re.sub("<[^>]+>", " ", html)).split())


def test_the_first_screen_has_the_verdict_gates_and_segments_in_dollars(cli, tmp_path):
    rng = np.random.default_rng(1)
    price, kind = rng.uniform(5e3, 9e3, 2000).round(), np.tile(["rare", "a", "b", "c"], 500)
    sides = rng.choice([-1, 1], 2000)
    frame = pd.DataFrame({"price": [f"${x:,.2f}" for x in price], "kind": kind})
    frame["old"] = price + (2000 + rng.normal(size=2000)) * sides
    frame["new"] = price + (np.where(kind == "rare", 1500, 500) + rng.random(2000)) * sides
    frame.to_csv(tmp_path / "sales.csv", index=False)
    words = ["--target", "price", "--prediction", "old", "--prediction", "new", "--risk", "mean"]
    words += ["--require", "mean<=250000", "--report", tmp_path / "page.html"]
    assert cli("evaluate", tmp_path / "sales.csv", *words).exit_code == 1
    page = (tmp_path / "page.html").read_text("utf-8")
    parts = [
        "sales.csv Judged on: 2,000 rows Target: price Loss: squared error Version: riskzoo",
        f"Date: {date.today()}",
        "new fails the requirement. new is clearly better than old",
        "about $866 off better against $2,000 for old",  # the root of (1500² + 3 * 500²) / 4
        "Fails The overall error must be at most $500.",
        "kind is rare 25% of the rows, and 75% of the loss.",
        "the error is $1,500, against $866",
        "root mean square",
    ]
    places = [first_screen(page).index(part) for part in parts]
    assert places == sorted(places)
    assert page.count("kind:\u00a0rare</td>") == 10


def test_a_collapsed_model_gets_no_green_badge(tmp_path):
    targets = np.arange(400) % 2
    chances = {"old": np.abs(targets - np.linspace(0.01, 0.99, 400))}
    result = assess(
        targets=targets,
        probabilities=chances | {"flat": np.full(400, 0.49)},
        risks="mean",
        groups=np.arange(400) < 200,
    )
    assert "flat is better than old" in result.conclusions()[0]
    result.write_report(tmp_path / "page.html", "mean<=baseline")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "flat has collapsed" in first_screen(page)
    assert "Passes" in first_screen(page)
    assert not re.search('class="(good|better)"', page)


def test_the_model_under_review_is_in_every_plot_although_others_are_better():
    targets = RNG.normal(size=400)
    predictions = {f"m{k}": targets + (k + 1) * OLD for k in range(6)}
    result = assess(targets=targets, predictions=predictions, groups=OLD > 1)
    drawn = review_figures(Review(result, "m5"))
    assert {"predicted", "calibration", "groups"} <= drawn.keys()
    assert all("m5" in [x.get_text() for x in each.legends[0].texts] for each in drawn.values())
    # Each bin of the second model drawn holds 40 rows.
    order = np.argsort(predictions["m5"])
    means = [column[order].reshape(10, 40).mean(1) for column in (predictions["m5"], targets)]
    assert drawn["calibration"].axes[0].lines[1].get_xydata() == pytest.approx(np.stack(means, 1))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Long names without spaces, and many models, groups and features."""
    path, long = tmp_path_factory.mktemp("crowded") / "page.html", "W" * 150
    targets = pd.Series(1e9 * OLD, name=long)
    predictions = {f"{long}{k}": targets * (1 + OLD / (k + 2)) for k in range(9)}
    features = pd.DataFrame({f"{long}{k}": np.where(OLD > 1, long, HOSTILE[0]) for k in range(40)})
    groups = {long: [f"{long}{k % 30}" for k in range(400)]}
    result = assess(targets=targets, predictions=predictions, groups=groups, features=features)
    result.write_report(path, ["mean<=baseline for every group"])
    return path


@pytest.mark.slow
def test_in_a_browser_nothing_is_fetched_and_nothing_scrolls_sideways(report, crowded):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        page, requests, complaints = (
            driver.chromium.launch(executable_path=chromium).new_page(),
            [],
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        for path in (crowded, report):
            page.goto(path.as_uri())
            page.emulate_media(media="print")
            assert page.get_by_text("gap, worst to best").first.evaluate("e => e.checkVisibility()")
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            for media, width in [("print", 688), *(("screen", x) for x in (320, 390, 720, 1366))]:
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 768})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0)")
        assert page.inner_text("#verdict").startswith("$new$ is clearly better than _old</title>")
        assert f"100% have <h1> = {HOSTILE[0]}" in page.inner_text("main")
        assert [url for url in requests if url[:5] != "data:"] == [
            crowded.as_uri(),
            report.as_uri(),
        ]
        assert complaints == []
