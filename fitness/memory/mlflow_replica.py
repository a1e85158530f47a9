"""One run's copy in MLflow. Every write is safe to repeat, and to be killed in."""

import time
from functools import cached_property
from itertools import islice
from pathlib import Path

from mlflow.entities import Run

from fitness.core import events
from fitness.core.candidate import digest
from fitness.core.learning.memory import Memory
from fitness.core.state import RunState
from fitness.memory import mlflow_records as records
from fitness.memory.ledger import LedgerReader
from fitness.memory.mlflow_bulk import insert_children, insert_points
from fitness.memory.mlflow_records import ChildRecord, Point, milliseconds
from fitness.memory.mlflow_store import MEMORY_VERSION, Tracker
from fitness.memory.recollection import MEMORY_FILE, encode_memory, recollect, scrubbed
from fitness.memory.store import LEDGER, REPORTS

_CHECKPOINT = "fitness.ledger_lines"
"""How many lines of the ledger have arrived whole."""
_LINES_PER_BATCH = 3000
_MEMORY_TIME_SHARE = 0.02
"""Of a live run's time, how much may go into uploading its memory in case it is killed."""


class Replica:
    """Starts by looking at what has arrived. After any error, make a new one."""

    def __init__(self, tracker: Tracker, folder: Path) -> None:
        self._tracker, self._folder = tracker, folder
        self._reader = LedgerReader(folder / LEDGER)
        self._state = RunState.replay(islice(self._reader, 1))
        self._experiment = tracker.experiment(self._state.name)
        parent = max(self._parents(), key=_checkpoint, default=None) or self._create_parent()
        self._id: str = parent.info.run_id
        self._arrived, self._tags = _checkpoint(parent), dict(parent.data.tags)
        self._running = parent.info.status == "RUNNING"
        self._unfinished: set[int] = set()
        self._decided_at: dict[int, float] = {}
        self._memory_due, self._memory_lines = 0.0, 0

    def push(self) -> None:
        """Send what is new in the ledger of a live run."""
        if not self._running:
            self._tracker.client.update_run(self._id, "RUNNING")
            self._running = True
        self._catch_up()
        self._set_tags(records.parent_tags(self._state, None))
        if time.monotonic() >= self._memory_due:
            began = time.monotonic()
            self._send_memory()
            self._memory_due = began + (time.monotonic() - began) / _MEMORY_TIME_SHARE

    def complete(self) -> None:
        """Send everything, for a run that nobody is working on."""
        state, client = self._state, self._tracker.client
        self._catch_up()
        self._tracker.log(self._id, records.closing_points(state), records.parent_params(state))
        self._set_tags(records.parent_tags(state, None))
        if not self._tracker.database:
            self._delete_strays()
        if (status := records.parent_status(state)) == "RUNNING":
            client.update_run(self._id, status)
        else:
            client.set_terminated(self._id, status, milliseconds(state.at))
        # Files come last, since their store can be out of reach when the server is not.
        self._send_memory()
        summary = Memory(state.trials, (), state.baseline).markdown()
        client.log_text(self._id, scrubbed(summary), "memory.md")
        self._set_tags(records.parent_tags(state, self._send_reports()))

    def _parents(self) -> list[Run]:
        return self._search(f"tags.`{records.RUN}` = '{self._state.started.run}'")

    def _create_parent(self) -> Run:
        started = self._state.started
        tags = {records.KIND: "optimization", records.RUN: started.run}
        name = f"{started.name[:200]} #{started.number}"
        experiment, start = self._experiment.experiment_id, milliseconds(started.at)
        parent = self._tracker.client.create_run(experiment, start, tags, name)
        self._tracker.log(parent.info.run_id, params=records.parent_params(self._state))
        self._children = {}
        return parent

    def _search(self, condition: str) -> list[Run]:
        return list(self._tracker.search(self._experiment.experiment_id, condition))

    @property
    def _own_children(self) -> str:
        return f"tags.`{records.PARENT}` = '{self._id}'"

    @cached_property
    def _children(self) -> dict[int, str]:
        """Run ids by trial. Of two for one trial, the one that was completed."""
        found = self._tracker.search(self._experiment.experiment_id, self._own_children)
        listed = sorted(
            (run.info.status != "RUNNING", int(run.data.tags[records.TRIAL]), run.info.run_id)
            for run in found
            if run.data.tags.get(records.TRIAL, "").isdecimal()
        )
        complete = {number for is_complete, number, _ in listed if is_complete}
        self._unfinished = {number for _, number, _ in listed} - complete
        return {number: run_id for _, number, run_id in listed}

    def _catch_up(self) -> None:
        while True:
            before = self._reader.lines
            points, changed = self._read_batch()
            if self._reader.lines == before:
                return
            if points:
                self._send_points(points)
            if changed:
                self._send_children(changed)
            if points or changed:
                self._set_tags({_CHECKPOINT: str(self._reader.lines)})

    def _read_batch(self) -> tuple[list[Point], list[int]]:
        """The parent's new points, and the trials that are new or have learned something."""
        state = self._state
        points: list[Point] = []
        changed: dict[int, None] = {}
        for event in islice(self._reader, _LINES_PER_BATCH):
            steps = len(state.steps)
            state.apply(event)
            if isinstance(event, events.Decided):
                self._decided_at[event.number] = event.at
            if self._reader.lines <= self._arrived:
                continue
            if len(state.steps) > steps:
                points += records.step_points(state)
            if isinstance(event, events.Decided):
                points += records.trial_points(state.trial(event.number), event.at)
            if isinstance(event, events.Decided | events.Learned):
                changed[event.number] = None
        return points, list(changed)

    def _send_points(self, points: list[Point]) -> None:
        # MLflow keeps a table of each metric's latest value, which the client updates.
        ordered = sorted(points, key=lambda point: (point.step, point.timestamp, point.value))
        latest = set({point.key: point for point in ordered}.values())
        earlier = [point for point in points if point not in latest]
        database = self._tracker.database
        inserted = database and earlier and insert_points(database, self._id, earlier)
        self._tracker.log(self._id, latest if inserted else points)

    def _send_children(self, numbers: list[int]) -> None:
        known, children = self._children, [self._record(number) for number in numbers]
        plain = [child for child in children if child.number not in known and not child.files]
        database = self._tracker.database
        inserted = insert_children(database, self._experiment, plain) if database and plain else {}
        known |= inserted
        for child in children:
            if child.number not in inserted:
                self._send_child(child)

    def _record(self, number: int) -> ChildRecord:
        trial = scrubbed(self._state.trial(number))
        start, end = self._state.proposals[number].at, self._decided_at[number]
        return records.child_record(trial, self._id, start, end)

    def _send_child(self, child: ChildRecord) -> None:
        client, run_id = self._tracker.client, self._children.get(child.number)
        if run_id is None:
            created = client.create_run(self._experiment.experiment_id, child.start, child.tags)
            run_id = self._children[child.number] = created.info.run_id
        else:
            self._tracker.log(run_id, tags=child.tags)
            if child.number not in self._unfinished:
                return
        self._tracker.log(run_id, child.points, child.params)
        for name, text in child.files.items():
            client.log_text(run_id, text, name)
        # Last, so that a child that is still RUNNING is known to be incomplete.
        client.set_terminated(run_id, child.status, child.end)
        self._unfinished.discard(child.number)

    def _set_tags(self, tags: dict[str, str]) -> None:
        """Send those that have changed. An empty one is removed."""
        tags = scrubbed(tags)
        changed = {key: value for key, value in tags.items() if value != self._tags.get(key, "")}
        if filled := {key: value for key, value in changed.items() if value}:
            self._tracker.log(self._id, tags=filled)
        for key in changed.keys() - filled.keys():
            self._tracker.client.delete_tag(self._id, key)
        self._tags |= changed

    def _send_memory(self) -> None:
        if self._memory_lines == self._reader.lines:
            return
        text = encode_memory(recollect(self._state))
        if (version := digest(text)) != self._tags.get(MEMORY_VERSION):
            self._tracker.client.log_text(self._id, text, MEMORY_FILE)
            self._set_tags({MEMORY_VERSION: version})
        self._memory_lines = self._reader.lines

    def _send_reports(self) -> str | None:
        """The link to the report. A paused run's may show held-out results, which must wait."""
        state = self._state
        has_held_out = state.held_out_checks or any(e.held_out_readings for e in state.epochs)
        if not state.finished and (has_held_out or not state.paused):
            return None
        written = [name for name in REPORTS if (self._folder / name).exists()]
        for name in written:
            text = (self._folder / name).read_text(encoding="utf-8", errors="replace")
            self._tracker.client.log_text(self._id, scrubbed(text), name)
        page = f"#/experiments/{self._experiment.experiment_id}/runs/{self._id}/artifacts"
        return f"{page}/{written[0]}" if written else None

    def _delete_strays(self) -> None:
        """A server that hung can still create a run after we gave up and made another."""
        children = self._search(f"{self._own_children} and attributes.status = 'RUNNING'")
        children = [child for child in children if records.TRIAL in child.data.tags]
        for stray in (*children, *self._parents()):
            if stray.info.run_id != self._id:
                self._tracker.client.delete_run(stray.info.run_id)


def _checkpoint(parent: Run) -> int:
    return int(parent.data.tags.get(_CHECKPOINT, 0))
