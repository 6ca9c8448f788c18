"""flit's backend, with the pins on the built-in plugins pointed at ``plugins/``.

Installers resolve dependencies from the prepared metadata, so ``pip install .`` finds the plugins
in this source tree. A built wheel writes its own metadata and keeps plain, relocatable pins.
"""

import hashlib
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
    """Name the plugin's folder, and its contents too.

    pip takes ``riskzoo-models`` for a name and a version, and so would reuse the wheel that it once
    built from that URL, whatever has changed since. A query without a value gives the cache a new
    key, while the resolver still sees the same folder.
    """
    folder, digest = Path("plugins", pin[1]).resolve(), hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file.suffix != ".pyc":
            digest.update(bytes(file) + file.read_bytes())
    return f"Requires-Dist: {pin[1]} @ {folder.as_uri()}?{digest.hexdigest()[:16]}"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, Any] | None = None
) -> str:
    folder: str = buildapi.prepare_metadata_for_build_wheel(metadata_directory, config_settings)
    metadata = Path(metadata_directory, folder, "METADATA")
    metadata.write_text(_PIN.sub(_local_requirement, metadata.read_text("utf-8")), "utf-8")
    return folder


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
