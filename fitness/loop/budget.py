"""What is left of the budgets, once the final confirmation has been set aside."""

import math
from dataclasses import dataclass
from itertools import islice

from fitness.core.state import RunState
from fitness.core.stopping import StopReason

# Below this, durations are mostly jitter, and would make runs with one seed differ.
_SUBSTANTIAL_SECONDS = 0.5
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Allowance:
    """One budget, and what a reading and a proposal are expected to take from it."""

    reason: StopReason
    limit: float
    used: float
    reading: float
    proposal: float
    shared: bool
    """Whether trials under way each take from it. Time passes for all of them at once."""

    def left(self, *, reserved: int, others: int) -> float:
        promised = others * (self.reading + self.proposal) if self.shared else 0.0
        return self.limit - self.used - reserved * self.reading - promised + _ROUNDING


class Budget:
    """A snapshot. `others` counts the trials under way beside the one that asks."""

    def __init__(self, state: RunState, elapsed: float, others: int) -> None:
        self._state, self._others = state, others
        limits = state.rules.limits
        self._allowances: list[Allowance] = []
        if limits.evaluations is not None:
            spent = (limits.evaluations, state.evaluations, 1, 0)
            self._allowances.append(Allowance(StopReason.EVALUATIONS, *spent, shared=True))
        if limits.cost is not None:
            recent = islice(reversed(state.proposals.values()), 10)
            dearest = max((proposal.cost for proposal in recent), default=0.0)
            costs = (limits.cost, state.total_cost, _means(state, state.cost)[0], dearest)
            self._allowances.append(Allowance(StopReason.COST, *costs, shared=True))
        if limits.time is not None:
            times = (limits.time, elapsed, *_means(state, state.seconds))
            self._allowances.append(Allowance(StopReason.TIME, *times, shared=False))

    @property
    def capacity(self) -> int | None:
        """How many readings the whole budget would buy."""
        return _fewest([(a.limit + _ROUNDING) / a.reading for a in self._allowances if a.reading])

    @property
    def idea_cost(self) -> float | None:
        """The cost of a new proposal in readings, if it is known."""
        reading, proposal = _means(self._state, self._state.cost)
        if reading:
            return proposal / reading
        reading, proposal = _means(self._state, self._state.seconds)
        return proposal / reading if reading and reading + proposal > _SUBSTANTIAL_SECONDS else None

    def readings_left(self, reserved: int, *, overtime: int = 0) -> int | None:
        """Durations are only estimates, so `overtime` readings may run past the time limit."""
        left = [
            max(
                a.left(reserved=reserved, others=self._others) / a.reading,
                overtime if a.reason is StopReason.TIME else 0,
            )
            for a in self._allowances
            if a.reading
        ]
        return _fewest(left)

    def left(self, reason: StopReason, reserved: int) -> float | None:
        for allowance in self._allowances:
            if allowance.reason is reason:
                return max(0.0, allowance.left(reserved=reserved, others=self._others))
        return None

    def too_small_for_a_trial(self, reserved: int) -> StopReason | None:
        trials = self._state.rules.limits.trials
        if trials is not None and len(self._state.trials) + self._others >= trials:
            return StopReason.TRIALS
        for allowance in self._allowances:
            needed = max(allowance.reading + allowance.proposal, 2 * _ROUNDING)
            if allowance.left(reserved=reserved, others=self._others) < needed:
                return allowance.reason
        return None


def _means(state: RunState, spent: dict[str, float]) -> tuple[float, float]:
    """Per reading, and per proposal."""
    return (
        spent["measuring"] / max(1, state.evaluations),
        spent["proposing"] / max(1, len(state.proposals)),
    )


def _fewest(counts: list[float]) -> int | None:
    return max(0, math.floor(min(counts))) if counts else None
