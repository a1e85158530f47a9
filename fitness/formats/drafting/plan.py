"""What `fitness init` has worked out, and its form as a fitness.toml."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tomlkit
from pathspec import GitIgnoreSpec

from fitness.core.values import one_line

_TIERS = {
    "editable": "",
    "instrument": "what measures; it may change in split and open mode only",
    "propose": "changes wait for `fitness review`",
    "add_only": "new files only",
    "frozen": "wins over every other list",
}


@dataclass
class Plan:
    name: str
    source: str = ""
    goal: str = ""
    mode: str = ""
    operating: str = ""
    target: float | None = None
    constraints: list[str] = field(default_factory=list)
    command: str = ""
    timeout: str = ""
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=lambda: {tier: [] for tier in _TIERS})
    floor: dict[str, str] = field(default_factory=dict)
    checks: dict[str, str] = field(default_factory=dict)
    preset: str = "claude"
    actions: list[dict[str, Any]] = field(default_factory=list)
    stop: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    """Lines to put above a key or a table, by its name."""
    remarks: list[str] = field(default_factory=list)
    """What could not be worked out, or was decided otherwise than the source says."""

    @property
    def has_signal(self) -> bool:
        return bool(self.command or self.checks)

    def place(self, tier: str, pattern: str) -> None:
        try:
            GitIgnoreSpec.from_lines([pattern])
        except (ValueError, re.error):
            self.remarks.append(
                f"{pattern} is no gitignore pattern, so it is not listed as {tier}."
            )
        else:
            self.files[tier] += [pattern] * (pattern not in self.files[tier])

    def to_toml(self) -> str:
        return "\n\n".join("\n".join(lines) for lines in self._paragraphs() if lines) + "\n"

    def _paragraphs(self) -> Iterator[list[str]]:
        yield _comment(f"Written by `fitness init` from {self.source}. Try it: `fitness score`.")
        top = {key: getattr(self, key) for key in ("name", "goal", "mode", "operating", "target")}
        yield self._pairs(top | {"constraints": self.constraints})
        yield self._table("measure", {"command": self.command, "timeout": self.timeout})
        for position, (name, metric) in enumerate(self.metrics.items()):
            above = [] if position else _comment(self.comments.get("metrics", ""))
            yield [*above, f"[metrics.{tomlkit.key(name).as_string()}]", *self._pairs(metric)]
        yield self._table("floor", self.floor)
        yield self._table("checks", self.checks)
        yield self._files()
        yield [f"# {line}".rstrip() for line in self.comments.get("instrument", "").splitlines()]
        yield ["[agent]", f"{_pair('preset', self.preset)}  # claude | codex | gemini"]
        yield self._table("stop", self.stop)
        for action in self.actions:
            yield ["[[actions]]", *self._pairs(action)]

    def _files(self) -> list[str]:
        lines = ["# Gitignore patterns. Whatever is not listed is frozen.", "[files]"]
        for tier, meaning in _TIERS.items():
            if self.files[tier] or tier == "editable":
                lines.append(_pair(tier, self.files[tier]) + (f"  # {meaning}" if meaning else ""))
        return lines

    def _table(self, name: str, values: Mapping[str, Any]) -> list[str]:
        pairs = self._pairs(values)
        return [*_comment(self.comments.get(name, "")), f"[{name}]", *pairs] if pairs else []

    def _pairs(self, values: Mapping[str, Any]) -> list[str]:
        return [
            line
            for key, value in values.items()
            if value not in (None, "", [])
            for line in (*_comment(self.comments.get(key, "")), _pair(key, value))
        ]


def _pair(key: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    item = tomlkit.item(_printable(value))
    if isinstance(item, tomlkit.items.Array) and len(item.as_string()) > 70:
        item.multiline(True)
    return f"{tomlkit.key(key).as_string()} = {item.as_string()}"


def _printable(value: Any) -> Any:
    """tomlkit writes the escape character as only TOML 1.1 reads it."""
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() else " " for letter in value)
    return [_printable(item) for item in value] if isinstance(value, list) else value


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(text, 1_000), 96)]
