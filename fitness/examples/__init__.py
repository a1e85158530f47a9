"""Projects that `fitness demo` copies and optimizes."""

import shutil
from itertools import count
from pathlib import Path

from fitness.core.errors import ConfigError, suggest


def copy_example(name: str, folder: Path | None = None) -> Path:
    """Copy an example to `folder`, or to a new folder named after it."""
    examples = {
        path.parent.name: path.parent for path in Path(__file__).parent.glob("*/fitness.toml")
    }
    if name not in examples:
        raise ConfigError(f"There is no example {name!r}. {suggest(name, sorted(examples))}")
    if folder is None:
        paths = (Path(f"fitness-demo-{name}{f'-{n}' if n > 1 else ''}") for n in count(1))
        folder = next(path for path in paths if not path.exists())
    elif folder.exists():
        raise ConfigError(f"{folder} exists. Name a new folder.")
    shutil.copytree(
        examples[name], folder, ignore=shutil.ignore_patterns("__pycache__", ".fitness")
    )
    return folder
