"""JSON for other programs to read."""

import json
import math


def json_text(data: object) -> str:
    """Strict JSON, in which an unbounded number is null."""
    return json.dumps(_finite(data), indent=2)


def _finite(data: object) -> object:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
