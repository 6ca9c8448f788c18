"""One HTML page from sentences, tables and figures."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Literal

import jinja2
from matplotlib.figure import Figure

from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.report.canvas import as_svg
from riskzoo_core import printable
from riskzoo_tables import write_text

Tone = Literal["good", "bad", "unsure", ""]

_MOST_COLUMNS = 5


@dataclass(frozen=True)
class Point:
    """A short statement, with its grounds in smaller type and perhaps a coloured badge."""

    text: str
    detail: str = ""
    badge: str = ""
    tone: Tone = ""


@dataclass(frozen=True)
class Summary:
    """The first screen of a page.

    Attributes:
        verdict: The headline, then any further sentences.
        facts: What was judged, and when.
        figures: The key figures, by name.
        key: Says what the figures mean.
        panels: Lists that stand side by side, by heading.
    """

    verdict: Sequence[str]
    tone: Tone = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    figures: Mapping[str, Point] = field(default_factory=dict)
    key: str = ""
    panels: Mapping[str, Sequence[Point]] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """A heading, then paragraphs, lists, figures and tables. All text is shown as it is.

    Attributes:
        figures: A figure's label, from ``Figure.set_label``, is its caption.
        folded: On a screen, show only the heading until it is clicked.
        lists: Each is a sentence with its items.
    """

    heading: str
    text: str | Sequence[str] = ()
    tables: Sequence[DisplayTable] = ()
    figures: Sequence[Figure] = ()
    folded: bool = False
    lists: Sequence[tuple[str, Sequence[str]]] = ()


def write_page(
    path: str | Path, title: str, summary: Summary, sections: Sequence[Section], subtitle: str = ""
) -> None:
    """Write a page that has no script and loads nothing."""
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {"data_url": _data_url, "in_parts": _in_parts}
    page = environment.get_template("page.html").render(
        title=title, subtitle=subtitle, summary=summary, sections=sections
    )
    # A character that reverses the direction of writing could turn a verdict's numbers round.
    write_text(Path(path), printable(page))


def _data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(as_svg(figure)).decode()}"


def _in_parts(table: DisplayTable) -> Iterator[DisplayTable]:
    """Cut a table that is too wide for a page into several, which repeat its labels."""
    count = max(len(table.header) - 1, 1)
    width = ceil(count / ceil(count / _MOST_COLUMNS))
    for start in range(1, count + 1, width):
        columns = slice(start, start + width)
        yield DisplayTable(
            [table.header[0], *table.header[columns]],
            [[row[0], *row[columns]] for row in table.rows],
            f"{table.title}, continued" if table.title and start > 1 else table.title,
        )
