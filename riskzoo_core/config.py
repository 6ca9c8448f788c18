"""Reading YAML configs."""

from pathlib import Path
from typing import Any

import yaml

from riskzoo_core.errors import RiskzooError

MAX_BYTES = 100_000
MAX_VALUES = 100_000


def read_config(path: Path) -> dict[str, Any]:
    """Read a mapping whose scalars all stay text, for the option or constructor to convert.

    YAML's own typing would take ``1e-3`` for text and a column called ``no`` for false.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise RiskzooError(f"{path} is larger than a config may be, {MAX_BYTES:,} bytes.")
        config = yaml.load(content, Loader=yaml.BaseLoader) or {}
    except OSError as error:
        raise RiskzooError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise RiskzooError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise RiskzooError(f"{path} must hold options, one 'name: value' a line.")
    _check_size(config, path)
    return config


def _check_size(config: dict[str, Any], path: Path) -> None:
    """Aliases load as shared objects, so a small file can stand for an enormous tree."""
    pending: list[Any] = [config]
    total = 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            total += len(node)
            if total > MAX_VALUES:
                raise RiskzooError(f"{path} expands to more than {MAX_VALUES:,} values.")
            pending += node.values() if isinstance(node, dict) else node
