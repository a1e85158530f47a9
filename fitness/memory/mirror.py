"""Keeps MLflow in step with the ledgers, without ever making the loop wait for it."""

from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

from fitness.core.events import AnyEvent
from fitness.core.state import RunState
from fitness.memory.courier import CRASHED, Courier, run_job
from fitness.memory.messenger import Messenger
from fitness.memory.store import Store
from fitness.memory.tracking import Receipt, tracking_uri, undelivered

_RESTARTS = 3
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
            # Each `fitness try` would pay for an import of MLflow, and during its measurement.
            self._start(follow=not state.rules.driven)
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
            courier.send(finish=True)
            if courier.wait(self._messenger):
                return
        elif courier:
            courier.end()
        if wait and self._begun:
            _deliver(self._store, self._messenger)

    def _start(self, follow: bool = True) -> None:
        where = {"store": str(self._store.root), "folder": str(self._folder)}
        try:
            Receipt(self._store, self._folder, self._uri).expect()
            if follow:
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
            self._messenger.fail(CRASHED)


def sync(store: Store, warn: Callable[[str], None]) -> None:
    """Send MLflow whatever it lacks of the store's tracked runs. Live runs send their own."""
    _deliver(store, Messenger(tracking_uri(store), warn))


def _deliver(store: Store, messenger: Messenger) -> None:
    if undelivered(store, messenger.uri):
        run_job("sync", messenger, store=str(store.root))
