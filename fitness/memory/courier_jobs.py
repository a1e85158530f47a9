"""What the courier does: deliver ledgers to MLflow, and fetch what earlier runs learned."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fitness.core.errors import BrokenEnvironment
from fitness.core.values import one_line
from fitness.memory.mlflow_replica import Replica
from fitness.memory.mlflow_store import Tracker
from fitness.memory.store import Store
from fitness.memory.tracking import Receipt, public_uri, undelivered
from fitness.system.secrets import mask_secrets

_POLL_SECONDS = 1.0
_LONGEST_BACK_OFF = 30.0
_LOCK_SECONDS = 3.0

Reply = Callable[..., None]


def do_job(job: dict[str, Any], reply: Reply, told_to_finish: Callable[[float], bool]) -> None:
    errand = _Errand(Store(job["store"]), job["uri"], reply)
    match job["job"]:
        case "follow":
            errand.follow(Path(job["folder"]), told_to_finish)
        case "sync":
            errand.attempt(errand.deliver_backlog)
        case "view":
            errand.attempt(partial(errand.prepare_view, job["name"]))
        case "recall":
            errand.attempt(partial(errand.fetch, job["name"], job["known"], Path(job["folder"])))


class _Errand:
    def __init__(self, store: Store, uri: str, reply: Reply) -> None:
        self._store, self._uri, self._reply = store, uri, reply
        self._tracker = Tracker(store, uri, reply)
        self._replica: Replica | None = None

    def attempt(self, work: Callable[[], None]) -> bool:
        """Whether `work` succeeded. Any failure but a timeout gets a second chance."""
        for chances_left in (1, 0):
            try:
                work()
                return True
            except Exception as error:  # Drivers and plugins raise what they like.
                # What arrived is unknown, so the next attempt starts by looking.
                self._tracker, self._replica = Tracker(self._store, self._uri, self._reply), None
                cause = _innermost(error)
                if isinstance(cause, TimeoutError) or not chances_left:
                    self._reply(failure=self._in_words(cause))
                    break
                time.sleep(0.2)
        return False

    def follow(self, folder: Path, told_to_finish: Callable[[float], bool]) -> None:
        """Mirror a live run. Its lock tells other couriers to leave it alone."""
        lock, pause, backlog_delivered = _lock(folder), _POLL_SECONDS, False
        try:
            while not told_to_finish(0):
                if self.attempt(partial(self._push, folder, lock)):
                    pause = _POLL_SECONDS
                    backlog_delivered = backlog_delivered or self.attempt(self.deliver_backlog)
                else:
                    pause = min(2 * pause, _LONGEST_BACK_OFF)
                if told_to_finish(pause):
                    break
            if self.attempt(partial(self._complete, folder, lock)):
                self.attempt(self.deliver_backlog)
        finally:
            lock.release(force=True)

    def deliver_backlog(self) -> None:
        for folder in undelivered(self._store, self._uri):
            with suppress(Timeout), _lock(folder).acquire(blocking=False):
                receipt = Receipt(self._store, folder, self._uri)
                version = receipt.ledger_version()
                try:
                    Replica(self._tracker, folder).complete()
                except BrokenEnvironment as damage:
                    self._reply(notice=f"A run was not mirrored to MLflow. {damage}")
                receipt.sign(version)

    def prepare_view(self, name: str) -> None:
        self._tracker.experiment(name)

    def fetch(self, name: str, known: list[str], folder: Path) -> None:
        self._tracker.fetch_memories(name, known, folder)

    def _push(self, folder: Path, lock: FileLock) -> None:
        with suppress(Timeout):
            self._held(folder, lock, 0).push()

    def _complete(self, folder: Path, lock: FileLock) -> None:
        receipt = Receipt(self._store, folder, self._uri)
        version = receipt.ledger_version()
        with suppress(Timeout):  # Another courier has it, and the receipt stays outstanding.
            self._held(folder, lock, _LOCK_SECONDS).complete()
            receipt.sign(version)

    def _held(self, folder: Path, lock: FileLock, seconds: float) -> Replica:
        lock.acquire(timeout=seconds)
        self._replica = self._replica or Replica(self._tracker, folder)
        return self._replica

    def _in_words(self, error: BaseException) -> str:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return one_line(mask_secrets(text.replace(self._uri, public_uri(self._uri))), 300)


def _innermost(error: BaseException) -> BaseException:
    """The error that says what happened, under those of the libraries that passed it on."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    return error


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "mlflow.lock")
