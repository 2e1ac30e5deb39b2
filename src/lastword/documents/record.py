"""What has been extracted so far, in an SQLite file beside the table. docs/extract.md describes its format."""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lastword.core import exact_json
from lastword.core.errors import SetupError
from lastword.documents.findings import Found, Node, Result

VERSION = 1
_APPLICATION = int.from_bytes(b"lwex")
_TABLES = f"""
    BEGIN;
    CREATE TABLE results (job TEXT, document TEXT, result TEXT NOT NULL, PRIMARY KEY (job, document));
    CREATE TABLE written (digest TEXT PRIMARY KEY);
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


def own_files(table: Path) -> list[Path]:
    """The table, its record with SQLite's side files, and the table while it is written."""
    endings = ("", ".resume", ".resume-wal", ".resume-journal", ".partial")
    return [table.with_name(table.name + ending) for ending in endings]


class Record:
    """Without a `table` it is temporary. Only one process has it open at a time."""

    def __init__(self, table: Path | None, overwrite: bool) -> None:
        self._table, self._overwrite = table, overwrite
        self._path = own_files(table)[1] if table else None
        if self._path and not self._path.exists():  # So that a refusal leaves no file behind.
            self._check_table(set())
        with self._explaining():
            self._database = sqlite3.connect(self._path or "", timeout=0, isolation_level=None)
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        with self._explaining():
            run = self._database.execute
            run("PRAGMA locking_mode = EXCLUSIVE")
            run("PRAGMA cache_size = -256")
            application, version, size = (
                run(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version", "schema_version")
            )
            if size and application != _APPLICATION:
                raise SetupError(f"{self._path}: this is not a record of lastword's; move it away")
            if version > VERSION:
                raise SetupError(f"{self._path}: a later lastword wrote this record, in version {version}; upgrade")
            run("PRAGMA journal_mode = WAL")
            run("PRAGMA synchronous = NORMAL")
            if not size:
                self._database.executescript(_TABLES)
            run("CREATE TEMPORARY TABLE inputs (position INTEGER PRIMARY KEY, source BLOB, result TEXT)")
            run("PRAGMA temp.cache_size = -256")
        self._check_table(self._written())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise SetupError(f"{self._path}: {'another run is using this record' if is_busy else error}") from None

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        with self._explaining():
            return self._database.execute(statement, values)

    def reuse(self, position: int, source: str, job: str, digest: str) -> bool:
        """Give an input the result that its content had before, if there is one."""
        copy = "INSERT INTO inputs SELECT ?, ?, result FROM results WHERE job = ? AND document = ?"
        return bool(digest) and self._run(copy, position, os.fsencode(source), job, digest).rowcount > 0

    def add(self, position: int, source: str, job: str, digest: str, result: Result) -> None:
        """A failure lasts only for this run."""
        stored = {
            "tree": None if result.tree is None else _stored(result.tree),
            "error": result.error,
            "doubt": result.doubt,
        }
        text = exact_json.dumps(stored, ensure_ascii=True)
        self._run("INSERT INTO inputs VALUES (?, ?, ?)", position, os.fsencode(source), text)
        if digest and not result.error:
            self._run("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", job, digest, text)

    def results(self) -> Iterator[tuple[str, Result]]:
        """Of this run's inputs, in their order."""
        for source, text in self._run("SELECT source, result FROM inputs ORDER BY position"):
            stored = exact_json.loads(text)
            tree = None if stored["tree"] is None else _restored(stored["tree"])
            yield os.fsdecode(source), Result(tree, stored["error"], stored["doubt"])

    def write_table(self, write: Callable[[BinaryIO], None]) -> None:
        """At any moment, the table is a whole one that the record knows."""
        assert self._table
        partial = own_files(self._table)[-1]
        try:
            with partial.open("wb") as file:
                if self._table.exists():
                    partial.chmod(self._table.stat().st_mode)
                write(file)
                file.flush()
                os.fsync(file.fileno())
            self._check_table(self._written())
            self._run("INSERT OR IGNORE INTO written VALUES (?)", digest := _digest(partial))
            partial.replace(self._table)
            self._run("DELETE FROM written WHERE digest != ?", digest)
        except OSError as error:
            raise SetupError(f"{self._table}: {error.strerror}; the results are kept for the next run") from None
        finally:
            partial.unlink(missing_ok=True)

    def _written(self) -> set[str]:
        return {digest for (digest,) in self._run("SELECT digest FROM written")}

    def _check_table(self, written: set[str]) -> None:
        table = self._table
        if table and not table.parent.is_dir():
            raise SetupError(f"{table}: there is no folder {table.parent}")
        if table and table.exists() and not (table.is_file() and os.access(table, os.R_OK)):
            raise SetupError(f"{table}: this is not a file that can be read")
        if table and table.exists() and not self._overwrite and _digest(table) not in written:
            cause = "it was edited after lastword wrote it" if written else "lastword did not write this file"
            raise SetupError(f"{table}: {cause}; choose another name, or replace it with --overwrite")

    def close(self) -> None:
        self._database.close()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stored(node: Node) -> Any:
    if isinstance(node, Found):
        return {"value": node.value, "page": node.page, "p": node.p, "doubt": node.doubt}
    if isinstance(node, list):
        return list(map(_stored, node))
    return {"members": {key: _stored(inner) for key, inner in node.items()}}


def _restored(stored: Any) -> Node:
    if isinstance(stored, list):
        return list(map(_restored, stored))
    if "members" in stored:
        return {key: _restored(inner) for key, inner in stored["members"].items()}
    return Found(**stored)
