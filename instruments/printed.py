"""Finds named values in what a program printed."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from fitness.instruments.json_spans import JsonSpans
from fitness.instruments.quantities import QUANTITY, is_known_unit
from fitness.instruments.results import CASES, COST, FEEDBACK, flatten
from fitness.system.output import plain_text

_LOOKS_PER_WORD = 1_000
"""How many of the last lines are read, and how many of the last that mention each metric."""
_CHARACTERS_PER_WORD = 200_000
_REACH = 2_000
"""Of a longer line, this many characters on either side of a mention are read."""

_SEPARATOR = re.compile(r"(?P<clock>(?<![\w@.])\d\d?(?::\d\d)++)|[:=：]>?+|->|→|\.{3,}+")
_DELIMITERS = ("|", "\t", ";", ",")
_DECORATION = " \t*`'\"{}#>•-–—|│┃,;.✓✔✗✘✅❌"
_PREAMBLE = re.compile(
    r"^(?:\[[^\]]{0,80}+\]|[\W\d]*\W|(?:info|debug|final|results?|epoch|step|iter)\s)*+",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,;|│\t]|\s[-–—]\s|\s\s|\.\s")


class Rank(IntEnum):
    """A value counts over any of a lower rank, wherever they stand."""

    LOOSE = 0
    """`name value`, a table's cell, or a name after other words."""
    PLAIN = 1
    """JSON, `name: value` and `name=value`."""
    MARKED = 2
    """`METRIC name=value`."""


class Finding(NamedTuple):
    name: str
    """Empty for a bare number."""
    value: Any
    rank: Rank


class Printed(NamedTuple):
    findings: list[Finding]
    """In the order of printing."""
    json_fault: str


def fold_name(name: str) -> str:
    """The same for `Val Loss`, `val-loss` and `val_loss`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


def find_values(output: str, wanted: Sequence[str]) -> Printed:
    """The values near the end of `output`, and those with a `wanted` name anywhere in it."""
    text = plain_text(output).replace("\r\n", "\n").replace("\r", "\n")
    spans = JsonSpans(text)
    findings: list[Finding] = []
    table = _Table(wanted)
    for start, end, is_json in _places(text, spans, wanted):
        piece = text[start:end]
        if is_json:
            findings += _in_json(piece)
        else:
            findings += table.row(piece) or _in_line(piece.strip())
    return Printed(findings, spans.fault)


def _places(text: str, spans: JsonSpans, wanted: Sequence[str]) -> list[tuple[int, int, bool]]:
    """The lines and objects worth reading, so a long log costs little more than a short one."""
    # Regular expressions search only forwards. İ is the one letter that grows when lowered.
    backwards = text.replace("İ", "i").lower()[::-1]
    words = {max(re.split(r"[\W_]+", name.lower()), key=len) for name in (*wanted, COST, CASES)}
    mentions = (
        rf"{word[::-1]}(?![^\W_])(?<![^\W_]{word[::-1]})" for word in {"metric", *words} if word
    )
    places = set()
    for pattern in map(re.compile, (r"\S", *mentions)):
        before, budget = len(text), _CHARACTERS_PER_WORD
        for _ in range(_LOOKS_PER_WORD):
            if budget < 0 or (hit := pattern.search(backwards, len(text) - before)) is None:
                break
            at = len(text) - hit.end()
            before, end, is_json = spans.around(at)
            start = before
            if not is_json:
                before = max(before, text.rfind("\n", before, at) + 1)
                start, end = max(before, at - _REACH), min(end, at + _REACH, len(text))
                end = line_end if (line_end := text.find("\n", at, end)) >= 0 else end
                budget -= end - start
            places.add((start, end, is_json))
    return sorted(places)


def _in_json(piece: str) -> Iterator[Finding]:
    fields = {}
    with suppress(ValueError, RecursionError):
        fields = json.loads(piece, strict=False)
    reserved = {name: fields[name] for name in (FEEDBACK, CASES) if name in fields}
    for name, value in (flatten(fields) | reserved).items():
        yield Finding(name, value, Rank.PLAIN)


def _in_line(line: str) -> list[Finding]:
    if line.count("{") > 1:
        return []  # nested, but not JSON: an inner name would pass for an outer one
    if _is_value(line):
        # A closing "passed" is a remark, while "nan" is a result.
        is_result = re.search(r"\d|nan|inf|true|false", line.lower())
        return [Finding("", line, Rank.LOOSE)] if is_result else []
    if line[:7].upper() in ("METRIC ", "METRIC\t"):
        return list(_pairs(line[7:], Rank.MARKED)) or _unseparated(line[7:])
    return list(_pairs(line, Rank.PLAIN)) or _unseparated(line)


def _pairs(line: str, rank: Rank) -> Iterator[Finding]:
    """Each `name: value` or `name=value` of a line."""
    whole_from = start = 0
    for separator in _SEPARATOR.finditer(line):
        if separator.start() < start or separator["clock"]:
            continue
        rest = line[separator.end() : separator.end() + 200]
        gap = len(rest) - len(rest.lstrip(" \t\xa0*✓✔✗✘✅❌"))
        value = QUANTITY.match(rest, gap)
        label = line[start : separator.start()]
        start = separator.end()
        if value is None:
            continue
        start += value.end()
        if (
            value["unit"]
            and line[start:].lstrip()[:1].isalpha()
            and not is_known_unit(value["unit"])
        ):
            start -= len(value["unit"])  # the first word of the next name
        name = label.strip(_DECORATION)
        yield Finding(name, value[0], rank)
        # Names may hold separators themselves, and may follow a timestamp or other words.
        whole = line[whole_from : separator.start()].strip(_DECORATION)[-200:]
        shortened = _PREAMBLE.sub("", _CLAUSE_END.split(name[-200:])[-1]).strip(_DECORATION)
        last_word = name.rpartition(" ")[2] if separator[0] == "=" else name
        for other in dict.fromkeys((whole, last_word, shortened)):
            if other and other != name:
                yield Finding(other, value[0], Rank.LOOSE)
        whole_from = start


def _unseparated(line: str) -> list[Finding]:
    """`name value`, and rows such as `name,value` and `| name | value | remark |`."""
    for delimiter in _DELIMITERS:
        match _cells(line, delimiter):
            case [name, value, *rest] if _is_value(value) and not any(map(_is_value, rest)):
                if delimiter != "," or not any(cell[:1].isdigit() for cell in rest):
                    return [Finding(name.strip(_DECORATION), value, Rank.LOOSE)]
    for gap in re.finditer(r"\s++(?=[-+−$.\d])", line[:200]):
        if _is_value(value := line[gap.end() :]):
            return [Finding(line[: gap.start()].strip(_DECORATION), value, Rank.LOOSE)]
    return []


def _is_value(text: str) -> bool:
    """Whether `text` is a value and nothing more, which `3 warnings` is not."""
    value = QUANTITY.match(text)
    if value is None or text[value.end() :].strip(")]*`'\""):
        return False
    return is_known_unit(value["unit"] or "")


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.replace("│", "|").replace("┃", "|").strip(" |")
    if delimiter not in line:
        return []
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip(" *") for cell in cells]


class _Table:
    """Rows under a header that names a wanted metric, as in CSV and Markdown."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = set(map(fold_name, wanted))
        self._header: list[str] = []
        self._delimiter = ""

    def row(self, line: str) -> list[Finding]:
        cells = _cells(line, self._delimiter) if self._header else []
        if len(cells) == len(self._header) and not self._names_a_metric(cells):
            if any(map(_is_value, cells)):
                pairs = zip(self._header, cells, strict=True)
                return [Finding(name, cell, Rank.LOOSE) for name, cell in pairs if name]
        elif any(map(str.isalnum, line)):
            self._header = []
        # One space apart, the words of any sentence would pass for a header.
        delimiters = (*_DELIMITERS, " ") if "  " in line.strip() else _DELIMITERS
        for delimiter in () if re.search("[:=]", line) else delimiters:
            cells = _cells(line, delimiter)
            if self._names_a_metric(cells) and not any(map(QUANTITY.match, cells)):
                self._header, self._delimiter = cells, delimiter
                break
        return []

    def _names_a_metric(self, cells: list[str]) -> bool:
        return not self._wanted.isdisjoint(map(fold_name, cells))
