"""Simulated projects whose true scores are known, run by `optimize` and by keep-if-better.

The noise of one reading is about 1, a reading costs 1 and an idea 3. Both rules meet the same
ideas in the same order.
"""

import math
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from fitness import Fitness, Goal, Metric, Proposal, Stop, optimize

BUDGET, IDEA_COST = 1200, 3
# One point for each unit, and no cap within reach.
UNITS = Fitness({"y": Metric(direction="maximize")})
START = 100.0

Effect = Callable[[random.Random, int, float], float]
"""An idea's true effect, from its number and the true gain so far."""
Noise = Callable[[random.Random, float, int, int], float]
"""A reading, from the truth, the seed and the number of readings so far."""


def mixture(mean: float, helps: float = 0.2, idle: float = 0.2) -> Effect:
    def effect(rng, number, gained):
        kind, size = rng.random(), rng.expovariate(1) * mean
        return size if kind < helps else 0.0 if kind < helps + idle else -2 * size

    return effect


def nothing(rng, number, gained):
    return 0.0


def gaussian(rng, truth, seed, time):
    return truth + rng.gauss()


@dataclass(frozen=True)
class World:
    effect: Effect
    noise: Noise = gaussian
    trials: int | None = None
    """A number of trials in place of the budget."""
    costs_known: bool = True
    """If not, the world counts them itself, and runs out of ideas in time for the confirmation."""
    patience: bool = False


@dataclass(frozen=True)
class Outcome:
    gain: float
    keeps: int
    useless: int
    trials: int
    readings: int
    claimed: float
    improved: bool
    covered: bool = False


class _Project:
    def __init__(self, world: World, seed: int) -> None:
        self._world, self._seed = world, seed
        self._ideas, self._noise = random.Random(f"ideas {seed}"), random.Random(f"noise {seed}")
        self.effects: list[float] = []
        self.readings = 0

    @property
    def spent(self) -> int:
        return self.readings + IDEA_COST * len(self.effects)

    def idea(self, truth: float) -> float:
        self.effects.append(self._world.effect(self._ideas, len(self.effects), truth - START))
        return truth + self.effects[-1]

    def read(self, truth: float, seed: int) -> float:
        self.readings += 1
        return self._world.noise(self._noise, truth, seed + self._seed, self.readings)


def run_fitness(world: World, seed: int) -> Outcome:
    project = _Project(world, seed)
    billed = world.costs_known and world.trials is None

    def measure(candidate, seed):
        return {"y": project.read(candidate["truth"], seed)} | ({"cost_usd": 1} if billed else {})

    def propose(brief):
        if not world.costs_known and project.spent > BUDGET - 20:
            return None
        candidate = {"truth": project.idea(brief.best["truth"]), "idea": brief.number}
        return Proposal(candidate, cost=IDEA_COST if billed else None)

    limits = {"trials": world.trials, "cost": BUDGET if billed else None}
    stop = Stop(**limits) if world.patience else Stop(**limits, patience=None)
    with tempfile.TemporaryDirectory() as store:
        options = {"store": store, "tracking": False, "progress": False, "seed": seed}
        start = {"truth": START, "idea": 0}
        run = optimize(Goal(measure, UNITS), propose, start=start, stop=stop, **options)
        gain = run.best.candidate["truth"] - START
        kept = [project.effects[t.number - 1] for t in run.trials if t.status == "kept"]
        # Drift moves the base of the percentage, which the truth must share.
        percent = 100 * gain / run.baseline.metrics["y"] if world.noise in DRIFTS else gain
        return Outcome(
            gain=gain,
            keeps=len(kept),
            useless=sum(effect <= 0 for effect in kept),
            trials=len(run.trials),
            readings=project.readings,
            claimed=run.gain.estimate,
            improved=run.verdict == "IMPROVED",
            covered=run.gain.low - 1e-6 <= percent <= run.gain.high + 1e-6,
        )


def run_keep_if_better(world: World, seed: int) -> Outcome:
    """One reading of each idea, on a new seed, against the best reading so far."""
    project, truth, kept = _Project(world, seed), START, []
    first = best = project.read(truth, 0)
    while len(project.effects) < (world.trials or (BUDGET - 1) // (IDEA_COST + 1)):
        tried = project.idea(truth)
        if (reading := project.read(tried, 1000 * len(project.effects))) > best:
            truth, best = tried, reading
            kept.append(project.effects[-1])
    useless = sum(effect <= 0 for effect in kept)
    counts = (len(kept), useless, len(project.effects), project.readings)
    return Outcome(truth - START, *counts, claimed=best - first, improved=bool(kept))


def student(rng, truth, seed, time):
    """Student's t with 3 degrees of freedom."""
    return truth + rng.gauss() / math.sqrt(rng.gammavariate(1.5, 2) / 3)


def stalls(rng, truth, seed, time):
    """A timing that one run in twenty finds the machine busy."""
    return truth + rng.gauss() - (rng.expovariate(1 / 15) if rng.random() < 0.05 else 0.0)


def rising(rng, truth, seed, time):
    return truth + rng.gauss() + 0.02 * time


def falling(rng, truth, seed, time):
    return truth + rng.gauss() - 0.02 * time


def waving(rng, truth, seed, time):
    return truth + rng.gauss() + 2 * math.sin(time / 50)


def seeded(rng, truth, seed, time):
    """The seed sets nine tenths of the variance, alike for every candidate."""
    return truth + math.sqrt(0.9) * random.Random(seed).gauss() + math.sqrt(0.1) * rng.gauss()


def coarse(rng, truth, seed, time):
    """In steps of 3, so that over half of all repeats tie."""
    return 3.0 * round((truth + rng.gauss()) / 3)


def exact(rng, truth, seed, time):
    return truth


DRIFTS = (rising, falling, waving)
