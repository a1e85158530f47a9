"""Passes a courier's news on to the user, and decides how long MLflow is waited for."""

from collections.abc import Callable

from fitness.memory.tracking import public_uri

PATIENCE_SECONDS = 4.0
_PATIENCE_IN_AN_OUTAGE = 2.0


class Messenger:
    """Tells each notice once, and warns once of an outage however often it recurs."""

    def __init__(self, uri: str, warn: Callable[[str], None]) -> None:
        self.uri, self._warn = uri, warn
        self.failure = ""
        """Why MLflow is out of reach, for as long as it is."""
        self.experiment = ""
        self.has_warned = False
        self._notices: set[str] = set()

    @property
    def patience(self) -> float:
        """The seconds of silence after which to give up."""
        return _PATIENCE_IN_AN_OUTAGE if self.failure else PATIENCE_SECONDS

    def hear(self, reply: dict[str, str]) -> None:
        match reply:
            case {"failure": cause}:
                self.fail(cause)
            case {"experiment": found}:
                self.experiment, self.failure = found, ""
            case {"notice": text} if text not in self._notices:
                self._notices.add(text)
                self._warn(text)

    def fail(self, cause: str) -> None:
        self.failure = cause
        if not self.has_warned:
            self.has_warned = True
            self._warn(
                f"MLflow at {public_uri(self.uri)} is unavailable ({cause}), so nothing new is "
                "recalled from it. Every trial is safe in the ledger, and is sent once MLflow is "
                "back: during this run, with the next, or by `fitness ui`."
            )
