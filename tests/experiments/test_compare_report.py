import re
from dataclasses import replace

import numpy as np
import pandas as pd

from riskzoo_assessment import verdict_of
from riskzoo_core import read_outcomes, registry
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


def test_a_collapsed_winner_gets_no_green_badge_for_its_tail(tmp_path):
    tail, table = "cvar:alpha=0.1", registry.get("minority_group").load(0)
    table = replace(
        table, splits={k: x.take(np.arange(len(x))[:4000]) for k, x in table.splits.items()}
    )
    result = compare(table, tail, [tail], "linear", l2=0, validation=0.2)
    assert verdict_of(result.on_test(result.winner.name, tail, result.mean.name)) == "better"
    for each in result.models:
        each.run.training["collapsed"] = each is not result.mean
    result.write_report(tmp_path / "page.html", f"{tail}<=baseline")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(part in page for part in ("The winner has collapsed", "collapsed)", "Passes"))
    assert not re.search('class="(good|better)"', page)
