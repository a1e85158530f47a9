"""Sends the requests of a frozen corpus through the product's own surface."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fitness.core.errors import UnusableReading
from fitness.core.limits import MAX_CASES
from fitness.core.protocols import Site
from fitness.system.process import failure_reason


@dataclass(frozen=True)
class Driven:
    requests: int
    failures: list[str]
    """The product may fail on some requests: the measure command sees what that left undone."""


def drive_corpus(
    site: Site,
    command: str,
    corpus: str,
    env: Mapping[str, str],
    time_left: Callable[[], float | None],
) -> Driven:
    """Each file goes to a fresh process, whose answer is saved under `FITNESS_RESPONSES`."""
    requests = _requests(site.folder / corpus, corpus)
    failures, answers = [], {}
    for name, content in requests.items():
        case_env = {**env, "FITNESS_CASE": name}
        completed = site.run(command, env=case_env, stdin=content, timeout=time_left())
        if completed.timed_out:
            raise UnusableReading(f"timed out while driving the request {name!r}")
        if not completed.ok:
            failures.append(f"the request {name!r} {failure_reason(completed, None)}")
        answers[name] = completed.stdout
    if len(failures) == len(requests):
        raise UnusableReading(f"the drive command failed on every request: {failures[0]}")
    _save(answers, Path(env["FITNESS_RESPONSES"]))
    return Driven(len(requests), failures)


def _requests(folder: Path, corpus: str) -> dict[str, bytes]:
    """All are read first, so that the product cannot rewrite the ones still to come."""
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
    try:
        return {name: (folder / name).read_bytes() for name in names}
    except OSError as error:
        raise UnusableReading(f"the corpus {corpus!r} cannot be read: {error}") from None


def _save(answers: Mapping[str, str], folder: Path) -> None:
    try:
        os.mkdir(folder)  # fails if the product put a link or forged answers here
        for name, answer in answers.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(answer, encoding="utf-8")
    except OSError as error:
        raise UnusableReading(f"the responses cannot be saved: {error}") from None
