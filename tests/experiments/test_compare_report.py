import re

import numpy as np
import pandas as pd

from riskzoo_assessment import verdict_of
from riskzoo_core import read_outcomes
from riskzoo_experiments import compare


def test_a_comparison_and_its_run_are_reported_in_the_targets_units(cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1000)})
    frame["cost"] = [f"€{each:.2f}" for each in rng.normal(500 + 80 * frame.x, 20)]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    command = ["compare", tmp_path / "rows.csv", "--target", "cost", "--out", tmp_path / "run"]
    command += ["--model", "linear", "--risk", "mean", "--l2", 0, "--validation", 0.2]
    result = cli(*command, "--require", "mean<=100", "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert result.exit_code == 1
    parts = ["rows.csv", "fails the requirement.", "Requirements aside, use", "at most €10.0"]
    places = [page.index(part) for part in [*parts, "mean loss (winner", "Training diagnostics"]]
    assert places == sorted(places)
    assert page.rindex("<h2>") + len("<h2>") == places[-1]
    stored = read_outcomes(tmp_path / "run")["test"]
    assert f"about €{np.sqrt(stored.losses.mean()):.1f} off" in page
    assert (stored.about.target, stored.about.unit) == ("cost", "€")


def test_a_collapsed_candidate_gets_no_green_badge_for_its_tail(tmp_path):
    result = compare("noisy_labels_shift", risks=["cvar:alpha=0.1"], model="linear", l2=0.01)
    collapsed = next(each for each in result.standings if each.collapsed)
    assert (
        verdict_of(result.on_test(collapsed.name, "cvar:alpha=0.1", result.mean.name)) == "better"
    )
    result.write_report(tmp_path / "page.html")
    rows = re.findall("<tr.*?</tr>", (tmp_path / "page.html").read_text("utf-8"))
    named = [row for row in rows if "collapsed)" in row]
    assert named
    assert not any('class="better"' in row for row in named)
