"""Writes many finished child runs, or points of a curve, to a SQLite store in one transaction.

The client needs three transactions and about 10 ms a child, so after a burst of instant trials
the user would wait for minutes. The rows are those that the client writes, and a test says so.
"""

import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from mlflow.entities import Experiment

from fitness.memory.mlflow_records import NAME, ChildRecord, Point

_RUN_COLUMNS = (
    "run_uuid, name, status, start_time, end_time, experiment_id, artifact_uri, lifecycle_stage, "
    "user_id, source_type, source_name, entry_point_name, source_version"
)
_AS_THE_CLIENT_LEAVES_THEM = ("active", "unknown", "UNKNOWN", "", "", "")
_METRIC_COLUMNS = "run_uuid, key, value, timestamp, step, is_nan"


def insert_children(
    database: Path, experiment: Experiment, children: Sequence[ChildRecord]
) -> dict[int, str]:
    """The new runs' ids by trial, or nothing if they could not be written."""
    runs = {uuid.uuid4().hex: child for child in children}
    root, owner = experiment.artifact_location.rstrip("/"), int(experiment.experiment_id)
    rows = [
        (at, c.tags[NAME], c.status, c.start, c.end, owner, f"{root}/{at}/artifacts")
        for at, c in runs.items()
    ]
    points = [(at, *point, False) for at, child in runs.items() for point in child.points]
    tags = [(at, *tag) for at, child in runs.items() for tag in child.tags.items()]
    params = [(at, *param) for at, child in runs.items() for param in child.params.items()]
    tables: dict[str, Sequence[tuple[object, ...]]] = {
        f"runs ({_RUN_COLUMNS})": [row + _AS_THE_CLIENT_LEAVES_THEM for row in rows],
        "tags (run_uuid, key, value)": tags,
        "params (run_uuid, key, value)": params,
        f"metrics ({_METRIC_COLUMNS})": points,
        f"latest_metrics ({_METRIC_COLUMNS})": points,
    }
    return {child.number: at for at, child in runs.items()} if _insert(database, tables) else {}


def insert_points(database: Path, run_id: str, points: Sequence[Point]) -> bool:
    """Add to the history of a run's metrics, but not to their latest values."""
    rows = [(run_id, *point, False) for point in points]
    return _insert(database, {f"metrics ({_METRIC_COLUMNS})": rows})


def _insert(database: Path, tables: Mapping[str, Sequence[tuple[object, ...]]]) -> bool:
    """All rows or none. What fails here, as under an unknown schema, is left to the client."""
    try:
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, rows in tables.items():
                marks = ", ".join("?" for _ in table.split(","))
                statement = f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING"
                connection.executemany(statement, rows)
    except sqlite3.Error:
        return False
    return True
