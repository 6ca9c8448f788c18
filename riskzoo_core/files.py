"""Writing files and folders so that a failure leaves what was there before."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from riskzoo_core.errors import RiskzooError


def require_replaceable(path: Path, flag: str, overwrite: bool) -> None:
    """Refuse to write over the path that ``flag`` names, unless the user asked for that."""
    if path.exists() and not overwrite:
        raise RiskzooError(f"{path} already exists. Choose another {flag}, or add --overwrite.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a scratch path to make a file or folder at; it replaces ``path`` once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(mkdtemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent))
    draft, old = scratch / path.name, scratch / f"{path.name}.old"
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        # No system call replaces a folder that holds files, so the old one steps aside first.
        if draft.is_dir() and path.is_dir():
            path.rename(old)
        draft.replace(path)
    except OSError as error:
        raise RiskzooError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)
