"""The options of every command that writes a report."""

from pathlib import Path
from typing import Annotated

from riskzoo_core import RiskzooError, option, require_replaceable

Report = Annotated[Path | None, option("FILE.html", "Also write a page with figures.")]


def require_free_report(report: Path | None, overwrite: bool) -> None:
    """Refuse a ``--report`` that is no HTML file, or that would replace one unasked."""
    if report is None:
        return
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        raise RiskzooError(f"--report takes the name of an .html file, not {report}.")
    require_replaceable(report, "--report", overwrite)
