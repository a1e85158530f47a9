"""Candidates: mappings of names to values, and their lossless form as JSON."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from fitness.core.errors import ConfigError
from fitness.core.limits import MAX_NESTING
from fitness.core.values import format_number, one_line

Candidate: TypeAlias = Mapping[str, Any]

_ABSENT = object()
_canonical = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class File:
    """The version of a file, as git's mode and object id.

    A candidate maps a path to one of these only where it differs from the starting tree.
    """

    mode: str
    blob: str
    added: bool = False
    """Whether the starting tree lacks the path."""

    def __str__(self) -> str:
        return "deleted" if self == DELETED else f"file {self.blob[:10]}"


DELETED = File("000000", "")


def parameters(candidate: Candidate) -> dict[str, Any]:
    return {name: value for name, value in candidate.items() if not isinstance(value, File)}


def files(candidate: Candidate) -> dict[str, File]:
    return {name: value for name, value in candidate.items() if isinstance(value, File)}


def changed_names(before: Candidate, after: Candidate) -> list[str]:
    return [name for name in {**before, **after} if not same_value(before, after, name)]


def same_value(one: Candidate, other: Candidate, name: str) -> bool:
    """Whether both hold the same under `name`. 1, 1.0 and True differ: code can tell them apart."""
    first, second = one.get(name, _ABSENT), other.get(name, _ABSENT)
    if first is second or first is _ABSENT or second is _ABSENT:
        return first is second
    if type(first) is type(second) and type(first) in (int, str, File):
        return bool(first == second)
    if type(first) is type(second) is float:
        return repr(first) == repr(second)
    return _canonical(_encode(first, name, 0)) == _canonical(_encode(second, name, 0))


def candidate_key(candidate: Candidate) -> str:
    """An identifier that equal candidates share."""
    return digest(encode_candidate(candidate))


def digest(data: object) -> str:
    """A short, stable hash of JSON data."""
    return hashlib.blake2b(_canonical(data).encode(), digest_size=10).hexdigest()


def describe_change(before: Candidate, after: Candidate) -> str:
    """The change in a few words, such as `rate=0.2, model.py`."""
    words = []
    for name in changed_names(before, after):
        value = after.get(name, before.get(name))
        if isinstance(value, File):
            words.append(name)
        elif name not in after:
            words.append(f"drop {name}")
        else:
            shown = format_number(value) if isinstance(value, float) else one_line(str(value), 40)
            words.append(f"{name}={shown}")
    return one_line(", ".join(words)) or "no change"


def encode_candidate(candidate: Candidate) -> dict[str, Any]:
    if not isinstance(candidate, Mapping) or not all(isinstance(name, str) for name in candidate):
        found = one_line(repr(candidate), 80)
        raise ConfigError(f"The candidate is {found}. Give a dict whose keys are text.")
    return {name: _encode(value, name, 0) for name, value in candidate.items()}


def decode_candidate(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _decode(value) for name, value in record.items()}


def _encode(value: Any, name: str, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ConfigError(
            f"The candidate's {name!r} is nested over {MAX_NESTING} deep. Flatten it."
        )
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        plain = _encode(value.tolist(), name, depth + 1)
        return {"$array": [plain, str(value.dtype)]} if value.ndim else plain
    match value:
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case File():
            return {"$file": [value.mode, value.blob, value.added]}
        case list() | tuple():
            items = [_encode(item, name, depth + 1) for item in value]
            return items if isinstance(value, list) else {"$tuple": items}
        case set() | frozenset():
            return {"$set": sorted((_encode(v, name, depth + 1) for v in value), key=_canonical)}
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: _encode(item, name, depth + 1) for key, item in value.items()}
        case Mapping():
            return {"$dict": [_encode(list(pair), name, depth + 1) for pair in value.items()]}
    raise ConfigError(
        f"The candidate's {name!r} holds a {type(value).__name__}, which cannot be recorded. Use "
        "numbers, text, or lists and dicts of them, and build other objects in the measure."
    )


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"$file": [mode, blob, added]}:
            return File(mode, blob, added)
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(_decode(items))
        case {"$set": items}:
            return set(_decode(items))
        case {"$dict": pairs}:
            return dict(_decode(pairs))
        case {"$array": [items, dtype]}:
            import numpy as np

            return np.array(_decode(items), dtype=dtype)
    return {key: _decode(item) for key, item in value.items()}
