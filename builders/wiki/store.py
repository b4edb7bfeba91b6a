"""Everything fetched or read so far, kept in SQLite so that no work is done twice."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from filelock import FileLock, Timeout

from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.hashing import fingerprint
from miaforge.core.options import PathLike

DEFAULT_FOLDER = ".miaforge-wiki"
_LAYOUT = 1
_ZSTD = pa.Codec("zstd", 1)


def store_folder(store: PathLike | None, output: PathLike) -> Path:
    """Beside the output by default, so that builds in one folder share their crawl."""
    benchmark = Path(output).expanduser().resolve()
    if store is None:
        return benchmark.parent / DEFAULT_FOLDER
    folder = Path(store).expanduser().resolve()
    if folder.is_relative_to(benchmark):
        raise InputError("--store must lie outside the output folder, which may be published")
    return folder


def pack(value: object) -> bytes:
    encoded = orjson.dumps(value, default=tuple)
    return len(encoded).to_bytes(8) + bytes(_ZSTD.compress(encoded, asbytes=True))


def unpack(packed: bytes) -> Any:
    return orjson.loads(_ZSTD.decompress(packed[8:], int.from_bytes(packed[:8]), asbytes=True))


class Store:
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self.database = path, database

    def recall(self, key: object) -> Any:
        query = "SELECT value FROM answers WHERE key = ?"
        row = self.database.execute(query, [fingerprint(key)]).fetchone()
        return None if row is None else unpack(row[0])

    def keep(self, key: object, value: object) -> None:
        """Commits, along with any other change under way."""
        with self.database:
            query = "INSERT INTO answers VALUES (?, ?)"
            self.database.execute(query, [fingerprint(key), pack(value)])

    def remember(self, key: object, compute: Callable[[], Any]) -> Any:
        value = self.recall(key)
        if value is None:
            self.keep(key, value := compute())
        return value


@contextmanager
def open_store(folder: Path, identity: object) -> Iterator[Store]:
    """The store for one source and one set of dates."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{fingerprint([_LAYOUT, identity])[:16]}.sqlite"
    try:
        with FileLock(path.with_suffix(".lock"), 0), closing(sqlite3.connect(path)) as database:
            # With one user, a write-ahead log needs no shared memory, so network disks work too.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value BLOB)"
            )
            yield Store(path, database)
    except Timeout:
        raise MiaforgeError(f"another build is using {path}; wait for it to finish") from None
    except sqlite3.DatabaseError as error:
        passing = isinstance(error, sqlite3.OperationalError)  # as when the disk is full
        advice = "free some space, and repeat the command" if passing else "delete it to start over"
        raise MiaforgeError(f"{path}: {error}; {advice}") from error
