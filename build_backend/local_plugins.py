"""flit's backend, with the pins on the built-in plugins pointed at ``plugins/``.

Installers resolve dependencies from the prepared metadata, so ``pip install .`` finds the plugins
in this source tree. A built wheel writes its own metadata and keeps plain, relocatable pins.
"""

import re
from pathlib import Path
from typing import Any

from flit_core import buildapi
from flit_core.buildapi import build_editable, build_sdist, build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_PIN = re.compile(r"^Requires-Dist: (riskzoo-[a-z]+) ?==.*$", re.MULTILINE)


def _local_requirement(pin: re.Match[str]) -> str:
    return f"Requires-Dist: {pin[1]} @ {Path('plugins', pin[1]).resolve().as_uri()}"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, Any] | None = None
) -> str:
    folder: str = buildapi.prepare_metadata_for_build_wheel(metadata_directory, config_settings)
    metadata = Path(metadata_directory, folder, "METADATA")
    metadata.write_text(_PIN.sub(_local_requirement, metadata.read_text("utf-8")), "utf-8")
    return folder


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
