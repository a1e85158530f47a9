"""One MLflow store, through `MlflowClient` alone: the fluent API keeps global state."""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag

from fitness.core.candidate import digest
from fitness.memory.mlflow_records import PARENTS_ONLY, RUN, Point, view_state
from fitness.memory.recollection import MEMORY_FILE, MOST_BYTES, MOST_RUNS
from fitness.memory.store import Store
from fitness.memory.tracking import (
    VIEW,
    Receipt,
    embedded_uri,
    run_folders,
    sqlite_path,
    sqlite_uri,
)

MEMORY_VERSION = "fitness.memory"
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"

_blank_database: list[bytes] = []
"""Kept from the first one made, since MLflow's migrations take a second."""


class Tracker:
    def __init__(self, store: Store, uri: str, reply: Callable[..., None]) -> None:
        self._store, self._uri, self._reply = store, uri, reply
        self.database = sqlite_path(uri)

    @cached_property
    def client(self) -> MlflowClient:
        if self.database and _is_missing(self.database):
            self._create_database(self.database)
        return MlflowClient(self._uri)

    def experiment(self, name: str) -> Experiment:
        """The goal's experiment, ready for runs and for the UI. Finding it ends any outage."""
        client, tags = self.client, {_VIEW_TAG: view_state()}
        found = client.get_experiment_by_name(name)
        if found is None:
            tags["mlflow.experimentKind"] = "custom_model_development"
            found = client.get_experiment(client.create_experiment(name, self._artifacts(), tags))
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
            self._reply(
                notice=f"The MLflow experiment {name!r} had been deleted, which blocks its name, "
                "so it was restored. Give the goal another name to start from nothing."
            )
        if _VIEW_TAG not in found.tags:
            client.set_experiment_tag(found.experiment_id, _VIEW_TAG, tags[_VIEW_TAG])
        self._reply(experiment=found.experiment_id)
        return found

    def search(self, experiment_id: str, condition: str) -> Iterator[Run]:
        """The active runs that meet `condition`, the latest first."""
        token = None
        while True:
            page = self.client.search_runs([experiment_id], condition, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def log(
        self,
        run_id: str,
        points: Iterable[Point] = (),
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Safe to repeat, since MLflow ignores a point that it already has."""
        self.client.log_batch(
            run_id,
            [Metric(*point) for point in points],
            [Param(*item) for item in (params or {}).items()],
            [RunTag(*item) for item in (tags or {}).items()],
        )

    def fetch_memories(self, name: str, known: Sequence[str], folder: Path) -> None:
        """Make `folder` hold the memory of each of the latest runs of `name` not in `known`."""
        if self.database and _is_missing(self.database):
            return
        found = self.client.get_experiment_by_name(name)
        active = found and found.lifecycle_stage == "active"
        parents = self.search(found.experiment_id, PARENTS_ONLY) if found and active else ()
        others = (p for p in parents if MEMORY_VERSION in p.data.tags)
        others = (p for p in others if p.data.tags.get(RUN) not in known)
        wanted = {_memory_name(parent): parent for parent in islice(others, MOST_RUNS)}
        for outdated in folder.glob("*.jsonl"):
            if outdated.name not in wanted:
                outdated.unlink()
        for file_name, parent in wanted.items():
            if not (folder / file_name).exists():
                self._download_memory(parent, folder / file_name)

    def _download_memory(self, parent: Run, destination: Path) -> None:
        run_id = parent.info.run_id
        sizes = {file.path: file.file_size or 0 for file in self.client.list_artifacts(run_id)}
        if sizes.get(MEMORY_FILE, MOST_BYTES + 1) > MOST_BYTES:
            self._reply(
                notice="Some earlier runs in MLflow cannot be recalled, since their memory.jsonl "
                "is missing or too large. Check that this machine can read their artifacts."
            )
            return
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            shutil.move(self.client.download_artifacts(run_id, MEMORY_FILE, scratch), destination)

    def _artifacts(self) -> str | None:
        """A server has its own place for them. A database would use `./mlruns`."""
        if self.database:
            return (self.database.parent / "mlartifacts").as_uri()
        is_database = self._uri.startswith(("postgres", "mysql", "mssql"))
        return (self._store.root / "mlartifacts").as_uri() if is_database else None

    def _create_database(self, path: Path) -> None:
        """Under a lock and another name: a race or a kill would leave one that cannot be opened."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not _is_missing(path):
                return
            if self._uri == embedded_uri(self._store):
                self._void_receipts()
            blank = _blank(draft)
            with draft.open("wb") as file:
                file.write(blank)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    def _void_receipts(self) -> None:
        for folder in run_folders(self._store):
            if (receipt := Receipt(self._store, folder, self._uri)).path.exists():
                receipt.expect()


def _is_missing(database: Path) -> bool:
    # Connecting to a database that was deleted leaves an empty file.
    return not database.exists() or not database.stat().st_size


def _blank(draft: Path) -> bytes:
    if not _blank_database:
        for leftover in draft.parent.glob(f"{glob.escape(draft.name)}*"):
            leftover.unlink()
        MlflowClient(sqlite_uri(draft))
        _blank_database.append(draft.read_bytes())
    return _blank_database[0]


def _memory_name(parent: Run) -> str:
    version = digest([parent.info.run_id, parent.data.tags[MEMORY_VERSION]])
    return f"{parent.info.start_time or 0:d}-{version}.jsonl"
