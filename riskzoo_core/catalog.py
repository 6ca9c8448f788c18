"""The components and hooks of one process, with each plugin's faults kept to itself."""

from collections.abc import Iterable
from typing import Any

import pluggy

from riskzoo_core import hookspecs
from riskzoo_core.discovery import Entry, cause
from riskzoo_core.errors import RiskzooError, unknown

KINDS = {
    "functionals": "risk",
    "losses": "loss",
    "metrics": "metric",
    "optimizers": "optimizer",
    "datasets": "dataset",
    "models": "model",
}
"""The entry-point groups under ``riskzoo.``, each with the word for one of its members."""


def kind_named(word: str) -> str:
    """Accept a kind in the singular or the plural, and "risk" for "functional"."""
    for kind, noun in KINDS.items():
        if word.lower() in (kind, kind.removesuffix("s"), noun, f"{noun}s"):
            return kind
    raise unknown("kind", word, ["risks", *KINDS])


class Catalog:
    """Looks components up by name and calls hooks."""

    def __init__(self, offers: Iterable[Entry], problems: Iterable[str] = ()) -> None:
        self.entries: list[Entry] = []
        self.problems = list(problems)
        self.plugins = pluggy.PluginManager("riskzoo")
        self.plugins.add_hookspecs(hookspecs)
        for entry in offers:
            if entry.kind == "hooks":
                self._add_hooks(entry)
            elif entry.kind in KINDS:
                self.entries.append(entry)
            elif entry.kind != "api":
                self.problems.append(f"{entry.full_name} is in no known group: {entry.kind!r}.")
        for plugin, (kind, name, target) in self.collect("riskzoo_components"):
            self.entries.append(Entry(kind, name, plugin.partition("/")[0], target))

    def _add_hooks(self, entry: Entry) -> None:
        try:
            self.plugins.register(entry.loaded, entry.full_name)
        except RiskzooError as error:
            self.problems.append(str(error))
        except (pluggy.PluginValidationError, ValueError) as error:
            self.plugins.unregister(name=entry.full_name)
            self.problems.append(f"{entry.full_name} has an invalid hook: {cause(error)}")

    def collect(self, hook: str) -> list[tuple[str, Any]]:
        """Call a hook one plugin at a time, and pair each item that it gives with its plugin."""
        items: list[tuple[str, Any]] = []
        for hookimpl in getattr(self.plugins.hook, hook).get_hookimpls():
            try:
                items += [(hookimpl.plugin_name, item) for item in hookimpl.function()]
            except (Exception, SystemExit) as error:
                self.problems.append(f"{hookimpl.plugin_name} failed in {hook}: {cause(error)}")
        return items

    def find(self, name: str, kind: str | None = None) -> Entry:
        """Return the one entry called ``name`` or ``distribution/name``."""
        pool = [entry for entry in self.entries if kind in (None, entry.kind)]
        matches = [e for e in pool if name.endswith(e.name) and name in (e.name, e.full_name)]
        if len(matches) > 1:
            offers = " or ".join(entry.full_name for entry in matches)
            raise RiskzooError(f"{name!r} has {len(matches)} providers. Write {offers}.")
        if not matches:
            error = unknown(KINDS.get(kind or "", "component"), name, (e.name for e in pool))
            raise RiskzooError(" ".join([str(error), *self.problems]))
        return matches[0]
