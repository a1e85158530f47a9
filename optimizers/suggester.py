"""Chooses the next point: the one with the highest expected improvement of the composite.

Each metric has a model of its own, and the known formula combines their draws (Astudillo and
Frazier, "Bayesian Optimization of Composite Functions", 2019).
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from fitness.core.composite import Fitness
from fitness.core.metric import Metric
from fitness.optimizers.gaussian_process import Embedding, Features, P
from fitness.optimizers.metric_model import Fit, MetricModel, fit_metric
from fitness.optimizers.search_space import Array, SearchSpace, point_key

P.update(
    init=4,
    initw=0.6,
    draws=48,
    wide=1.4,
    rounds=3,
    glob=100,
    loc=200,
    ref=80,
    grow=1.2,
    centre=0.0,
    near=0.0,
    top=5,
    elite=6,
    smin=0.02,
    smax=0.5,
    decay=0.0,
    localevery=0,
    radius=0.2,
)


@dataclass(frozen=True)
class Observations:
    points: Array
    values: Array
    """A column for each metric. A row of NaN is a failure."""
    readings: Array
    running: Array
    noise: Mapping[str, float] = field(default_factory=dict)


@cache
def _normals(metrics: int, count: int) -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    wide = 1 + (P["wide"] - 1) * min(1, 2 / metrics)
    strata = wide * ndtri((np.arange(count) + 0.5) / count)
    tries = [np.array([random.permutation(strata) for _ in range(metrics)]) for _ in range(50)]
    normals = min(tries, key=lambda t: np.abs(t @ t.T).sum())
    weights = np.exp(-(normals**2).sum(0) * (1 - wide**-2) / 2)
    return normals, weights / weights.sum()


def checkpoint(count):
    size = 2
    while (following := max(size + 1, int(size * P["grow"]))) <= count:
        size = following
    return min(size, count)


class Suggester:
    def __init__(self, space: SearchSpace) -> None:
        self.space, self.embedding = space, Embedding(space)
        self._fits = {}

    def _model(self, name, metric, features, values, readings, noise, at):
        size = checkpoint(len(values))
        key = (metric, features.place[:size].tobytes(), values[:size].tobytes())
        if self._fits.get(name, (None,))[0] != key:
            self._fits[name] = (
                key,
                fit_metric(
                    metric,
                    self.embedding,
                    features.rows(slice(size)),
                    values[:size],
                    readings[:size],
                ),
            )
        return MetricModel(metric, self._fits[name][1], features, values, readings, noise, at)

    def suggest(self, seen: Observations, fitness: Fitness, taken: Container[bytes], random):
        space = self.space
        failed = np.isnan(seen.values).all(1)
        good = ~failed
        visited = np.vstack([seen.points[good], seen.points[failed], seen.running])
        if good.sum() < P["init"]:
            pool = space.sample(random, 20)
            pool = space.snap(
                np.where(
                    space.categorical, pool, 0.5 + P["initw"] * (pool - 0.5) * (len(visited) > 1)
                )
            )
            a, b = self.embedding(pool).place, self.embedding(visited).place
            order = np.argsort(-((a[:, None] - b) ** 2).sum(2).min(1, initial=9))
            return self._first_new(np.vstack([pool[order], space.sample(random, 100)]), taken)
        features = self.embedding(visited)
        values = seen.values[good]
        raw = fitness.arrays(dict(zip(fitness.metrics, values.T)))
        lead = np.lexsort((raw.mean, raw.value, -raw.violation))[-1]
        models = {
            name: self._model(
                name,
                metric,
                features,
                values[:, i],
                seen.readings[good],
                seen.noise.get(name, 0.0),
                values[lead, i],
            )
            for i, (name, metric) in enumerate(fitness.metrics.items())
        }
        known = fitness.arrays({name: m.denoised for name, m in models.items()})
        violation = np.where(raw.violation == 0, 0, known.violation)
        order = np.lexsort((known.mean, known.value, -violation))[::-1]
        best, gap = (known.value + 0.01 * known.mean)[order[0]], violation[order[0]]
        normals, weights = _normals(len(models), P["draws"])
        crash = None
        if failed.any():
            labels = np.r_[np.ones(good.sum()), -np.ones(failed.sum())]
            every = self.embedding(seen.points)
            crash = self._model(
                "",
                Metric(direction="maximize"),
                every,
                np.where(failed, -1.0, 1.0),
                np.ones(len(failed)),
                0.0,
                1.0,
            )
        lead_place = features.place[order[0]]
        n = len(visited)
        local = P["localevery"] and n % P["localevery"] == 0

        def acquire(points):
            at = self.embedding(points)
            drawn = fitness.arrays(
                {name: m.draw(at, z) for (name, m), z in zip(models.items(), normals)}
            )
            if gap:
                gain = (
                    gap
                    - drawn.violation
                    + (drawn.violation == 0) * gap * (1 + drawn.value.clip(0, 100) / 100)
                )
            else:
                gain = drawn.value + 0.01 * drawn.mean - best
                gain = np.where(
                    drawn.violation > 0, np.minimum(gain, 0) - 100 * drawn.violation, gain
                )
            expected = np.maximum(gain, 0) @ weights
            worth = np.where(expected > 0, np.log(expected + 1e-300), -50 + gain.max(1))
            if crash:
                mean, high = crash.draw(at, np.array([0.0, -1.0])).T
                worth += 2 * np.log(ndtr(mean / (high - mean)) + 1e-12)
            if P["centre"]:
                worth -= (
                    P["centre"] * (10 / n) * ((2 * points[:, ~space.categorical] - 1) ** 4).sum(1)
                )
            if P["near"]:
                worth -= P["near"] * (10 / n) ** P["decay"] * ((at.place - lead_place) ** 2).sum(1)
            if local:
                worth -= ((at.place - lead_place) ** 2).sum(1) / P["radius"] ** 2
            return worth

        parents = space.snap(
            np.where(
                np.isnan(visited[order[: P["top"]]]), space.middle(), visited[order[: P["top"]]]
            )
        )
        pool = np.vstack(
            [space.sample(random, P["glob"]), self._mutate(parents, P["loc"], random, 1.0)]
        )
        worth = acquire(pool)
        for round_ in range(P["rounds"]):
            elite = pool[np.argsort(-worth)[: P["elite"]]]
            fresh = self._mutate(elite, P["ref"], random, 0.7**round_, True)
            pool, worth = np.vstack([pool, fresh]), np.r_[worth, acquire(fresh)]
        return self._first_new(pool[np.argsort(-worth)], taken)

    def _mutate(self, parents, count, random, reach, cross=False):
        space, size = self.space, parents.shape[1]
        pick = lambda: parents[(len(parents) * random.random(count) ** 2).astype(int)]
        points = pick()
        if cross:
            points = np.where(
                random.random((count, size)) < 0.5 * (random.random((count, 1)) < 0.5),
                pick(),
                points,
            )
        moved = random.random((count, size)) < random.random((count, 1)) ** 2
        moved[np.arange(count), random.integers(size, size=count)] = True
        scale = reach * np.exp(random.uniform(np.log(P["smin"]), np.log(P["smax"]), (count, 1)))
        steps = np.maximum(scale, 0.6 / space.counts) * random.normal(size=(count, size))
        swapped = np.where(random.random((count, size)) < 0.5, space.sample(random, count), points)
        return space.snap(
            np.where(moved, np.where(space.categorical, swapped, points + steps), points)
        )

    def _first_new(self, pool, taken):
        for point in pool:
            if point_key(self.space.encode(self.space.decode(point))) not in taken:
                return point
        return None
