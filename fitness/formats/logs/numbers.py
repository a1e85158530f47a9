"""Numbers from a column of cells such as `1e-3`, `84.5%`, `12.5 ms`, `~0.51` and `FAIL`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

from fitness.core.errors import UnusableReading
from fitness.core.metric import Metric
from fitness.core.values import is_number
from fitness.instruments.quantities import Quantity, Units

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
_UNANCHORED = Metric(weight=0)


@dataclass
class NumberColumn:
    """By the position of the row."""

    values: dict[int, float]
    ambiguous: list[int]
    """Where a mark could be a decimal point or a thousands separator."""


def is_numeral(cell: str) -> bool:
    return _match(cell) is not None


def read_numbers(name: str, cells: Mapping[int, str], decimal: str | None = None) -> NumberColumn:
    """The cells that are numbers, all in one unit."""
    matches = {at: match for at, cell in cells.items() if (match := _match(cell))}
    readings = {at: _readings(match["digits"]) for at, match in matches.items()}
    # `0,5` or `1,234,567` shows what `1,234` means in the same column.
    shown = {next(iter(ways)) for ways in readings.values() if len(ways) == 1}
    mark = decimal or (next(iter(shown)) if len(shown) == 1 else None)
    quantities, ambiguous = {}, []
    for at, match in matches.items():
        ways = list(readings[at].values())
        if len(set(ways)) > 1 and not mark and ("," in match["digits"] or "," in shown):
            ambiguous.append(at)
        elif ways:
            digits = readings[at].get(mark or ".", ways[0])
            number = float(f"{match['sign']}{digits}{match['exponent'] or ''}")
            quantities[at] = Quantity(number, match["unit"] or "")
    return NumberColumn(_in_one_unit(name, quantities), ambiguous)


@lru_cache(maxsize=1024)
def _match(cell: str) -> re.Match[str] | None:
    if len(cell) > 60:
        return None
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if cell[:1] + cell[-1:] == "()":  # As a spreadsheet shows a negative amount.
        cell = f"-{cell[1:-1]}"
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


def _in_one_unit(name: str, quantities: dict[int, Quantity]) -> dict[int, float]:
    """Without those that cannot be compared with the column's commonest unit."""
    counts = Counter(quantity.unit for quantity in quantities.values())
    usual, units = max(counts, key=counts.__getitem__, default=""), Units()
    units.convert(name, _UNANCHORED, Quantity(1.0, usual))
    values = {}
    for at, quantity in quantities.items():
        # Beside percentages, 0.8 could be 80% or 0.8%.
        percent_of_plain = quantity.unit == "%" and usual != "%"
        fraction = usual == "%" and not quantity.unit and 0 < abs(cast(float, quantity.value)) <= 1
        with suppress(UnusableReading):
            value = units.convert(name, _UNANCHORED, quantity) if any(counts) else quantity.value
            if is_number(value) and not (percent_of_plain or fraction):
                values[at] = value
    return values
