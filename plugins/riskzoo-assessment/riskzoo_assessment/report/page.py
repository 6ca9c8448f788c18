"""One HTML page from sentences, tables and figures."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.report.canvas import as_svg
from riskzoo_tables import write_text


@dataclass(frozen=True)
class Section:
    """A heading, then paragraphs, figures and tables. All text is shown as it is.

    Attributes:
        figures: A figure's label, from ``Figure.set_label``, is its caption.
        folded: Show only the heading until it is clicked.
    """

    heading: str
    text: str | Sequence[str] = ()
    tables: Sequence[DisplayTable] = ()
    figures: Sequence[Figure] = ()
    folded: bool = False


def write_page(
    path: str | Path,
    title: str,
    conclusions: Sequence[str],
    sections: Sequence[Section],
    subtitle: str = "",
) -> None:
    """Write a page that has no script and loads nothing. The first conclusion is its headline."""
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["data_url"] = _data_url
    page = environment.get_template("page.html").render(
        title=title, subtitle=subtitle, conclusions=conclusions, sections=sections
    )
    write_text(Path(path), page)


def _data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(as_svg(figure)).decode()}"
