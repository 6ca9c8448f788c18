"""Errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


class RiskzooError(ValueError):
    """A mistake in the input. The command line prints the message and exits with status 2."""


class MissingParameterError(RiskzooError):
    """A spec leaves out a parameter that has no default."""


class MissingDistributionError(RiskzooError, ImportError):
    """A name of ``riskzoo_core`` comes from a distribution that is not installed."""


class UnsuitableError(RiskzooError):
    """An optimizer cannot solve this problem. The message says what it needs."""


class DivergedError(RiskzooError):
    """Training reached a loss or a weight that is not finite."""


def missing_groups(metric: str) -> RiskzooError:
    """Build the error for a metric that needs groups where the rows have none."""
    return RiskzooError(f"{metric} needs groups. Name a column with --group.")


def unknown(what: str, name: str, known: Iterable[str]) -> RiskzooError:
    """Build the error for a wrong name, with the nearest right ones."""
    choices = list(dict.fromkeys(known))
    folded = {choice.casefold(): choice for choice in choices}
    if near := [folded[match] for match in get_close_matches(name.casefold(), folded)]:
        hint = f"Did you mean {' or '.join(map(repr, near))}?"
    elif choices:
        more = ", ..." if len(choices) > _MOST_LISTED else "."
        hint = f"Choose from {', '.join(choices[:_MOST_LISTED])}{more}"
    else:
        hint = "There are none."
    return RiskzooError(f"Unknown {what} {name!r}. {hint}")
