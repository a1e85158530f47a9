"""Writes many finished child runs to a SQLite store in one transaction.

The client needs three transactions and about 10 ms for each, so after a burst of instant trials
the user would wait for minutes. The rows are those that the client writes, and a test says so.
"""

import sqlite3
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from mlflow.entities import Experiment

from fitness.memory.mlflow_records import NAME, ChildRecord

_RUN_COLUMNS = (
    "run_uuid, name, status, start_time, end_time, experiment_id, artifact_uri, lifecycle_stage, "
    "user_id, source_type, source_name, entry_point_name, source_version"
)
_AS_THE_CLIENT_LEAVES_THEM = ("active", "unknown", "UNKNOWN", "", "", "")
_METRIC_COLUMNS = "run_uuid, key, value, timestamp, step, is_nan"


def insert_children(
    database: Path, experiment: Experiment, children: Sequence[ChildRecord]
) -> dict[int, str]:
    """The new runs' ids by trial. None is written if the schema is not the one that we know."""
    runs = {uuid.uuid4().hex: child for child in children}
    root, owner = experiment.artifact_location.rstrip("/"), int(experiment.experiment_id)
    rows = [
        (at, c.tags[NAME], c.status, c.start, c.end, owner, f"{root}/{at}/artifacts")
        for at, c in runs.items()
    ]
    points = [(at, *point, False) for at, child in runs.items() for point in child.points]
    tags = [(at, *tag) for at, child in runs.items() for tag in child.tags.items()]
    params = [(at, *param) for at, child in runs.items() for param in child.params.items()]
    try:
        with closing(sqlite3.connect(database)) as connection, connection:
            full_rows = (row + _AS_THE_CLIENT_LEAVES_THEM for row in rows)
            _insert(connection, "runs", _RUN_COLUMNS, full_rows)
            _insert(connection, "tags", "run_uuid, key, value", tags)
            _insert(connection, "params", "run_uuid, key, value", params)
            _insert(connection, "metrics", _METRIC_COLUMNS, points)
            _insert(connection, "latest_metrics", _METRIC_COLUMNS, points)
    except sqlite3.Error:
        return {}
    return {child.number: at for at, child in runs.items()}


def _insert(
    connection: sqlite3.Connection, table: str, columns: str, rows: Iterable[tuple[object, ...]]
) -> None:
    marks = ", ".join("?" for _ in columns.split(","))
    connection.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)
