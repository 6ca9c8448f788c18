"""Features that were computed before, in one SQLite file for each backbone."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_TABLE = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER)"
_SECONDS_TO_WAIT_FOR_A_LOCK = 20

_log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    """Return a folder in the user's cache, which may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "riskzoo", name)


class FeatureCache:
    """Maps the hash of an input to its features. Whatever is wrong with it only costs time.

    Args:
        digest: The hash of the backbone's weights and preprocessing.
    """

    def __init__(self, digest: str) -> None:
        self.path = cache_folder("features") / f"{digest}.sqlite"
        self._usable = True

    def read(self, keys: Iterable[bytes]) -> dict[bytes, NDArray[np.float32]]:
        """Return the features of those keys that are there and undamaged."""
        found = {}
        query = "SELECT CAST(value AS BLOB), checksum FROM features WHERE key = ?"
        with self._tolerantly(), self._transaction() as database:
            for key in keys:
                value, checksum = database.execute(query, [key]).fetchone() or (None, None)
                if value and zlib.crc32(key + value) == checksum:
                    found[key] = np.frombuffer(value, "<f4")
        return found

    def write(self, features: Mapping[bytes, NDArray[np.float32]]) -> None:
        """Add all of these or none."""
        values = {key: row.astype("<f4").tobytes() for key, row in features.items()}
        rows = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]
        if self._usable:
            with self._tolerantly(), self._transaction() as database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, _SECONDS_TO_WAIT_FOR_A_LOCK)) as database, database:
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _tolerantly(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            self._usable = False
            _log.warning("Features are not kept for next time in %s: %s.", self.path, error)
        except sqlite3.DatabaseError:
            _log.warning("The cache %s is damaged, so it is started again.", self.path)
            with suppress(OSError):
                self.path.unlink()
