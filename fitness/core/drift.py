"""How readings go stale. Time counts the readings of the epoch, so a replay finds the same.

A steady trend is the commonest drift and the quickest to learn. A random walk covers the rest.
"""

import math
from collections.abc import Sequence

from fitness.core.reading import average

_RATES = (0.0, 0.02, 0.3)
"""Variance that a level gains with each reading, in units of the noise's."""
_RATE_PRIOR = (0.99, 0.008, 0.002)
_PLAIN_RATE = 0.008
_RETENTION = 0.995
_USUAL_SLOPE = 0.016
"""Of the noise, for each reading."""
_FALL_BELIEVED = 0.55
"""A winner's later readings fall back towards the truth, which looks like a falling trend."""


class Trend:
    """A slope common to all candidates, by Bayesian regression within each."""

    def __init__(self) -> None:
        self._leverage = self._covariation = 0.0

    def add(
        self, values: Sequence[float], times: Sequence[int], noise: float, luck: float = 0.0
    ) -> None:
        """Learn from the last of one candidate's values. The others read too high by `luck`."""
        gap = times[-1] - average(times[:-1])
        miss = values[-1] - average(values[:-1]) + luck
        miss = max(-3 * noise, min(miss, 3 * noise))
        weight = 1 - 1 / len(values)
        self._leverage = _RETENTION * self._leverage + weight * gap * gap
        self._covariation = _RETENTION * self._covariation + weight * gap * miss

    def over(self, gap: float) -> tuple[float, float]:
        """The rise expected in `gap` readings, and its variance in units of the noise's."""
        variance = 1 / (self._leverage + _USUAL_SLOPE**-2)
        slope = self._covariation * variance
        return slope * gap * (_FALL_BELIEVED if slope < 0 else 1.0), 1.15 * variance * gap * gap


class Level:
    """One candidate's level under each rate of wandering: a bank of Kalman filters."""

    def __init__(self, value: float, time: int) -> None:
        self.means = [value] * len(_RATES)
        self.variances = [1.0] * len(_RATES)
        self.time = time


class Wander:
    """Drift as a random walk: the local level model, weighed over a few rates."""

    def __init__(self) -> None:
        self._evidence = [0.0] * len(_RATES)
        self._weigh()

    @property
    def shows(self) -> bool:
        return self.rate > _PLAIN_RATE

    def add(self, level: Level, value: float, time: int, noise: float) -> None:
        """Move `level` on to a new reading, and credit the rates that predicted it."""
        for i, rate in enumerate(_RATES):
            variance = level.variances[i] + rate * (time - level.time)
            miss = value - level.means[i]
            if noise:
                # Student's t with 6 degrees of freedom, so that an outlier is not taken for drift.
                z = min(abs(miss) / noise, 1e6) / math.sqrt(variance + 1)
                fit = -0.5 * math.log(variance + 1) - 3.5 * math.log1p(z * z / 5)
                self._evidence[i] = _RETENTION * self._evidence[i] + fit
            level.means[i] += miss * variance / (variance + 1)
            level.variances[i] = variance / (variance + 1)
        level.time = time
        self._weigh()

    def _weigh(self) -> None:
        top = max(self._evidence)
        odds = [p * math.exp(e - top) for p, e in zip(_RATE_PRIOR, self._evidence, strict=True)]
        self.rate = sum(o * r for o, r in zip(odds, _RATES, strict=True)) / sum(odds)
