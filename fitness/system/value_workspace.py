"""The workspace of candidates that have no files: they are measured in place."""

import copy
import difflib
import pprint
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fitness.core.candidate import Candidate, changed_names, same_value
from fitness.core.errors import BrokenEnvironment
from fitness.core.protocols import Completed, Site
from fitness.system.artifacts import save_artifacts
from fitness.system.confinement import make_private_folder
from fitness.system.keeper import remove_tree
from fitness.system.output import shown_output
from fitness.system.process import failure_reason, run_process
from fitness.system.used_code import UsedCode

_LONG_VALUE = 100
_MOST_LINES_ALIGNED = 2_000
"""Aligning lines takes quadratic time, so longer changes are shown as one replacement."""


class ValueWorkspace:
    """`watched` holds the command lines in use. The code that they run is fingerprinted."""

    protection = "none"

    def __init__(
        self,
        folder: Path | None = None,
        *,
        setup: str | None = None,
        watched: Sequence[str] | None = None,
        artifacts: Sequence[str] = (),
        store: Path | None = None,
    ) -> None:
        self.folder = Path(folder or ".").absolute()
        self._setup, self._artifacts = setup, artifacts
        self._store = Path(store or self.folder / ".fitness").absolute()
        self._used = None if watched is None else UsedCode(self.folder, watched, artifacts)

    def begin(self, origin: Mapping[str, Any] | None) -> dict[str, Any]:
        if self._setup:
            completed = run_process(self._setup, cwd=self.folder)
            if not completed.ok:
                raise BrokenEnvironment(
                    f"The setup command {failure_reason(completed, None)}\n"
                    f"{shown_output(completed)}\nFix it, or change `setup` under [measure]."
                )
            self._setup = None
        return {}

    def fingerprint(self) -> str:
        return self._used.fingerprint() if self._used else ""

    @contextmanager
    def materialize(self, candidate: Candidate, *, held_out: bool = False) -> Iterator[Site]:
        site = _SiteInPlace(candidate, self.folder)
        keeps_artifacts = bool(self._artifacts) and not held_out
        # Read from a new folder, since files are stamped by a coarser clock than ours.
        began = site.scratch.stat().st_ctime_ns if keeps_artifacts else 0
        try:
            yield site
        finally:
            site.close()
            if keeps_artifacts:
                save_artifacts(self.folder, self._artifacts, self._store, candidate, since=began)

    def diff(self, before: Candidate, after: Candidate) -> str:
        return diff_values(before, after)

    def merge(self, base: Candidate, ours: Candidate, theirs: Candidate) -> Candidate | None:
        return merge_values(base, ours, theirs)

    def portable(self, candidate: Candidate, *, held_out: bool = False) -> "ValueWorkspace":
        twin = copy.copy(self)
        twin._used = None
        return twin

    def close(self) -> None:
        """Nothing outlives a site."""


class _SiteInPlace:
    """Its scratch folder is made on first use, so that a function pays nothing for it."""

    def __init__(self, candidate: Candidate, folder: Path) -> None:
        self.candidate, self.folder = candidate, folder
        self._scratch: Path | None = None

    @property
    def scratch(self) -> Path:
        if self._scratch is None:
            self._scratch = make_private_folder()
        return self._scratch

    def run(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = "",
        timeout: float | None = None,
    ) -> Completed:
        return run_process(command, cwd=self.folder, env=env, stdin=stdin, timeout=timeout)

    def close(self) -> None:
        if self._scratch is not None:
            remove_tree(self._scratch)


def diff_values(before: Candidate, after: Candidate) -> str:
    """A unified diff: one line for a short value, and the changed lines of a long one."""
    lines: list[str] = []
    for name in changed_names(before, after):
        old, new = (_lines(side[name]) if name in side else [] for side in (before, after))
        if max(len(old), len(new)) <= 1:
            sides = (("-", before), ("+", after))
            lines += [f"{sign}{name} = {side[name]!r}" for sign, side in sides if name in side]
        elif len(old) + len(new) <= _MOST_LINES_ALIGNED and old != new:
            lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
        else:
            lines += [f"--- a/{name}", f"+++ b/{name}", f"@@ -1,{len(old)} +1,{len(new)} @@"]
            lines += [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return "".join(f"{line}\n" for line in lines)


def merge_values(base: Candidate, ours: Candidate, theirs: Candidate) -> dict[str, Any] | None:
    """Both sets of changes, or `None` if they give one key two different values."""
    merged = dict(ours)
    for name in changed_names(base, theirs):
        if not same_value(base, ours, name) and not same_value(ours, theirs, name):
            return None
        if name in theirs:
            merged[name] = theirs[name]
        else:
            merged.pop(name, None)
    return merged


def _lines(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.split("\n")
    text = repr(value)
    return [text] if len(text) <= _LONG_VALUE else pprint.pformat(value).split("\n")
