"""Keeps MLflow in step with the ledgers, without ever making the loop wait for it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from fitness.core.events import AnyEvent
from fitness.core.state import RunState
from fitness.memory.courier import Courier, Outcome, run_job
from fitness.memory.store import Store
from fitness.memory.tracking import Receipt, public_uri, tracking_uri, undelivered

PATIENCE_SECONDS = 5.0
"""How long a silent MLflow is waited for."""
_PATIENCE_IN_AN_OUTAGE = 2.0
_RESTARTS = 3


class Messenger:
    """Passes a courier's news on to the user: each notice once, and one warning for an outage."""

    def __init__(self, uri: str, warn: Callable[[str], None]) -> None:
        self._uri, self._warn = uri, warn
        self._notices: set[str] = set()
        self.has_warned = False

    def hear(self, reply: dict[str, str]) -> None:
        if "failure" in reply:
            self.fail(reply["failure"])
        elif "notice" in reply and reply["notice"] not in self._notices:
            self._notices.add(reply["notice"])
            self._warn(reply["notice"])

    def conclude(self, outcome: Outcome) -> None:
        if outcome != "done":
            self.fail("it does not answer" if outcome == "stalled" else "its client crashed")

    def fail(self, cause: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            self._warn(
                f"MLflow at {public_uri(self._uri)} is unavailable ({cause}), so nothing new is "
                "recalled from it. Every trial is safe in the ledger, and is sent once MLflow is "
                "back: during this run, with the next, or by `fitness ui`."
            )


_sessions: WeakValueDictionary[tuple[Path, str], Messenger] = WeakValueDictionary()


def messenger_of(store: Store, name: str, uri: str, warn: Callable[[str], None]) -> Messenger:
    """That of the goal's open mirror, if it has one, so that an outage is told once."""
    return _sessions.get((store.root, name)) or Messenger(uri, warn)


class Mirror:
    """Mirrors one session of a run. A courier reads the ledger, so events cost nothing here."""

    def __init__(
        self, store: Store, name: str, number: int, *, warn: Callable[[str], None]
    ) -> None:
        self._store, self._folder = store, store.run_folder(name, number)
        self._uri = tracking_uri(store)
        self._session = (store.root, name)
        self._messenger = _sessions[self._session] = Messenger(self._uri, warn)
        self._courier: Courier | None = None
        self._begun = False
        self._restarts_left = _RESTARTS

    def notify(self, event: AnyEvent, state: RunState) -> None:
        """Call once `event` is in the ledger."""
        # A run whose baseline cannot be read is discarded, so MLflow must not hear of it.
        if not self._begun and any(epoch.opened for epoch in state.epochs):
            self._begun = True
            self._start()
        while self._courier and not self._courier.replies.empty():
            reply = self._courier.replies.get()
            self._messenger.hear(reply)
            if "outcome" in reply:
                self._restart()

    def close(self, wait: bool = True) -> None:
        """Return once MLflow has everything, or has gone silent. What is left arrives later."""
        courier, self._courier = self._courier, None
        _sessions.pop(self._session, None)
        if courier and wait:
            self._finish(courier)
        elif courier:
            courier.end()

    def _start(self) -> None:
        try:
            Receipt(self._store, self._folder, self._uri).expect()
            where = {"store": str(self._store.root), "folder": str(self._folder)}
            self._courier = Courier.start("follow", self._uri, **where)
        except OSError as error:
            self._messenger.fail(error.strerror or str(error))

    def _restart(self) -> None:
        assert self._courier
        self._courier.end()
        self._courier, self._restarts_left = None, self._restarts_left - 1
        if self._restarts_left >= 0:
            self._start()
        else:
            self._messenger.conclude("died")

    def _finish(self, courier: Courier) -> None:
        messenger = self._messenger
        patience = _PATIENCE_IN_AN_OUTAGE if messenger.has_warned else PATIENCE_SECONDS
        courier.send(finish=True)
        outcome = courier.wait(patience, messenger.hear)
        if outcome == "died":
            with suppress(OSError):
                root = str(self._store.root)
                outcome = run_job("sync", self._uri, patience, messenger.hear, store=root)
        messenger.conclude(outcome)


def sync(store: Store, warn: Callable[[str], None]) -> None:
    """Send MLflow whatever it lacks of the store's tracked runs. Live runs send their own."""
    uri = tracking_uri(store)
    if undelivered(store, uri):
        messenger = Messenger(uri, warn)
        root = str(store.root)
        messenger.conclude(run_job("sync", uri, PATIENCE_SECONDS, messenger.hear, store=root))
