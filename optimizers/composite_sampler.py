"""The composite search as an Optuna sampler, for studies of the user's own."""

import numpy as np
from optuna.samplers import RandomSampler
from optuna.search_space import intersection_search_space

from fitness.core.composite import Fitness
from fitness.optimizers.search_space import SearchSpace
from fitness.optimizers.suggester import Observations, Suggester


class CompositeSampler(RandomSampler):
    def __init__(self, fitness: Fitness, seed: int | None = None) -> None:
        super().__init__(seed)
        self.fitness, self._random = fitness, np.random.default_rng(seed)

    def infer_relative_search_space(self, study, trial):
        return intersection_search_space(study.get_trials(deepcopy=False))

    def sample_relative(self, study, trial, search_space):
        done = [t for t in study.get_trials(deepcopy=False) if "metrics" in t.user_attrs]
        if not search_space or not done:
            return {}
        space = SearchSpace(search_space)
        points = np.array([space.encode(t.params) for t in done])
        values = [[t.user_attrs["metrics"][n] for n in self.fitness.metrics] for t in done]
        seen = Observations(points, np.array(values), np.ones(len(done)), points[:0])
        return space.decode(Suggester(space).suggest(seen, self.fitness, (), self._random))
