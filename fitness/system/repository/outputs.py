"""The files that the project's own commands write, learned from running the starting tree.

A scorer that rewrites `results.json` looks the same as a candidate that rewrites `labels.csv`.
But the starting tree is the user's code, so whatever is written there is an output.
"""

import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from fitness.system.repository.disk import ancestors, load_json, save_json

_MAX_PATHS = 20_000


class Outputs:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._guard = threading.Lock()
        self._paths: dict[str, set[str]] = {
            purpose: set(paths) for purpose, paths in (load_json(file) or {}).items()
        }

    def __contains__(self, path: str) -> bool:
        known = list(self._paths.values())
        return any(place in paths for paths in known for place in (path, *ancestors(path)))

    def are_known(self, purpose: str) -> bool:
        """Whether the starting tree has been run in that kind of checkout."""
        return purpose in self._paths

    def learn(self, purpose: str, paths: Iterable[str]) -> None:
        with self._guard:
            known = self._paths.get(purpose, set())
            new = set(paths) - known
            new = {path for path in new if new.isdisjoint(ancestors(path)) and path not in self}
            if purpose not in self._paths or (new and len(known) < _MAX_PATHS):
                self._paths = {**self._paths, purpose: known | new}
                save_json(self._file, self.record())

    def record(self) -> Mapping[str, list[str]]:
        return {purpose: sorted(paths) for purpose, paths in self._paths.items()}
