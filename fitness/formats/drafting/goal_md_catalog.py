"""A GOAL.md's action catalog, which may be tables or bullets."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from fitness.core.values import one_line
from fitness.formats.drafting.goal_md_score import NUMBER, as_number
from fitness.formats.drafting.outline import Block, bare, plain, under
from fitness.formats.drafting.plan import Plan
from fitness.formats.vocabulary import fold

_RANGE = rf"({NUMBER})(?: ?(?:[-–—]|to) ?\+?({NUMBER}))?"
_IMPACT_CELL = re.compile(rf"[-+−~≈ ]*(?:up to \+?)?{_RANGE}")
_IMPACT_PHRASE = re.compile(rf"{_RANGE} ?(?:pts?|points?)\b|\+{_RANGE}")
_SIZES = {"high": 5.0, "large": 5.0, "medium": 3.0, "low": 1.0, "small": 1.0}
_DONE = re.compile(r"(?i)\W{0,3}(?:done|completed?|finished)\b|✅|\[x\]|~~")


class _Entry(NamedTuple):
    name: str
    impact: re.Match[str] | None
    size: str
    how: str
    done: bool


def read_catalog(blocks: Sequence[Block], points_per_unit: float, plan: Plan) -> None:
    section = under(blocks, r"catalog|\bactions\b|\bideas\b|backlog|playbook")
    tables = [b for b in section if b.kind == "table" and _name_column(b) is not None]
    tabled = {table.headings for table in tables}
    repeats: Counter[str] = Counter()
    for block in section:
        if block.kind == "table":
            entries = list(_rows(block))
        elif block.kind == "item" and block.depth == 1 and block.headings not in tabled:
            entries = [_bullet(block)]
            # Beside tables, a list is usually notes.
            entries = [entry for entry in entries if entry.impact or not tables]
        else:
            continue
        for entry in (entry for entry in entries if entry.name):
            repeats[entry.name.casefold()] += 1
            count = repeats[entry.name.casefold()]
            plan.actions.append(
                {
                    "name": entry.name + (f" ({count})" if count > 1 else ""),
                    "impact": _impact(entry, points_per_unit),
                    "component": _component(block.headings[-1], plan),
                    "description": one_line("Already done. " * entry.done + entry.how, 300),
                }
            )
    if section and not plan.actions:
        plan.remarks.append("Its catalog has no table with an Action column, and no bullets.")


def _name_column(table: Block) -> int | None:
    return table.column(r"action|\bidea|\btask|change|\bmove|experiment|\bfix|lever")


def _rows(table: Block) -> Iterator[_Entry]:
    if (name := _name_column(table)) is None:
        return
    others = (r"impact|gain|points|\bpts|delta|value", r"\bhow|detail|descr|notes?|steps", "status")
    columns = [table.column(pattern) for pattern in others]
    for row in table.rows[1:]:
        impact, how, status = ("" if at in (None, name) else plain(row[at or 0]) for at in columns)
        done = bool(_DONE.match(status) or re.match("~~|✅", row[name]))
        found = _IMPACT_CELL.match(bare(impact)) or _IMPACT_PHRASE.search(impact)
        yield _Entry(one_line(bare(row[name]), 150), found, impact, how, done)


def _bullet(item: Block) -> _Entry:
    text = re.sub(r"^\[[ xX]\] *", "", item.text)
    bold = re.match(r"\*\*(.+?)\*\*[ :—–-]*(.*)", text)
    name, *rest = bold.groups() if bold else re.split(r" [—–-] | \((?=[+~]\d)", text, maxsplit=1)
    how, done = plain("".join(rest)), item.text[:3].lower() in ("[x]", "~~*")
    impact = _IMPACT_PHRASE.search(how)
    return _Entry(one_line(bare(name).rstrip(":"), 150), impact, item.headings[-1], how, done)


def _impact(entry: _Entry, points_per_unit: float) -> float | None:
    """In points, and the middle of a range."""
    if entry.done:
        return 0.0
    if entry.impact:
        middle = fmean(as_number(number) for number in entry.impact.groups() if number)
        return float(f"{middle * points_per_unit:.3g}")
    return next((size for word, size in _SIZES.items() if fold(entry.size).startswith(word)), None)


def _component(heading: str, plan: Plan) -> str | None:
    named = (name for name in plan.metrics if fold(heading).startswith(fold(name)))
    return next(named, None) if len(plan.metrics) > 1 else None
