"""One reading, or one run of a check, in the current folder."""

from fitness.core.composite import Fitness
from fitness.core.metric import Metric
from fitness.instruments.adapt import as_check, as_instrument
from fitness.system.value_workspace import ValueWorkspace


def declaring(*names):
    return Fitness({name: Metric(worst=0, best=100) for name in names})


def read(measure, fitness=None, candidate=None, seed=7, timeout=None):
    with ValueWorkspace().materialize(candidate or {}) as site:
        return as_instrument(measure, "measure").read(
            site, seed, fitness or declaring("a"), timeout
        )


def check(predicate, candidate=None, timeout=None):
    with ValueWorkspace().materialize(candidate or {}) as site:
        return as_check(predicate, "check").run(site, timeout)
