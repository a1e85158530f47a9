"""The folder that holds the runs of every goal."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from fitness.core.candidate import digest
from fitness.core.errors import BrokenEnvironment, ConfigError, suggest
from fitness.core.state import RunState
from fitness.memory.ledger import LedgerReader

if TYPE_CHECKING:
    from filelock import BaseFileLock

STORE = ".fitness"
LEDGER = "ledger.jsonl"
HTML_REPORT, MARKDOWN_REPORT = REPORTS = ("report.html", "report.md")


class Store:
    """`<root>/runs/<name>/<number>/ledger.jsonl`, with each run's other files beside it."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        if not isinstance(root, str | os.PathLike):
            raise ConfigError(f"store is {root!r}. Give the path of a folder.")
        self.root = Path(root).expanduser().resolve()

    def create(self) -> None:
        ignore = self.root / ".gitignore"
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not ignore.exists() or not ignore.stat().st_size:
                ignore.write_text("*\n")
        except OSError as error:
            raise BrokenEnvironment(
                f"Cannot create the store {self.root}: {error.strerror}. Choose a writable folder."
            ) from None

    def goal_folder(self, name: str) -> Path:
        # The hash keeps apart names that differ only in case or in what a path cannot hold.
        plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
        return self.root / "runs" / (name if plain == name else f"{plain}.{digest(name)[:8]}")

    def run_folder(self, name: str, number: int) -> Path:
        return self.goal_folder(name) / str(number)

    def lock(self, name: str) -> "BaseFileLock":
        """Take the right to write the runs of `name`. It ends with the process."""
        from filelock import FileLock, Timeout

        self.create()
        lock = FileLock(self.goal_folder(name) / "lock", thread_local=False)
        try:
            # `is_live` holds the lock for an instant, which must not turn a run away.
            lock.acquire(timeout=0.5)
        except Timeout:
            raise ConfigError(
                f"Another run of {name!r} is under way in {self.root}. Watch it with `fitness "
                "status`, end it with `fitness stop`, or give this one another name."
            ) from None
        return lock

    def is_live(self, name: str) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.goal_folder(name) / "lock", blocking=False):
                return False
        except Timeout:
            return True

    def numbers(self, name: str) -> list[int]:
        """The runs of `name`, oldest first."""
        return _numbers(self.goal_folder(name))

    def names(self) -> list[str]:
        """The goals that have runs, the most recently active last."""
        goals = self.root.glob("runs/*")
        ledgers = [goal / str(found[-1]) / LEDGER for goal in goals if (found := _numbers(goal))]
        ledgers.sort(key=lambda path: path.stat().st_mtime)
        return [getattr(next(iter(LedgerReader(path))), "name", "") for path in ledgers]

    def read(self, name: str, number: int | None = None) -> RunState:
        """A run of `name`: by default the latest."""
        numbers = self.numbers(name)
        if not numbers:
            advice = suggest(name, self.names()) or "Start one with `fitness optimize`."
            raise ConfigError(f"There is no run of {name!r} in {self.root}. {advice}")
        if number is not None and number not in numbers:
            raise ConfigError(f"{name!r} has no run {number}. Its latest is {numbers[-1]}.")
        return RunState.replay(LedgerReader(self.run_folder(name, number or numbers[-1]) / LEDGER))


def _numbers(goal_folder: Path) -> list[int]:
    ledgers = goal_folder.glob(f"*/{LEDGER}")
    return sorted(int(p.parent.name) for p in ledgers if p.parent.name.isdigit() and _has_begun(p))


def _has_begun(ledger: Path) -> bool:
    with ledger.open("rb") as file:
        return file.readline().endswith(b"\n")
