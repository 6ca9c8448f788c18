"""Hatchling's backend, with the pins on the core and the plugins pointed at their folders.

Installers resolve dependencies from the prepared metadata, so ``pip install .`` finds the plugins
in this source tree. A built wheel writes its own metadata and keeps plain, relocatable pins.
"""

import hashlib
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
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
    folder = Path("riskzoo_core" if pin[1] == "riskzoo-core" else f"plugins/{pin[1]}").resolve()
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file.suffix != ".pyc":
            digest.update(bytes(file) + file.read_bytes())
    return f"Requires-Dist: {pin[1]} @ {folder.as_uri()}?{digest.hexdigest()[:16]}"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, Any] | None = None
) -> str:
    # The wheel holds nothing but its metadata.
    with TemporaryDirectory() as scratch, ZipFile(Path(scratch, build_wheel(scratch))) as wheel:
        wheel.extractall(metadata_directory)
        folder = wheel.namelist()[0].partition("/")[0]
    metadata = Path(metadata_directory, folder, "METADATA")
    metadata.write_text(_PIN.sub(_local_requirement, metadata.read_text("utf-8")), "utf-8")
    return folder


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
