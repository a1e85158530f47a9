"""Keeps the environment's secrets out of everything that is recorded."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from fitness.core.errors import ConfigError

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|TOKEN|(?:API|ACCESS|PRIVATE)_?KEY)(?![A-Z])"
)
# SORT_KEY=accuracy is no secret, so under these names the value must look generated too.
_PERHAPS_SECRET_NAME = re.compile(
    r"(?<![A-Z])(?:KEYS?|PASS|PWD|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|WEBHOOK|TOKENS|SECRETS)(?![A-Z])"
)
_SETTING_NAME = re.compile(r"_(?:FILE|PATH|DIR|SOCK|NAME|TYPE|LIMIT|COUNT|BUDGET|HELPER)$")
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}+:)([^\s/\"'<>]{1,1024})(?=@)")
_SHORTEST = 4
_TELLING = 6
_UNMISTAKABLE = 12
"""From this length on, a secret does not turn up inside other words by chance."""


def mask_secrets(text: str) -> str:
    """`text` without passwords in URLs, and without the values of secret variables."""
    if len(text) < _SHORTEST:
        return text
    is_cut = "…" in text
    for secret in _present_secrets():
        if is_cut and len(secret) >= _UNMISTAKABLE:
            text = _without_beginnings(text, secret)
        if secret not in text:
            continue
        if len(secret) >= _UNMISTAKABLE and not secret.isdigit():
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<!\w)(?<!\d\.){re.escape(secret)}(?!\w|\.\d)", MASK, text)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text


def refuse_secrets(candidate: Mapping[str, Any]) -> None:
    """A candidate is recorded exactly, so masking is no option. It is given as JSON data."""
    generated = [s for s in _present_secrets() if len(s) >= _UNMISTAKABLE and not s.isalpha()]
    for name, value in candidate.items() if generated else ():
        text = json.dumps([name, value])
        if any(secret in text for secret in generated):
            raise ConfigError(
                f"The candidate's {mask_secrets(name)!r} holds a secret from the environment, and "
                "candidates are recorded. Have the measure read the variable itself."
            )


def _without_beginnings(text: str, secret: str) -> str:
    """Text that was cut to length may end in the middle of a secret."""
    rest = rf"(?=(.{{0,{len(secret)}}}?) ?\[?…)"
    found = re.finditer(re.escape(secret[:_TELLING]) + rest, text)
    for beginning in {secret[:_TELLING] + match[1] for match in found}:
        if secret.startswith(beginning):
            text = re.sub(rf"{re.escape(beginning)}(?= ?\[?…)", MASK, text)
    return text


def _present_secrets() -> list[str]:
    # Decoding the environment takes far longer than masking does, so its raw form is the key.
    return _secrets(tuple(getattr(os.environ, "_data", os.environ).items()))


@lru_cache(maxsize=1)
def _secrets(_environment: object) -> list[str]:
    """Each secret in the spellings that programs print, longest first."""
    spellings = {
        spelling
        for name, value in list(os.environ.items())
        for secret in _secrets_in(name.upper(), value.strip())
        if _is_distinctive(secret)
        for spelling in (secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1])
    }
    return sorted(spellings, key=len, reverse=True)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    for _, password in _URL_PASSWORD.findall(value):
        yield from (password, unquote(password))
    if _SETTING_NAME.search(name) or (os.path.isabs(value) and os.path.exists(value)):
        return
    digits = sum(map(str.isdigit, value))
    looks_generated = len(value) >= 20 or (len(value) >= 8 and 3 <= digits < len(value))
    if _SECRET_NAME.search(name) or (_PERHAPS_SECRET_NAME.search(name) and looks_generated):
        yield value
        yield from (line for line in value.splitlines() if len(line) >= 20)


def _is_distinctive(secret: str) -> bool:
    """Whether masking it leaves readings alone: `1000` and `false` are likelier to be results."""
    if re.fullmatch(r"[-+.\deE]+", secret):
        return secret.isdigit() and len(secret.strip("0")) >= 6
    ordinary = ("true", "false", "none", "null", "pass", "fail", "test", "empty")
    return len(secret) >= _SHORTEST and secret.lower() not in ordinary
