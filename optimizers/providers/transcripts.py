"""Reads what agent CLIs print. Their exit codes alone do not tell success from failure."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import time
from typing import Any

from fitness.core.protocols import Completed
from fitness.core.values import is_number
from fitness.optimizers.providers.prices import Usage, list_price
from fitness.optimizers.providers.refusals import Refusal

_GEMINI_LOGIN_EXIT = 41
_PROVIDER_ERRORS = (
    re.compile(r"^litellm\.\w+Error\b.*(?:\n.+){0,3}", re.M),  # aider, which wraps its lines
    re.compile(r'"stopReason": ?"error".*?"errorMessage": ?".{0,400}'),  # pi
)


@dataclass(frozen=True)
class Transcript:
    reply: str = ""
    tokens: int = 0
    cost: float | None = None
    refusal: Refusal | None = None
    finished: bool = True
    """Whether the CLI said that it was done."""


def read_claude(completed: Completed, model: str | None) -> Transcript:
    result: dict[str, Any] | None = None
    requests: dict[str, Usage] = {}
    seconds = refusal = None
    for event in _json_objects(completed.stdout):
        match event:
            case {"type": "result"}:
                result = event
            case {"type": "assistant", "message": {"id": id, "model": name, "usage": dict(counts)}}:
                requests[id], refusal = _claude_usage(name, counts), None
            case {"subtype": "api_retry", "error_status": int(status)}:
                refusal = Refusal(f"the provider kept answering with status {status}", status)
            case {"rate_limit_info": {"status": "rejected", "resetsAt": reset}} if is_number(reset):
                seconds = reset - time() + 1
    if result is None:
        # It was cut off, so only the requests that it got through tell what it spent.
        return _priced("", requests.values(), refusal, finished=False)
    reply = str(result.get("result") or "")
    refusal = None
    if result.get("is_error"):
        words = reply or "; ".join(map(str, result.get("errors") or [result.get("subtype")]))
        refusal = Refusal(words, result.get("api_error_status"), seconds)
    cost = result.get("total_cost_usd")
    tokens = _claude_usage("", result.get("usage") or {}).tokens
    return Transcript(reply, tokens, cost if is_number(cost) else None, refusal)


def read_codex(completed: Completed, model: str | None) -> Transcript:
    reply, refusal, turns = "", None, []
    for event in _json_objects(completed.stdout):
        match event:
            case {"item": {"type": "agent_message", "text": str(text)}}:
                reply, refusal = text, None
            case {"type": "turn.completed", "usage": dict(counts)}:
                kinds = ("input", "output", "cached_input", "cache_write_input")
                turns.append(Usage(model or "", *(_count(counts, f"{k}_tokens") for k in kinds)))
                refusal = None
            case {"type": "error", "message": str(words)} | {"error": {"message": str(words)}}:
                refusal = Refusal(words)
            case {"type": "item.completed"}:
                refusal = None
    return _priced(reply, turns, refusal, finished=bool(turns))


def read_gemini(completed: Completed, model: str | None) -> Transcript:
    reply, refusal, usages = None, None, []
    for event in (*_json_objects(completed.stderr), *_json_objects(completed.stdout)):
        match event:
            case {"stats": {"models": dict(models)}}:
                usages = [_gemini_usage(n, stats.get("tokens", {})) for n, stats in models.items()]
        match event:
            case {"error": {"message": str(words)} as error}:
                code = error.get("code")
                refusal = Refusal(words, 401 if code == _GEMINI_LOGIN_EXIT else code)
            case {"response": str(text)}:
                reply, refusal = text, None
    return _priced(reply or "", usages, refusal, finished=reply is not None)


def provider_error(output: str) -> Refusal | None:
    """The last error from a provider in the output of an agent that exits with 0 regardless."""
    found = [words for pattern in _PROVIDER_ERRORS for words in pattern.findall(output)]
    return Refusal(" ".join(found[-1].split())) if found else None


def _claude_usage(model: str, counts: dict[str, Any]) -> Usage:
    kinds = ("input", "output", "cache_read_input", "cache_creation_input")
    fresh, output, read, written = (_count(counts, f"{kind}_tokens") for kind in kinds)
    return Usage(model, fresh + read + written, output, read, written)


def _gemini_usage(model: str, counts: dict[str, Any]) -> Usage:
    given = _count(counts, "prompt") + _count(counts, "tool")
    made = _count(counts, "candidates") + _count(counts, "thoughts")
    return Usage(model, given, made, _count(counts, "cached"))


def _count(counts: dict[str, Any], key: str) -> int:
    return max(0, int(counts[key])) if is_number(counts.get(key)) else 0


def _priced(
    reply: str, usages: Iterable[Usage], refusal: Refusal | None, *, finished: bool
) -> Transcript:
    used = [usage for usage in usages if usage.tokens]
    prices = [list_price(usage) for usage in used]
    cost = sum(filter(None, prices)) if prices and None not in prices else None
    return Transcript(reply, sum(usage.tokens for usage in used), cost, refusal, finished)


def _json_objects(output: str) -> Iterator[dict[str, Any]]:
    """Each object that starts a line, on one line or on several, among any other output."""
    for found in re.finditer(r"^\{(?:.*\}$|\n(?:[ \t].*\n)*+\})", output, re.M):
        with suppress(ValueError, RecursionError):
            yield json.loads(found[0])
