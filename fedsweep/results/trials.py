"""The `trials` table, which is rebuilt from the records."""

import json
from collections.abc import Sequence

import pyarrow as pa

from fedsweep.results import schema
from fedsweep.results.store import COLUMNS_FILE, Record

FILE = f"trials/{COLUMNS_FILE}"


def trials_table(records: Sequence[Record]) -> pa.Table:
    rows = [
        vars(record)
        | record.axes
        | {
            "rounds": record.config["rounds"],
            "config": json.dumps(record.config),
            "versions": record.versions and json.dumps(record.versions),
        }
        for record in records
    ]
    table = pa.Table.from_pylist(rows, schema.TRIALS)
    others = [axis for axis in records[0].axes if axis not in table.column_names]
    for position, axis in enumerate(others, table.column_names.index("seed") + 1):
        table = table.add_column(position, axis, pa.array([record.axes[axis] for record in records]))
    return table
