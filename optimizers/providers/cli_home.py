"""A throwaway copy of an agent CLI's configuration folder.

The CLIs must write to their folder. In the user's own, an agent could plant a hook that runs
unconfined in the user's next session, or leave notes for later trials.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CliHome:
    variable: str
    """The environment variable that moves the folder."""
    default: str
    """Where it lies otherwise, under the user's home."""
    logins: Sequence[str]
    """The only files that stay writable, since a refreshed token voids the one before it."""
    settings: Sequence[str]
    conversations: Sequence[str]
    """Hidden, since they may quote held-out files that the user wrote with this CLI."""
    beside: str = ""
    """A settings file that lies in the user's home until the folder is moved."""

    @property
    def real(self) -> Path:
        return Path(os.environ.get(self.variable) or Path.home() / self.default).absolute()

    def find(self, patterns: Sequence[str]) -> list[Path]:
        return [path for pattern in patterns for path in self.real.glob(pattern) if path.exists()]

    @contextmanager
    def private_copy(self, scratch: Path) -> Iterator[Path]:
        copy = Path(tempfile.mkdtemp(prefix="home-", dir=scratch)).resolve()
        logins = {copy / path.relative_to(self.real): path for path in self.find(self.logins)}
        entries = {copy / path.relative_to(self.real): path for path in self.find(self.settings)}
        outer = self.real if os.environ.get(self.variable) else Path.home()
        if self.beside and (outer / self.beside).exists():
            entries[copy / self.beside] = outer / self.beside
        for twin, path in (entries | logins).items():
            twin.parent.mkdir(exist_ok=True)
            if path.is_dir() or twin in logins:
                twin.symlink_to(path)
            else:
                shutil.copyfile(path, twin)
        try:
            yield copy
        finally:
            for twin, path in logins.items():
                # A CLI that saves by renaming has put its fresh token in place of our link.
                if twin.is_file() and twin.resolve() == twin:
                    shutil.copyfile(twin, path)
