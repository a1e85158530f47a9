"""A private folder that can be brought to any set of files, and tells what has changed in it."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fitness.system.repository.blobs import Blobs
from fitness.system.repository.disk import ancestors, create_file, remove
from fitness.system.repository.entries import BUILT, COPY, FOLDER, LINK, Entry

Mark = tuple[int, int, int]
"""Mode, inode and ctime. Unlike a size or an mtime, no command can set a ctime back."""
FOLDER_MARK: Mark = (stat.S_IFDIR, 0, 0)


class Checkout:
    """Only differences are written, so a reset costs little however large the tree is."""

    def __init__(self, tree: Path, blobs: Blobs) -> None:
        self.tree = tree
        self.marks: dict[str, Mark] = {}
        """Everything in the tree, as last seen."""
        self.placed: dict[str, Entry] = {}
        """Those paths that nothing has touched since we wrote them."""
        self._blobs = blobs

    def record(self) -> dict[str, Any]:
        return {path: (*entry, *self.marks[path]) for path, entry in self.placed.items()}

    def recall(self, record: Mapping[str, Any]) -> None:
        """Take over from another process. However stale its record, `notice` corrects it."""
        self.placed = {path: Entry(*row[:3]) for path, row in record.items()}
        self.marks = {path: tuple(row[3:]) for path, row in record.items()}

    def notice(self) -> list[str]:
        """The paths that have appeared, gone or been touched since the last look."""
        before, self.marks = self.marks, self._scan()
        if before == self.marks:
            return []
        changed = [path for path, mark in self.marks.items() if before.get(path) != mark]
        changed += before.keys() - self.marks.keys()
        for path in changed:
            self.placed.pop(path, None)
        return sorted(changed)

    def sync(self, wanted: Mapping[str, Entry], spare: Callable[[str], bool] | None = None) -> None:
        """Make the tree hold `wanted`, whose folders must be listed too, and nothing else.

        Paths for which `spare` is true stay as they are.
        """
        wrong = {path for path, entry in wanted.items() if self.placed.get(path) != entry}
        wrong |= self.marks.keys() - wanted.keys()
        if spare:
            spared = set(filter(spare, wrong))
            around = {folder for path in spared & self.marks.keys() for folder in ancestors(path)}
            wrong -= spared | around
        for path in sorted(wrong & self.marks.keys(), reverse=True):
            self.placed.pop(path, None)
            if not (self.marks.pop(path) == FOLDER_MARK and wanted.get(path) == FOLDER):
                remove(f"{self.tree}/{path}")
        with self._blobs.reader() as read:
            for path in sorted(wrong & wanted.keys()):
                self._place(path, wanted[path], read)
        if wrong:
            self.await_next_tick()

    def await_next_tick(self) -> None:
        """Wait until a write would get a later ctime than any that has been marked."""
        os.utime(self.tree)
        latest = self.tree.stat().st_ctime_ns
        for _ in range(2_500):
            os.utime(self.tree)
            if self.tree.stat().st_ctime_ns != latest:
                return
            time.sleep(0.001)

    def _place(self, path: str, entry: Entry, read: Callable[[str], bytes]) -> None:
        target = f"{self.tree}/{path}"
        parent = path.rpartition("/")[0]
        if entry.kind == BUILT or (parent and self.marks.get(parent) != FOLDER_MARK):
            return
        # Where letter case is ignored, another spelling of a path may have got there first.
        with suppress(FileExistsError):
            if entry == FOLDER:
                os.mkdir(target)
            elif entry.kind == LINK:
                os.symlink(entry.source, target)
            elif entry.kind != COPY:
                create_file(target, entry.kind, read(entry.source))
            elif os.path.isfile(entry.source) and not os.path.lexists(target):
                shutil.copy2(entry.source, target)
        with suppress(FileNotFoundError):
            self.marks[path] = _mark(os.lstat(target))
            self.placed[path] = entry

    def _scan(self) -> dict[str, Mark]:
        if self.tree.is_symlink() or not self.tree.is_dir():
            remove(self.tree)
            self.tree.mkdir(parents=True)
        marks: dict[str, Mark] = {}
        pending = [("", self.tree.lstat().st_mode)]
        while pending:
            prefix, mode = pending.pop()
            if mode & 0o700 != 0o700:
                os.chmod(f"{self.tree}/{prefix}", mode | 0o700)
            # Listing by descriptor saves the kernel from walking the whole path for every file.
            folder = os.open(f"{self.tree}/{prefix}", os.O_RDONLY)
            try:
                for name in os.listdir(folder):
                    found = os.lstat(name, dir_fd=folder)
                    marks[prefix + name] = _mark(found)
                    if stat.S_ISDIR(found.st_mode) and (prefix or name != ".git"):
                        pending.append((f"{prefix}{name}/", found.st_mode))
            finally:
                os.close(folder)
        marks.pop(".git", None)
        return marks


def _mark(found: os.stat_result) -> Mark:
    if stat.S_ISDIR(found.st_mode):
        return FOLDER_MARK
    return (found.st_mode, found.st_ino, found.st_ctime_ns)
