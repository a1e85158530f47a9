"""Sends the requests of a frozen corpus through the product's own surface."""

import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fitness.core.errors import UnusableReading
from fitness.core.limits import MAX_CASES
from fitness.core.protocols import Site
from fitness.system.process import failure_reason
from fitness.system.untrusted_files import lies_within


@dataclass(frozen=True)
class Driven:
    requests: int
    failures: list[str]
    """The product may fail on some requests: the measure command sees what that left undone."""


def drive_corpus(
    site: Site,
    command: str,
    corpus: str,
    responses: Path,
    env: Mapping[str, str],
    time_left: Callable[[], float | None],
) -> Driven:
    """Each file goes to a fresh process, whose output is saved by that name in `responses`."""
    names = _request_names(site.folder / corpus, corpus)
    failures = []
    try:
        for name in names:
            request = (site.folder / corpus / name).read_bytes()
            case_env = {**env, "FITNESS_CASE": name}
            completed = site.run(command, env=case_env, stdin=request, timeout=time_left())
            failure = f"the request {name!r} {failure_reason(completed, None)}"
            if completed.timed_out:
                raise UnusableReading(f"timed out while driving the request {name!r}")
            if completed.returncode in (-signal.SIGTERM, -signal.SIGKILL):
                raise UnusableReading(failure)  # the run is being stopped
            if not completed.ok:
                failures.append(failure)
            _save(completed.stdout, responses / name, site.scratch)
    except OSError as error:
        raise UnusableReading(f"the corpus {corpus!r} cannot be driven: {error}") from None
    if len(failures) == len(names):
        raise UnusableReading(f"the drive command failed on every request: {failures[0]}")
    return Driven(len(names), failures)


def _request_names(folder: Path, corpus: str) -> list[str]:
    names = sorted(
        name
        for path in folder.rglob("*")
        if path.is_file() and "/." not in "/" + (name := path.relative_to(folder).as_posix())
    )
    if not 0 < len(names) <= MAX_CASES:
        raise UnusableReading(
            f"the corpus {corpus!r} has {len(names):,} files. Give a folder with one file for "
            f"each request, up to {MAX_CASES:,}"
        )
    return names


def _save(response: str, path: Path, scratch: Path) -> None:
    """The product can write to `scratch`, and a link of its making must not steer our write."""
    if not lies_within(path, scratch):
        raise PermissionError(f"{path} leads out of its folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(response)
