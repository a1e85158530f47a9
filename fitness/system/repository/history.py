"""The git repository that a checkout has for itself: one commit, of the files that it shows."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from fitness.core.errors import BrokenEnvironment
from fitness.system.repository.blobs import Blobs
from fitness.system.repository.checkout import FOLDER_MARK, Checkout, Mark
from fitness.system.repository.disk import remove
from fitness.system.repository.entries import Entry
from fitness.system.repository.git import EMAIL, NAME, Git, create_repository, nul_separated

_IDENTITY = f"[user]\n\tname = {NAME}\n\temail = {EMAIL}\n[commit]\n\tgpgsign = false\n"
_IGNORED = "__pycache__\n.pytest_cache\n.mypy_cache\n.ruff_cache\n.venv\nnode_modules\n"


class History:
    """Our git runs only on `git_dir`, which commands can read but not write. The checkout's
    `.git` borrows its objects and is made anew each time, so hooks or damage there do not last.
    """

    def __init__(self, git_dir: Path, checkout: Checkout, blobs: Blobs) -> None:
        self._git_dir, self._checkout, self._blobs = git_dir, checkout, blobs
        self._git = Git.private(git_dir, checkout.tree)
        self._indexed: Mapping[str, Mark | None] | None = None
        self._commit = ""

    def renew(self, tracked: Mapping[str, Entry], inputs: list[str]) -> None:
        """Commit the `tracked` files as they now are. Git is told to ignore the `inputs`."""
        try:
            self._update(tracked)
        except BrokenEnvironment:
            # A kill leaves a lock or half an object behind.
            remove(self._git_dir)
            self._indexed = None
            self._update(tracked)
        self.discard()
        own = self._checkout.tree / ".git"
        create_repository(own, _IDENTITY)
        (own / "objects/info/alternates").write_text(f"{self._git_dir / 'objects'}\n")
        (own / "refs/heads/main").write_text(f"{self._commit}\n")
        excluded = _IGNORED + "".join(f"/{path}\n" for path in inputs)
        (own / "info/exclude").write_text(excluded, errors="surrogateescape")
        if (self._git_dir / "index").exists():
            shutil.copy2(self._git_dir / "index", own / "index")

    def discard(self) -> None:
        remove(self._checkout.tree / ".git")

    def _update(self, tracked: Mapping[str, Entry]) -> None:
        marks = self._checkout.marks
        now = {path: mark for path in tracked if (mark := marks.get(path)) and mark != FOLDER_MARK}
        if now == self._indexed:
            return
        before = self._open(tracked) if self._indexed is None else self._indexed
        self._indexed = None
        if gone := before.keys() - now.keys():
            self._git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone)
            )
        stale = nul_separated(sorted(p for p, mark in now.items() if before.get(p) != mark))
        self._git.run(
            "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=stale
        )
        tree = self._git.run("write-tree")
        self._commit = self._git.run("commit-tree", "-m", "The candidate so far", tree)
        self._indexed = now

    def _open(self, tracked: Mapping[str, Entry]) -> dict[str, Mark | None]:
        if not (self._git_dir / "index").exists():
            create_repository(self._git_dir)
            # One pack is far quicker to make than a loose object for every file.
            blobs = {entry.source for entry in tracked.values() if entry.kind.isdigit()}
            self._blobs.copy_into(self._git_dir, blobs)
        return dict.fromkeys(self._git.paths("ls-files"))
