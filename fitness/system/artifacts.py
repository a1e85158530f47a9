"""Keeps the declared products of a measurement, such as trained weights, past its checkout."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from fitness.core.candidate import Candidate, candidate_key
from fitness.core.errors import BrokenEnvironment
from fitness.system.untrusted_files import lies_within


def artifact_folder(store: Path, candidate: Candidate) -> Path:
    return store / "artifacts" / candidate_key(candidate)


def save_artifacts(
    folder: Path, patterns: Sequence[str], store: Path, candidate: Candidate, *, since: int = 0
) -> list[str]:
    """Copy the files that match, and return their names. Earlier ones of other names stay.

    `since` is a change time in nanoseconds: what is older was left by another candidate.
    """
    names = [
        name
        for name in matching_files(folder, patterns)
        if not lies_within(folder / name, store) or lies_within(folder, store)
        if (folder / name).stat().st_ctime_ns >= since
    ]
    for name in names:
        _copy(folder / name, artifact_folder(store, candidate) / name)
    return names


def restore_artifacts(folder: Path, store: Path, candidate: Candidate) -> list[str]:
    """Put the candidate's saved files back, and return their names."""
    saved = artifact_folder(store, candidate)
    names = [n for n in matching_files(saved, ["*"]) if lies_within((folder / n).parent, folder)]
    for name in names:
        _copy(saved / name, folder / name)
    return names


def matching_files(folder: Path, patterns: Sequence[str]) -> list[str]:
    """The regular files that globs name, alone or in a folder. Links lead nowhere outside."""
    found = {
        os.path.relpath(path, folder)
        for pattern in patterns
        for name in glob.iglob(
            pattern.lstrip("/"), root_dir=folder, recursive=True, include_hidden=True
        )
        for path in _files_at(folder / name)
        if os.path.isfile(path) and lies_within(path, folder)
    }
    return sorted(found)


def _files_at(path: Path) -> Iterator[Path]:
    yield path
    if not path.is_symlink():
        yield from (Path(parent, name) for parent, _, names in os.walk(path) for name in names)


def _copy(source: Path, target: Path) -> None:
    """A copy that is cut short never replaces a whole one."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".copy-") as partial:
            os.replace(shutil.copy2(source, partial), target)
    except OSError as error:
        raise BrokenEnvironment(
            f"Cannot copy the artifact {source} to {target}: {error.strerror}. Free some space, "
            "or declare fewer artifacts."
        ) from None
