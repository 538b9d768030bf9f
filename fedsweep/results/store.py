"""Each trial's files. The store, not Tune's folder, says what is done.

A trial has four: its rows in `clients/` and `rounds/`, its checkpoint and its record, written in that order. A crash
between two leaves rows beyond the checkpoint, or a checkpoint beyond the record, and resuming allows for both.
"""

import json
import zipfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedsweep.results import schema
from fedsweep.results.folder import Folder
from fedsweep.results.progress import Snapshot

TABLES = {"clients": schema.CLIENTS, "rounds": schema.ROUNDS}
COLUMNS_FILE = "0.parquet"  # sorts first, so readers take the columns from it


class Damaged(Exception):
    """A stored file is missing or torn."""


@dataclass
class Record:
    """`lineage` is shared by trials that differ only in `rounds`. `sizes` are its table files' bytes."""

    trial_id: str
    lineage: str
    axes: dict[str, Any]
    config: dict[str, Any]
    status: str = "pending"
    rounds_done: int = 0
    final_accuracy: float | None = None
    seconds: float = 0.0
    device: str | None = None
    versions: dict[str, str] | None = None
    error: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.status in schema.FINISHED


class Store:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.damaged: dict[str, str] = {}
        """From trial id to the file that is wrong."""
        self._files = {
            f"{directory}/{name}": size
            for table in TABLES
            for directory in (table, f"archive/{table}")
            for name, size in folder.sizes(directory).items()
            if name != COLUMNS_FILE and name.endswith(".parquet")
        }
        with ThreadPoolExecutor(1 if folder.is_local else 16) as threads:
            found = threads.map(self._read_record, folder.sizes("records"))
        self.records = {record.trial_id: record for record in found if record}

    def _read_record(self, name: str) -> Record | None:
        try:
            record = Record(**json.loads(self.folder.read(f"records/{name}")))
        except (ValueError, TypeError):
            self.damaged[name.removesuffix(".json")] = f"records/{name}"
            return None
        for table, size in record.sizes.items() if record.finished else ():
            if self._files.get(file := self._file(table, record.trial_id)) != size:
                self.damaged[record.trial_id] = file
                record.status, record.rounds_done, record.final_accuracy = "pending", 0, None
        return record

    def _file(self, table: str, trial_id: str) -> str:
        file = f"{table}/{trial_id}.parquet"
        return f"archive/{file}" if file not in self._files and f"archive/{file}" in self._files else file

    def show_only(self, trial_ids: Collection[str]) -> int:
        """Move rows into and out of the tables, so that they hold these trials. Returns how many trials left."""
        left = set()
        for file in list(self._files):
            live = file.removeprefix("archive/")
            trial_id = live.partition("/")[2].removesuffix(".parquet")
            target = live if trial_id in trial_ids else f"archive/{live}"
            if target != file:
                self.folder.move(file, target)
                self._files[target] = self._files.pop(file)
                left |= {trial_id} if file == live else set()
        for table, columns in TABLES.items():
            self.folder.write_table(f"{table}/{COLUMNS_FILE}", columns.empty_table())
        return len(left)

    def checkpoint(self, trial_id: str) -> bytes | None:
        if not self.folder.exists(file := f"checkpoints/{trial_id}.pt"):
            return None
        checkpoint = self.folder.read(file)
        try:
            with zipfile.ZipFile(pa.BufferReader(checkpoint)) as archive:
                if archive.testzip() is None:
                    return checkpoint
        except (zipfile.BadZipFile, OSError, ValueError):
            pass
        raise Damaged(file)

    def rows(self, trial_id: str, rounds: int) -> dict[str, pa.Table]:
        """Its first `rounds` rounds, by table."""
        tables = {}
        for table, columns in TABLES.items():
            try:
                stored = self.folder.read_table(file := self._file(table, trial_id))
            except (FileNotFoundError, pa.ArrowException, OSError):
                raise Damaged(file) from None
            stored = pa.concat_tables([columns.empty_table(), stored], promote_options="default")
            tables[table] = stored.filter(pc.field("round") <= rounds)
        if len(tables["rounds"]) != rounds:
            raise Damaged(self._file("rounds", trial_id))
        return tables

    def discard_rows(self, trial_id: str) -> None:
        for table in TABLES:
            if self._files.pop(file := self._file(table, trial_id), None) is not None:
                self.folder.delete(file)

    def save(self, record: Record, earlier: dict[str, pa.Table], snapshot: Snapshot) -> dict[str, pa.Table]:
        """Write all but the record. Returns the trial's rows so far."""
        tables = {}
        for table, new in ("clients", snapshot.clients), ("rounds", snapshot.rounds):
            tables[table] = pa.concat_tables([earlier[table], new]).combine_chunks() if earlier else new
            file = f"{table}/{record.trial_id}.parquet"
            record.sizes[table] = self._files[file] = self.folder.write_table(file, tables[table])
        self.folder.write(f"checkpoints/{record.trial_id}.pt", snapshot.checkpoint)
        return tables

    def write_record(self, record: Record) -> None:
        self.folder.write(f"records/{record.trial_id}.json", json.dumps(asdict(record)).encode())
        self.records[record.trial_id] = record
