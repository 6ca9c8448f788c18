"""Numbers as plain text."""

from riskzoo_assessment import write_number


def number(value: float | None) -> str:
    """Write three significant digits, which is all that a ranking needs."""
    return write_number(value, 3)
