"""Numbers from a column of cells such as `1e-3`, `84.5%`, `12.5 ms`, `~0.51` and `FAIL`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

_NUMERAL = re.compile(
    r"[~≈]? ?(?P<sign>[-+]?)[$€£]?"
    r"(?P<digits>\d{1,3}(?:[ _']\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*\.?|[.,]\d+)"
    r"(?P<exponent>[eE][-+]?\d{1,3})?"
    r"(?: ?/ ?\d+(?:\.\d+)?)?"
    r" ?(?P<unit>%|×|[^\W\d_]{1,8}(?:/[^\W\d_]{1,6})?)?"
    r"(?: ?± ?[\d.]+%?| \([^()]*\))?\*?",
)
_GROUPED = {
    ",": re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"),
    ".": re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"),
}
_COMMIT = re.compile(r"\d+[a-f]+")
_SIZES = (
    {
        "ns": 1e-9,
        "us": 1e-6,
        "μs": 1e-6,
        "ms": 1e-3,
        "s": 1.0,
        "sec": 1.0,
        "min": 60.0,
        "h": 3600.0,
    },
    {"b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30},
)
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6}


@dataclass
class NumberColumn:
    """By the position of the row."""

    values: dict[int, float] = field(default_factory=dict)
    ambiguous: list[int] = field(default_factory=list)
    """Where a mark could be a decimal point or a thousands separator."""


def is_numeral(cell: str) -> bool:
    return _match(cell) is not None


def read_numbers(cells: Mapping[int, str], decimal: str | None = None) -> NumberColumn:
    """The cells that are numbers, all in the column's commonest unit."""
    matches = {at: match for at, cell in cells.items() if (match := _match(cell))}
    readings = {at: _readings(match["digits"]) for at, match in matches.items()}
    # `0,5` or `1,234,567` shows what `1,234` means in the same column.
    shown = {next(iter(ways)) for ways in readings.values() if len(ways) == 1}
    mark = decimal or (next(iter(shown)) if len(shown) == 1 else None)
    units = Counter(match["unit"] or "" for match in matches.values())
    usual = max(units, key=units.__getitem__, default="")
    column = NumberColumn()
    for at, match in matches.items():
        ways = readings[at]
        if len(set(ways.values())) > 1:
            if not mark and ("," in match["digits"] or "," in shown):
                column.ambiguous.append(at)
                continue
            ways = {".": ways[mark or "."]}
        for digits in list(ways.values())[:1]:
            value = float(f"{match['sign']}{digits}{match['exponent'] or ''}")
            value *= _factor(match["unit"] or "", usual, value)
            if math.isfinite(value):
                column.values[at] = value
    return column


def _match(cell: str) -> re.Match[str] | None:
    if len(cell) > 60:
        return None
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return None if len(cell) >= 7 and _COMMIT.fullmatch(cell) else _NUMERAL.fullmatch(cell)


def _readings(digits: str) -> dict[str, str]:
    """The digits as Python writes them, for each decimal mark under which they are a number."""
    digits = re.sub(r"[ _']", "", digits)
    ways = {}
    for point, separator in (".,", ",."):
        plain = digits.replace(separator, "") if _GROUPED[separator].fullmatch(digits) else digits
        if separator not in plain and plain.count(point) <= 1:
            ways[point] = plain.replace(point, ".")
    return ways


def _factor(unit: str, usual: str, value: float) -> float:
    """What turns `unit` into `usual`, or NaN where the two cannot be compared."""
    for sizes in _SIZES:
        if unit.lower() in sizes and usual.lower() in sizes:
            return sizes[unit.lower()] / sizes[usual.lower()]
    if unit in _MULTIPLES or (usual in _MULTIPLES and not unit):
        return _MULTIPLES.get(unit, 1.0)
    if unit.lower() == usual.lower():
        return 1.0
    # Beside percentages, 0.8 could be 80% or 0.8%; and a lone unit may not be the column's own.
    comparable = not unit and not (usual == "%" and 0 < abs(value) <= 1)
    return 1.0 if comparable else math.nan
