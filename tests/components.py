"""The components that riskzoo itself supplies, whatever else is installed."""

from pathlib import Path

from riskzoo_core import registry

_DISTRIBUTIONS = {folder.name for folder in Path(__file__).parents[1].glob("plugins/*")}


def built_in(kind, distribution=None):
    """Return their names, for a kind such as ``functionals``, perhaps from one distribution."""
    wanted = _DISTRIBUTIONS if distribution is None else {distribution}
    return [entry.name for entry in registry.entries(kind) if entry.distribution in wanted]
