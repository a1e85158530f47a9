"""The gain that a run reports, from fresh readings that selected nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fitness.core.composite import Fitness
from fitness.core.keep_rule import Read, Referee
from fitness.core.reading import Reading, mean_metrics
from fitness.core.verdict import Gain


@dataclass(frozen=True)
class Confirmation:
    gain: Gain
    baseline: dict[str, float]
    best: dict[str, float]
    best_low: float
    feasible: bool
    baseline_feasible: bool


def reserve(referee: Referee, evaluations_budget: int | None) -> int:
    wanted = 16 if referee.score_noise else 2
    return wanted if evaluations_budget is None else min(wanted, evaluations_budget // 4)


def next_confirmation(
    referee: Referee,
    baseline_key: str,
    best_key: str,
    baseline: Sequence[Reading],
    best: Sequence[Reading],
    *,
    readings_left: int | None,
    target: float | None,
) -> Read | None:
    key, taken = (best_key, best) if len(best) <= len(baseline) else (baseline_key, baseline)
    if readings_left == 0 or len(taken) >= reserve(referee, None) // 2:
        return None
    return Read(key, 2**30 + (referee.seed * 7919 + len(taken)) % 2**30)


def confirm(
    referee: Referee,
    fitness: Fitness,
    baseline_key: str,
    best_key: str,
    baseline: Sequence[Reading],
    best: Sequence[Reading],
) -> Confirmation:
    before = mean_metrics(baseline) or referee.estimate(baseline_key)
    after = mean_metrics(best) or referee.estimate(best_key)
    old, new = fitness(before, before), fitness(after, before)
    pairs = min(len(baseline), len(best))
    margin = 2.3 * referee.score_noise * math.sqrt(2 / pairs) if pairs else math.inf
    margin = margin if referee.score_noise else 0.0
    gain = new.value - old.value
    found = Gain(0, 0, 0) if baseline_key == best_key else Gain(gain, gain - margin, gain + margin)
    return Confirmation(found, before, after, new.value - margin, new.feasible, old.feasible)


def held_out_gain(
    fitness: Fitness, baseline: Sequence[Reading], best: Sequence[Reading], fallback_noise: float
) -> Gain:
    before = mean_metrics(baseline)
    gain = fitness(mean_metrics(best), before).value - fitness(before, before).value
    margin = 2 * fallback_noise * math.sqrt(1 / len(baseline) + 1 / len(best))
    return Gain(gain, gain - margin, gain + margin)
