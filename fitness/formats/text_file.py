"""Reads the text files that people hand us."""

from pathlib import Path

from fitness.core.errors import ConfigError


def read_text_file(path: Path, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, with its line ends as `\\n`."""
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a file. Give the path of one.")
        if (size := path.stat().st_size) > limit:
            raise ConfigError(f"{path} has {size:,} bytes, and the limit is {limit:,}. Shorten it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
