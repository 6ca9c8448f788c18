"""Gates in plain words."""

from collections import Counter
from collections.abc import Sequence

from riskzoo_assessment.display.numerals import precision_of, write_number, write_record
from riskzoo_assessment.records import HEAVY_TAIL, Record


class RequirementError(AssertionError):
    """A requirement fails, or the rows cannot show that it holds.

    Attributes:
        gates: The records of all the requirements.
    """

    def __init__(self, message: str, gates: Sequence[Record] = ()) -> None:
        super().__init__(message)
        self.gates = list(gates)


def all_pass(gates: Sequence[Record]) -> bool:
    """Tell whether every gate passes, so that the exit status is 0."""
    return all(row["status"] == "passes" for row in gates)


def gates_heading(gates: Sequence[Record], confidence: float) -> str:
    """Sum the gates up."""
    count, sure = len(gates), f"at {100 * confidence:g}% confidence"
    if all_pass(gates):
        subject = {1: "The requirement is", 2: "Both requirements are"}.get(count)
        return f"{subject or f'All {count} requirements are'} met, {sure}:"
    verbs = {"fails": ("fails", "fail"), "undecided": ("is undecided", "are undecided")}
    if count == 1:
        return f"The requirement {verbs[gates[0]['status']][0]}, {sure}:"
    counts = Counter(row["status"] for row in gates)
    parts = [f"{counts[key]} {verbs[key][counts[key] > 1]}" for key in verbs if counts[key]]
    return f"Of {count} requirements, {' and '.join(parts)}, {sure}:"


def gate_line(row: Record, subject: str) -> str:
    """Give one gate's answer and the grounds for it.

    Args:
        subject: Names the value, as in ``the mean loss of new``.
    """
    value, low, high = write_record(row)
    text = f"{subject[0].upper()}{subject[1:]} is {value}"
    if row["baseline"] is not None:
        base, limit = (
            write_number(row[key], *precision_of(row)) for key in ("baseline_value", "limit")
        )
        text += f" against {base} for {row['baseline']}, which makes the limit {limit}"
    if row["status"] == "undecided":
        text += f". {doubt(row, low, high)}"
    else:
        upper = ("<" in row["requirement"]) == (row["status"] == "passes")
        text += f". Allowing for chance, it is {f'at most {high}' if upper else f'at least {low}'}."
    if row["groups"] and row["status"] != "passes":
        text += f" Groups that pass: {row['groups_passed']:,} of {row['groups']:,}."
    elif row["groups"] and row["groups"] > 1:
        text += f" Of the {row['groups']:,} groups, this is the nearest to the limit."
    return f"{row['status'].capitalize()}: {row['requirement']}. {text}"


def doubt(row: Record, low: str, high: str) -> str:
    """Say why a gate is undecided, given its bounds as text."""
    reason, needed = row["reason"], row["rows_needed"]
    if reason == HEAVY_TAIL:
        return "A few extreme rows dominate it, so it has no bound, and more rows may not help."
    if reason and not reason.startswith(("too few", "rests on")):
        return f"It has no bound: {reason}."
    text = f"There are too few rows to tell: it could be {low} to {high}."
    if reason:
        detail = "" if reason == "too few rows" else f" ({reason})"
        text = f"There are too few rows to tell{detail}."
    if needed:
        amount = f"at least {needed:,}" if reason else f"about {needed:,}"
        verb = "is" if row["n"] == 1 else "are"
        text += f" It would take {amount} rows, and there {verb} {row['n']:,}."
    return text
