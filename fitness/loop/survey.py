"""Scores the starting point alone, and shows how noisy its readings are."""

import math
import statistics
from dataclasses import dataclass

from fitness.core.composite import Fitness
from fitness.core.instrument_score import InstrumentScore
from fitness.core.reading import CheckResult, mean_metrics
from fitness.core.score import Score
from fitness.loop.calibration import Calibrator
from fitness.loop.epochs import read_baseline
from fitness.loop.session import Session
from fitness.loop.steps import Steps

_Z_95 = 1.96


@dataclass(frozen=True)
class Survey:
    fitness: Fitness
    score: Score
    metrics: dict[str, float]
    instrument: InstrumentScore
    floor: dict[str, CheckResult]
    checks: dict[str, CheckResult]
    readings: int
    noise: dict[str, float] | None
    """Each metric's deviation between repeats, if there were any."""
    detectable: float | None
    """The smallest gain in points that one reading of each candidate tells from that noise."""


def survey(session: Session, repeats: int) -> Steps[Survey]:
    start = session.state.epoch.baseline.candidate
    first = yield from read_baseline(session)
    seed = first.reading.seed if first.reading else 0
    jobs = [
        session.job("measure", start, (seed + offset) % 2**31, checks=first.checks)
        for offset in range(1, repeats)
    ]
    results = [first, *(yield from session.perform(jobs, "compare"))]
    readings = [r.reading for r in results if r.reading and not r.reading.error]
    evidence = yield from Calibrator(session).assess(start)
    metrics = mean_metrics(readings)
    fitness = session.state.fitness.relative_to(metrics)
    noise = detectable = None
    if len(readings) > 1:
        noise = {n: statistics.stdev(r.metrics[n] for r in readings) for n in fitness.metrics}
        scatter = statistics.stdev(fitness(reading.metrics).value for reading in readings)
        detectable = _Z_95 * math.sqrt(2) * scatter
    instrument = session.instrument_score(evidence)
    checks = (first.floor, first.checks)
    return Survey(
        fitness, fitness(metrics), metrics, instrument, *checks, len(readings), noise, detectable
    )
