"""When to stop repeating readings that have always tied.

Repeats of a coarse metric tie by chance, and noise may first appear with a later candidate. So a
few repeats are spread over the run, and spent where a mistake would matter.
"""

from collections.abc import Mapping
from fractions import Fraction

from fitness.core.composite import Fitness

_COARSEST = 1000
"""The largest denominator of a value that looks counted or rounded."""


def ties_wanted(fitness: Fitness, metrics: Mapping[str, float], contests: int) -> int:
    """The tied repeats after which one reading of `metrics` is believed."""
    measured = [metrics[name] for name in fitness.shares if name not in fitness.checks]
    if not measured:
        return 1 + contests // 25
    if any(map(_is_round, measured)):
        return 4 + contests // 40
    return 2 + contests // 25


def _is_round(value: float) -> bool:
    # The tolerance admits fractions that were computed in single precision.
    return abs(Fraction(value).limit_denominator(_COARSEST) - value) < 3e-8
