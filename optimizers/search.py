"""Searches a space of parameters."""

from collections.abc import Mapping

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler

from fitness.core.brief import Brief
from fitness.core.candidate import describe_change
from fitness.core.proposal import Proposal
from fitness.optimizers.search_space import SearchSpace, check_space, point_key
from fitness.optimizers.suggester import Observations, Suggester


class Search:
    spending = "free"

    def __init__(self, space: Mapping[str, BaseDistribution], sampler: BaseSampler | None = None):
        self.space, self.sampler = check_space(space), sampler
        self._space = SearchSpace(self.space)
        self.start = self._space.decode(self._space.middle())
        self._suggester = Suggester(self._space)

    def propose(self, brief: Brief) -> Proposal | None:
        space, trials = self._space, [brief.baseline, *brief.history]
        points = np.array([space.encode(t.candidate) for t in trials])
        running = np.array([space.encode(t.candidate) for t in brief.running])
        running = running.reshape(-1, len(space.axes))
        values = [[t.metrics.get(name, np.nan) for name in brief.fitness.metrics] for t in trials]
        readings = np.array([max(t.readings, 1) for t in trials])
        seen = Observations(points, np.array(values), readings, running, brief.noise)
        taken = {point_key(point) for point in (*points, *running)}
        random = np.random.default_rng([abs(brief.seed), brief.number])
        if self.sampler:
            point = space.sample(random, 1)[0]
        else:
            point = self._suggester.suggest(seen, brief.fitness, taken, random)
        if point is None:
            return None
        candidate = brief.best | space.decode(point)
        action = describe_change(brief.best, candidate)
        return Proposal(candidate, action, source="search", standalone=True)
