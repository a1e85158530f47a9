"""Decides whether a challenger replaces the incumbent, and which readings that takes."""

import math
from dataclasses import dataclass

from fitness.core.composite import Fitness
from fitness.core.reading import Reading, mean_metrics
from fitness.core.trial import Status


@dataclass(frozen=True)
class Read:
    """A reading that the referee asks for."""

    key: str
    seed: int


@dataclass(frozen=True)
class Ruling:
    """The outcome of a contest, with the metric values that were compared."""

    status: Status
    reason: str
    challenger: dict[str, float]
    incumbent: dict[str, float]
    feasible: bool
    newly_feasible: bool = False
    clearly_worse: bool = False


class Referee:
    """One per epoch. Its state derives only from `observe` and `settle`."""

    def __init__(self, fitness: Fitness, seed: int) -> None:
        self.fitness, self.seed = fitness, seed
        self.readings: dict[str, list[Reading]] = {}
        self.noise: dict[str, float] = {}
        self.score_noise = 0.0
        self.seed_matters: bool | None = None
        self._squares: dict[str, float] = {}
        self._score_squares = 0.0
        self._repeats = 0

    def observe(self, key: str, reading: Reading) -> None:
        if n := self.count(key):
            before = self.estimate(key)
            self._repeats += 1
            for name in self.fitness.metrics:
                square = (reading.metrics[name] - before[name]) ** 2 * n / (n + 1)
                self._squares[name] = self._squares.get(name, 0.0) + square
                self.noise[name] = math.sqrt(self._squares[name] / self._repeats)
            gap = self.fitness(reading.metrics).value - self.fitness(before).value
            self._score_squares += gap**2 * n / (n + 1)
            self.score_noise = math.sqrt(self._score_squares / self._repeats)
        self.readings.setdefault(key, []).append(reading)

    def settle(self, challenger: str, incumbent: str, status: Status) -> None:
        pass

    def opening(self, key: str, readings_left: int | None) -> Read | None:
        wanted = 2 if readings_left is None or readings_left > 4 else 1
        return self.recheck(key) if self.count(key) < wanted else None

    def step(
        self, challenger: str, incumbent: str, *, readings_left: int | None, idea_cost: float | None
    ) -> Read | Ruling:
        if not (n := self.count(challenger)):
            return self.recheck(challenger)
        new, old = self.estimate(challenger), self.estimate(incumbent)
        ours, theirs = self.fitness(new), self.fitness(old)
        gain = (ours.value - theirs.value) or (ours.mean - theirs.mean)
        error = self.score_noise * math.sqrt(1 / n + 1 / self.count(incumbent))
        if ours.violation != theirs.violation:
            nearer = ours.violation < theirs.violation
            status = Status.KEPT if nearer else Status.REVERTED
            reason = "nearer to the hard limits" if nearer else "breaks a hard limit"
            return Ruling(status, reason, new, old, ours.feasible, nearer, not nearer)
        if gain > 2.5 * error:
            return Ruling(Status.KEPT, "better", new, old, ours.feasible)
        if gain <= 0:
            worse = gain < -2 * error
            return Ruling(Status.REVERTED, "no better", new, old, ours.feasible, False, worse)
        if n < 5 and readings_left != 0:
            return self.recheck(min(challenger, incumbent, key=self.count))
        return Ruling(Status.INCONCLUSIVE, "within the noise", new, old, ours.feasible)

    def estimate(self, key: str) -> dict[str, float]:
        return mean_metrics(self.readings[key])

    def count(self, key: str) -> int:
        return len(self.readings.get(key, ()))

    def feasible(self, key: str) -> bool:
        return self.fitness(self.estimate(key)).feasible

    def reaches(self, key: str, target: float) -> bool:
        return self.fitness(self.estimate(key)).value - self.score_noise >= target

    def recheck(self, key: str) -> Read:
        return Read(key, (self.seed * 7919 + self.count(key)) % 2**30)

    def consistent(self, key: str, reading: Reading) -> bool:
        known = self.estimate(key)
        return all(
            abs(reading.metrics[name] - known[name]) <= 6 * self.noise.get(name, 0.0)
            for name in self.fitness.metrics
        )
