"""The components that riskzoo itself supplies, whatever else is installed."""

from riskzoo_core import registry

_PACKAGES = {"functionals", "optimizers", "models", "datasets", "assessment"}


def built_in(kind):
    """Return their names, for a kind such as ``functionals``."""
    own = tuple(f"riskzoo_{package}." for package in _PACKAGES)
    return [entry.name for entry in registry.entries(kind) if str(entry.target).startswith(own)]
