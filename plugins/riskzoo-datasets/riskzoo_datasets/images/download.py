"""Fetching a dataset's files, and checking the ones that are already there."""

import hashlib
import logging
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from riskzoo_core import RiskzooError, atomic

_TIMEOUT_SECONDS = 30

_log = logging.getLogger(__name__)


def damaged(url: str, path: Path) -> RiskzooError:
    """Build the error for a file that is there but cannot be used."""
    return RiskzooError(f"{path} is cut short or damaged. Download {url} and put it in its place.")


def obtain(url: str, path: Path, md5: str) -> Path:
    """Download a file unless it is there. Only a whole download is kept."""
    if path.exists():
        return path
    advice = f"Download {url} and save it as {path}."
    _log.warning("Downloading %s to %s", url, path.parent)
    with atomic(path) as draft:
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, draft.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise RiskzooError(f"The download of {path.name} failed: {error}. {advice}") from error
        if checksum(draft) != md5:
            raise RiskzooError(f"The download of {path.name} was cut short or altered. {advice}")
    return path


def checksum(path: Path) -> str:
    """Return a file's MD5 sum, by which these datasets are published."""
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
