"""The options of every command that writes a report or has gates."""

from pathlib import Path
from typing import Annotated

from riskzoo_core import RiskzooError, option, require_replaceable

Report = Annotated[Path | None, option("FILE.html", "Also write a page with figures.")]
Require = Annotated[
    list[str] | None,
    option(
        "TEXT",
        "Exit with 1 unless the rows show this, as in 'cvar:alpha=0.1<=3.5', "
        "'recall>=0.8 for every group' or 'mean<=baseline+2%'; repeatable.",
    ),
]


def require_free_report(report: Path | None, overwrite: bool) -> None:
    """Refuse a ``--report`` that is no HTML file, or that would replace one unasked."""
    if report is None:
        return
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        raise RiskzooError(f"--report takes the name of an .html file, not {report}.")
    require_replaceable(report, "--report", overwrite)
