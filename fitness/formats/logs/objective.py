"""Which column a log optimized, and which way. Few logs say, but their decisions show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fitness.core.errors import ConfigError
from fitness.formats.vocabulary import Direction, Outcome, direction_of_name, prominence

_CLEAR_SHARE = 0.7
_CLEAR_LEAD = 0.15
_WORTH_OF_A_NAME = (0.0, 0.25, 0.75)
"""By its prominence, in the units of `Votes.fit`."""


@dataclass(frozen=True)
class Votes:
    """How many decisions make sense if the column should rise, and how many if it should fall."""

    rising: int = 0
    falling: int = 0
    decisions: int = 0

    @property
    def fit(self) -> float:
        """From 0 to 1, and shrunk, since any column can explain two or three decisions."""
        return abs(self.rising - self.falling) / (self.decisions + 2)

    @property
    def direction(self) -> Direction | None:
        most = max(self.rising, self.falling)
        if not most or most < _CLEAR_SHARE * (self.rising + self.falling):
            return None
        return "maximize" if most == self.rising else "minimize"

    def __str__(self) -> str:
        return f"its decisions favour lower values {self.falling} times and higher {self.rising}"


def count_votes(
    values: Mapping[int, float], before: Mapping[int, float], outcomes: Sequence[Outcome]
) -> Votes:
    """Compare each kept or reverted value with the one that it had to beat."""
    rising = falling = decisions = 0
    for at, value in values.items():
        if at in before and outcomes[at] in (Outcome.KEPT, Outcome.REVERTED):
            step = (value - before[at]) * (1 if outcomes[at] is Outcome.KEPT else -1)
            rising, falling, decisions = rising + (step > 0), falling + (step < 0), decisions + 1
    return Votes(rising, falling, decisions)


def choose_metric(votes: Mapping[str, Votes]) -> tuple[str, str]:
    """The objective among these columns, and the reason for thinking so."""
    names = list(votes)
    if len(names) == 1:
        return names[0], "the only column of measurements"
    rank = {name: prominence(name) for name in names}
    if not any(rank.values()):
        rank[names[0]] = 1  # Where there are only times and sizes, one of them is the point.
    worth = {name: votes[name].fit + _WORTH_OF_A_NAME[rank[name]] for name in names}
    ranked = sorted(names, key=worth.__getitem__, reverse=True)
    best, second = ranked[:2]
    named_best = all(rank[best] > rank[name] for name in ranked[1:])
    if worth[best] - worth[second] >= _CLEAR_LEAD and (named_best or votes[best].fit >= 0.5):
        return best, "by its name" if named_best else "it explains best what was kept"
    # An autoresearch log has its objective first, ahead of related columns that move with it.
    first = next((name for name in names if rank[name]), best)
    if votes[first].fit >= 0.6 and worth[best] - worth[first] < 0.05:
        return first, "the first column that explains what was kept"
    listed = ", ".join(map(repr, ranked[:12]))
    raise ConfigError(
        f"the metric is ambiguous: it could be any of {listed}. Name it with --metric, and say "
        "which way is better with --direction minimize or maximize."
    )


def choose_direction(name: str, votes: Votes, custom: Direction | None) -> tuple[Direction, str]:
    """The better way for `name`, and the reason. `custom` is what logs of this kind usually do."""
    usual, shown = direction_of_name(name), votes.direction
    if usual and (shown in (None, usual) or votes.rising + votes.falling < 3):
        return usual, "by its name"
    if shown and not usual:
        return shown, str(votes)
    if custom and not usual and votes.falling <= votes.rising:
        return custom, "as is usual in an iterations log"
    evidence = str(votes) if votes.decisions else "no decision in it shows"
    raise ConfigError(
        f"the direction of {name!r} is ambiguous: the log does not state it, and {evidence}"
        f"{', against what its name suggests' if usual else ''}. "
        "Give --direction minimize or --direction maximize."
    )
