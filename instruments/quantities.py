"""Numbers as programs print them: `1e-3`, `95%`, `12.5 ms`, `47 / 100`, `1,234,567`, `pass`."""

import math
import re
import unicodedata
from typing import NamedTuple

from fitness.core.errors import UnusableReading
from fitness.core.metric import Metric
from fitness.core.values import is_number, one_line

_SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "µs": 1e-6, "ms": 1e-3, "min": 60.0, "h": 3600.0}
_SECONDS |= {"nsec": 1e-9, "usec": 1e-6, "msec": 1e-3, "milliseconds": 1e-3, "minutes": 60.0}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
_BYTES = {"b": 1.0, "bytes": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30, "tib": 2.0**40}
_COUNTS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
_VERDICT = "pass or fail"
_WORDS: dict[str, object] = {
    **dict.fromkeys(("pass", "passed"), 1.0),
    **dict.fromkeys(("fail", "failed"), 0.0),
    **dict.fromkeys(("none", "null", "n/a", "na", "undefined", "error"), None),
    **dict.fromkeys(("inf", "infinity"), math.inf),
    "nan": math.nan,
    "true": True,
    "false": False,
}

# Possessive throughout, so that no input can make a match backtrack.
_DIGITS = r"(?:[0-9]++(?:[.,_'’\xa0\u202f\u2009][0-9]++| [0-9]{3}(?![0-9]))*+\.?+|\.[0-9]++)"
QUANTITY = re.compile(
    r"(?:[a-z_][\w.]{0,20}+\(\[?+)?+[*`'\"~≈$€£]{0,3}+(?P<sign>[-+−–]?+)[$€£]?+"
    rf"(?:(?P<clock>(?:[0-9]++h ?+)?+[0-9]++m(?:in)?+ ?+[0-9.]++ ?+s\b|[0-9]++(?::[0-9]{{2}})++)"
    rf"|(?P<digits>{_DIGITS})(?P<exponent>e[-+−]?+[0-9]++)?+"
    r"(?:[ \xa0\u202f]?+(?P<unit>%|[^\W\d_]++(?![\w@]|[ \t]*+[:=])))?+(?![\w]|-[0-9])"
    r"(?P<out_of> *+/ *+[0-9][0-9.]*+)?+"
    rf"|(?P<word>{'|'.join(sorted(_WORDS, key=len, reverse=True))})(?![\w/-]| [a-z]++(?![:=\w])))",
    re.IGNORECASE,
)


class Quantity(NamedTuple):
    value: object
    """A number, or what a word such as `true` or `nan` stands for."""
    unit: str = ""


def is_known_unit(unit: str) -> bool:
    return unit == "%" or any(unit.lower() in family for family in (_SECONDS, _BYTES, _COUNTS))


def parse_quantity(text: str) -> Quantity | None:
    """The quantity that `text` is. Raises if it could be read in two ways."""
    text = text.strip()[:400]
    match = QUANTITY.match(text)
    if match is None or re.search(r"\s[^\W\d]", text[match.end() :]):
        return None
    sign = -1 if match["sign"] not in ("", "+") else 1
    if match["word"]:
        value = _WORDS[match["word"].lower()] if match["word"].isascii() else None
        if not isinstance(value, float):
            return Quantity(value)
        return Quantity(sign * value, _VERDICT if math.isfinite(value) else "")
    if match["clock"]:
        return Quantity(sign * _clock_seconds(match["clock"]), "s")
    exponent = (match["exponent"] or "").replace("−", "-")
    number = float(_plain_digits(match["digits"].rstrip(".")) + exponent)
    return Quantity(sign * number, match["unit"] or "")


def _clock_seconds(text: str) -> float:
    parts = re.findall(r"[0-9.]+", text)
    if text.count(":") in (0, 2) and parts[-1].count(".") < 2 and parts[-1] != ".":
        return sum(float(part) * 60.0**place for place, part in enumerate(reversed(parts)))
    raise UnusableReading(f"{text!r} could be minutes or hours. Print seconds")


def _plain_digits(text: str) -> str:
    if re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        return text
    if re.fullmatch(r"[1-9][0-9]{0,2}[, ][0-9]{3}", text):
        reading = "a decimal comma" if "," in text else "two numbers"
        raise UnusableReading(
            f"{text!r} is ambiguous: it could have a thousands separator or {reading}. "
            f"Print {text.replace(text[-4], '')} or {text.replace(text[-4], '.')}"
        )
    grouped = re.fullmatch(
        r"([1-9][0-9]{0,2}(?P<gap>\D)[0-9]{3}(?:(?P=gap)[0-9]{3})*|[0-9]+)"
        r"(?:(?!(?P=gap))[.,]([0-9]+))?",
        text,
    )
    if grouped is None:
        raise UnusableReading(f"{one_line(text, 40)!r} is not one number. Print it plainly")
    return re.sub(r"\D", "", grouped[1]) + "." + (grouped[3] or "0")


class Units:
    """Keeps each metric in one unit, though a program prints `950 ms` now and `1.2 s` later.

    That is the unit at the end of the metric's name, or else the first one seen.
    """

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._seen_negative: set[str] = set()

    def convert(self, name: str, metric: Metric, quantity: Quantity) -> object:
        value, unit = quantity.value, quantity.unit.lower()
        if not is_number(value):
            return value
        if value < 0:
            self._seen_negative.add(name)
        if unit == _VERDICT:
            # `latency: failed` must not become the best latency there is.
            lowest = min(metric.worst or 0, -(name in self._seen_negative))
            if metric.direction == "minimize" or metric.at_most is not None or lowest < 0:
                raise UnusableReading(f"it is {'pass' if value else 'fail'}, not a number")
        if unit == "%":
            return value / 100 if _is_a_fraction(metric) else value
        if not is_known_unit(unit) or (ratio := self._ratio(name, unit)) == 1:
            return value
        return float(f"{value * ratio:.15g}")

    def _ratio(self, name: str, unit: str) -> float:
        words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())
        named = words[-1] if unit and len(words) > 1 and words[-2] != "per" else None
        first = self._first.setdefault(name, unit)
        for wanted in (named, first):
            for family in (_SECONDS, _BYTES, _COUNTS):
                if unit in family and wanted in family:
                    return family[unit] / family[wanted]
        if unit and first:
            raise UnusableReading(f"its unit is {unit!r}, but was {first!r}. Keep to one")
        return 1


def _is_a_fraction(metric: Metric) -> bool:
    marks = (metric.worst, metric.best) if metric.anchored else (metric.at_least, metric.at_most)
    sizes = [abs(mark) for mark in marks if mark is not None]
    return bool(sizes) and 0 < max(sizes) <= 1
