"""Whether a lead is enough to keep, and if not, whether another reading beats a new idea.

As in Schmit, Shah and Johari (2019), "Optimal testing in the experiment-rich regime", the price
of a reading is what the same effort would gain on new ideas. The constants were fitted to
simulations; docs/noise.md gives the method. Leads and errors are in units of the noise.
"""

import math
from enum import Enum, auto

from fitness.core.deciding.effect_prior import EffectPrior

_USUAL_IDEA_COST = 3.0
_USUAL_PRICE = 0.04
_LEAST_PRICE = 0.002
_DOUBT = 0.122
_MOST_DOUBT = 0.3
_UPSIDE = 0.12
_LEAST_Z = 0.8
_REREADS = 0.16


class Advice(Enum):
    KEEP = auto()
    READ = auto()
    DROP = auto()


def price_of_reading(prior: EffectPrior, idea_cost: float | None) -> float:
    """The gain that new ideas bring for the cost of one reading. An idea takes about two."""
    cost = _USUAL_IDEA_COST if idea_cost is None else idea_cost
    return max(prior.mean_gain / (cost + 2), _LEAST_PRICE)


def advise(prior: EffectPrior, lead: float, error: float, price: float) -> Advice:
    """The dearer a reading, and the more it takes to shrink the error, the sooner to decide."""
    outlook = prior.outlook(lead, error)
    effort, dearness = error**-0.93, price / _USUAL_PRICE
    tolerated = min(_DOUBT * effort * dearness**0.2, _MOST_DOUBT)
    if outlook.doubt < tolerated and lead > _LEAST_Z * error:
        return Advice.KEEP
    return Advice.READ if outlook.upside > _UPSIDE * effort * dearness**1.17 else Advice.DROP


def incumbent_readings(defences: int, price: float) -> float:
    """How often to read an incumbent that has won so many contests: each reading serves all."""
    return min(_REREADS * math.sqrt(defences / price), 2 + defences)
