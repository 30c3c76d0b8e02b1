"""Writing a history. A row replaces the one with the same key, so writing it twice does no harm."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from vez.errors import UserError
from vez.history import schema, tables
from vez.history.rows import Row


class Writer:
    """Made by `write`."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.path = path
        self._db = db

    def put(self, rows: Iterable[Row]) -> None:
        """Stores all of the rows or none."""
        with self._db:
            for row in rows:
                table = tables.OF[type(row)]
                self._db.execute(table.upsert, table.cells(row))


@contextlib.contextmanager
def write(path: Path) -> Iterator[Writer]:
    """Makes the file, or brings it up to date. It has one writer at a time, and any number of readers."""
    try:
        with _lock(path), contextlib.closing(sqlite3.connect(path)) as db:
            found = schema.version(db, path)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            schema.migrate(db, found)
            yield Writer(db, path)
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} cannot be written as a history ({error}); check the file and its disk") from None


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however it ends."""
    try:
        file = Path(f"{path.resolve()}-lock").open("a")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a path that you can write to") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another vez observe is writing {path}; stop it, or give this one another file") from None
        yield
