"""Segments in plain words."""

from collections.abc import Sequence

from riskzoo_assessment.display.numerals import write_number, write_record, write_share
from riskzoo_assessment.records import Record


def segment_lists(segments: Sequence[Record], phrase: str) -> list[tuple[str, list[str]]]:
    """Return headings, each with a line for each of its segments.

    Args:
        phrase: Names the measure, as in ``the mean loss``.
    """
    own = [row for row in segments if "versus" not in row]
    paired = [row for row in segments if "versus" in row]
    lists: list[tuple[str, list[str]]] = []
    for rows in filter(None, (own, paired)):
        model, overall = rows[0]["model"] or "the model", write_number(rows[0]["overall"], 3)
        if rows is own:
            heading = f"Where {model} does worst, by {phrase} ({overall} on all rows):"
        else:
            versus, change = rows[0]["versus"], _signed(overall)
            heading = f"Where {model} is worse than {versus}, by {phrase} ({change} on all rows):"
        lists.append((heading, list(map(_line, rows))))
    none = f"By {phrase}, no segment of the rows is clearly worse than the rest."
    return lists or [(none, [])]


def _line(row: Record) -> str:
    value, low, high = write_record(row)
    interval = f"[{low}, {high}]" if low else f"(no interval: {row['reason']})"
    shares = f"{write_share(row['share_of_rows'])} of the rows"
    if "versus" in row:
        base = write_number(row["baseline_value"], 3)
        change = f"{_signed(value)} {interval}, where {row['versus']} has {base}"
        return f"{row['description']}: {change}, in {shares}"
    if row["share_of"]:
        shares += f" and {write_share(row['share_of_risk'])} of {row['share_of']}"
    return f"{row['description']}: {value} {interval}, with {shares}"


def _signed(number: str) -> str:
    return f"+{number}" if number[0].isdigit() else number
