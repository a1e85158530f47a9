"""Which MLflow a store is mirrored to, and which of its runs have yet to arrive there."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote

from fitness.memory.store import LEDGER, Store

VIEW = "fitness"
"""The key of the UI's preset for an experiment's table."""
_SQLITE = "sqlite:///"


def user_tracking_uri() -> str | None:
    """The URI that the user set, found without importing MLflow."""
    mlflow = sys.modules.get("mlflow")
    if mlflow and hasattr(mlflow, "is_tracking_uri_set") and mlflow.is_tracking_uri_set():
        uri = str(mlflow.get_tracking_uri())
    else:
        uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    # A relative path would name another database after every change of folder.
    path = sqlite_path(uri)
    return sqlite_uri(path) if path and "?" not in uri else uri or None


def embedded_uri(store: Store) -> str:
    return sqlite_uri(store.root / "mlflow.db")


def tracking_uri(store: Store) -> str:
    return user_tracking_uri() or embedded_uri(store)


def sqlite_path(uri: str) -> Path | None:
    """The file that `uri` names, if it is a SQLite database."""
    path = unquote(uri.removeprefix(_SQLITE).partition("?")[0])
    is_file = uri.startswith(_SQLITE) and path not in ("", ":memory:")
    return Path(path).resolve() if is_file else None


def public_uri(uri: str) -> str:
    """`uri` without the parts that can hold credentials."""
    return re.sub(r"://[^/].*@", "://", uri).partition("?")[0]


class Receipt:
    """A file beside a ledger that says how much of it MLflow has.

    A run without one is not tracked. The embedded store and the user's own have one each, so
    that neither takes delivery of runs meant for the other.
    """

    def __init__(self, store: Store, folder: Path, uri: str) -> None:
        self._ledger = folder / LEDGER
        kind = "embedded" if uri == embedded_uri(store) else "external"
        self.path = folder / f"mlflow-{kind}.receipt"

    def expect(self) -> None:
        self.path.write_text("")

    def ledger_version(self) -> str:
        status = self._ledger.stat()
        return f"{status.st_size} {status.st_mtime_ns}"

    def sign(self, version: str) -> None:
        self.path.write_text(version)

    @property
    def outstanding(self) -> bool:
        try:
            return self.path.read_text(errors="replace") != self.ledger_version()
        except FileNotFoundError:
            return False


def run_folders(store: Store) -> list[Path]:
    return sorted(ledger.parent for ledger in store.root.glob(f"runs/*/*/{LEDGER}"))


def undelivered(store: Store, uri: str) -> list[Path]:
    """The folders of the tracked runs that MLflow does not have whole."""
    return [folder for folder in run_folders(store) if Receipt(store, folder, uri).outstanding]


def sqlite_uri(path: Path) -> str:
    return _SQLITE + re.sub(r"%(?=[0-9A-Fa-f]{2})", "%25", str(path)).replace("?", "%3F")
