"""Writing an installable plugin from the templates."""

import keyword
import re
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path
from string import Template

from riskzoo_core import registry
from riskzoo_core.catalog import KINDS, kind_named
from riskzoo_core.discovery import INTERFACE_VERSION
from riskzoo_core.errors import RiskzooError
from riskzoo_core.files import atomic


def write_plugin(folder: Path, kind: str) -> str:
    """Write a package with one component, named after the folder, and return that name."""
    group, noun = kind_named(kind), KINDS[kind_named(kind)]
    name = folder.name.lower().replace("-", "_").removeprefix("riskzoo_")
    module, title = f"riskzoo_{name}", name.title().replace("_", "")
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or keyword.iskeyword(title):
        raise RiskzooError(
            f"{folder.name!r} cannot name a plugin. Use letters, digits and underscores, as in "
            "my_risk."
        )
    if name in registry.names() or find_spec(module):
        raise RiskzooError(f"The name {name!r} is taken by an installed package. Choose another.")
    if folder.exists():
        raise RiskzooError(f"{folder} already exists.")
    values = {
        "name": name,
        "module": module,
        "distribution": module.replace("_", "-"),
        "title": title,
        "group": group,
        "noun": noun,
        "interface": INTERFACE_VERSION,
        "version": metadata.version("riskzoo-core"),
    }
    files = {"pyproject.toml": "pyproject", f"{module}.py": noun, f"tests/test_{name}.py": "tests"}
    with atomic(folder) as draft:
        (draft / "tests").mkdir(parents=True)
        for path, template in files.items():
            source = resources.files("riskzoo_core.scaffold") / f"templates/{template}.txt"
            text = Template(source.read_text("utf-8")).substitute(values)
            (draft / path).write_text(text, "utf-8")
    return name
