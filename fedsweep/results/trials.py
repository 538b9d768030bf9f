"""The `trials` table, which is rebuilt from the records."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fedsweep.results import schema
from fedsweep.results.store import COLUMNS_FILE, Record

TRIALS_FILE = f"trials/{COLUMNS_FILE}"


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
        table = table.add_column(position, axis, _column([record.axes.get(axis) for record in records]))
    return table


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException:  # numbers among words
        return pa.array([None if value is None else str(value) for value in values])
