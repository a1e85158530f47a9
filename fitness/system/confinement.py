"""What a confined command may touch, whichever sandbox enforces it."""

import fnmatch
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from fitness.core.errors import BrokenEnvironment
from fitness.system.keeper import remove_tree
from fitness.system.tool_caches import shared_caches, throwaway_caches

_ACCELERATORS = ("nvidia*", "dri", "kfd", "dxg", "accel*", "vfio", "neuron*", "infiniband", "nvmap")


class Access(Enum):
    HIDDEN = auto()
    READ = auto()
    WRITE = auto()


Rules = Mapping[Path, Access]
"""Real paths, parents first. The nearest one above a file decides; with none it is read-only."""


@dataclass(frozen=True)
class Launch:
    """A command, ready to start."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    temporary: str | None = None
    """A folder to remove once the command has ended, even if we have been killed."""
    ruleset: int | None = None
    """The descriptor of a Landlock ruleset to enter."""


class Sandbox(Protocol):
    @property
    def name(self) -> str:
        """`bubblewrap`, `landlock` or `seatbelt`."""

    def wrap(
        self, launch: Launch, rules: Rules, confinement: "Confinement"
    ) -> AbstractContextManager[Launch]:
        """`launch`, changed so that it runs under `rules`."""


@dataclass(frozen=True)
class Confinement:
    """Everything is read-only, but for `writable`, the tool caches and a private TMPDIR."""

    sandbox: Sandbox
    writable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    """Files and folders that cannot be read. They may contain `writable` and `readable` paths."""
    readable: Sequence[Path] = ()
    throwaway_caches: bool = False
    """Tool caches start empty and vanish afterwards, so that nothing can be left in them."""
    binds: Mapping[Path, Path] = field(default_factory=dict)
    """Bubblewrap only: existing places, each with the path that is shown there read-only."""

    @contextmanager
    def apply(self, launch: Launch) -> Iterator[Launch]:
        temporary = make_private_folder()
        try:
            hidden = _real([*self.hidden, temporary.parent])
            caches: list[Path] = []
            env = launch.env | throwaway_caches(temporary / ".caches")
            if not self.throwaway_caches:
                caches, variables = shared_caches(launch.env, hidden)
                env = launch.env | variables if caches else env
            # Commands that must share their temporary files are given a writable TMPDIR.
            if not any(map(Path(env.get("TMPDIR", "")).is_relative_to, self.writable)):
                env |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temporary))
            prepared = replace(launch, env=env, temporary=str(temporary))
            rules = self._rules([temporary, *caches], hidden)
            with self.sandbox.wrap(prepared, rules, self) as wrapped:
                yield wrapped
        finally:
            remove_tree(temporary)

    def _rules(self, also_writable: Sequence[Path], hidden: Sequence[Path]) -> Rules:
        wanted = {
            **dict.fromkeys(_real(self.readable), Access.READ),
            **dict.fromkeys(_real([*self.writable, *also_writable]), Access.WRITE),
            **dict.fromkeys(hidden, Access.HIDDEN),
        }
        rules: dict[Path, Access] = {}
        for path, access in sorted(wanted.items()):
            around = next((rules[p] for p in path.parents if p in rules), Access.READ)
            if access is not around and (access, around) != (Access.READ, Access.WRITE):
                rules[path] = access
        return rules


def make_private_folder() -> Path:
    """A new temporary folder that confined commands cannot see, unless it is granted to them."""
    try:
        root = Path(tempfile.gettempdir()).resolve() / f"fitness-{os.getuid()}"
        root.mkdir(mode=0o700, exist_ok=True)
        found = root.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise PermissionError(f"{root} is not a folder of yours")
        return Path(tempfile.mkdtemp(prefix="", dir=root))
    except OSError as error:
        raise BrokenEnvironment(
            f"Cannot make a temporary folder: {error}. Set TMPDIR to a folder with free space."
        ) from None


def accelerator_devices() -> list[Path]:
    """The rest of /dev stays closed, since root could read any file from the disk's device."""
    names = os.listdir("/dev")
    return [
        Path("/dev", name) for pattern in _ACCELERATORS for name in fnmatch.filter(names, pattern)
    ]


def _real(paths: Sequence[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]
