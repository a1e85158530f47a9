"""A log as rows of named cells, whatever its file looked like."""

from dataclasses import dataclass, field

from fitness.core.values import one_line
from fitness.formats.vocabulary import Direction, fold


@dataclass
class Row:
    line: int
    cells: dict[str, str]
    """By column name, without the empty ones."""
    metric: str = ""
    direction: Direction | None = None
    """Both as the log states them, if it does."""
    segment: int = 0
    """Each segment has a baseline of its own."""

    def __post_init__(self) -> None:
        self._by_fold = {fold(name): text for name, text in self.cells.items()}

    def get(self, *columns: str) -> str:
        """The first of these folded column names that has a value."""
        return next((self._by_fold[name] for name in columns if name in self._by_fold), "")


@dataclass
class Remarks:
    """What the reader of a log should be told, each with the lines that it concerns."""

    _lines: dict[str, list[str]] = field(default_factory=dict)

    def add(self, remark: str, line: int | None = None, found: str = "") -> None:
        places = self._lines.setdefault(remark, [])
        if line is not None:
            places.append(f"{line} ({one_line(found, 30)!r})" if found else str(line))

    def sentences(self) -> list[str]:
        return [f"{remark}{_where(places)}." for remark, places in self._lines.items()]


def _where(places: list[str]) -> str:
    if not places:
        return ""
    more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
    return f": line{'s' * (len(places) > 1)} {', '.join(places[:5])}{more}"
