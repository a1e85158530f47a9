"""What does a second `Catalog` run gain from the first, and what does outdated memory cost?

Each run goes through `optimize` and a store on disk, until the catalog is exhausted. A run's
cost is the evaluations, the baseline's included, after which its incumbent is truly as good as
the level in question. A run that never gets there is charged all its evaluations, and counted.

    python benchmarks/catalog_memory.py [--seeds 20] [--first-seed 0]
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale

from fitness import Fitness, Goal, Metric, Stop, optimize
from fitness.core.goal import Action
from fitness.optimizers import Catalog

ACTIONS = 30
HELPFUL = 0.24
"""The share of trials that were kept in public autoresearch logs."""


@dataclass(frozen=True)
class Task:
    truth: Callable
    """From a candidate to its metrics, without noise."""
    fitness: Fitness
    actions: list[Action]
    start: dict
    noise: float = 0.0


def setting(name, impact, **values):
    return Action(name, float(impact), lambda candidate: candidate | values)


@cache
def effects(seed, version):
    rng = np.random.default_rng([seed, version])
    helps = rng.permutation(ACTIONS) < round(HELPFUL * ACTIONS)
    return np.where(helps, 1, -2) * rng.exponential(3, ACTIONS)


def added_effects(seed, version, candidate):
    return {"quality": 20 + sum(effects(seed, version)[int(name)] for name in candidate)}


def switches(seed, version, noise=0.0):
    """Independent edits. The stated impacts are a fair guess at the present effects."""
    rng = np.random.default_rng([seed, version, 1])
    guesses = np.clip(4 + 0.3 * effects(seed, version) + rng.normal(0, 2, ACTIONS), 0.5, None)
    actions = [setting(f"Edit {n}", guess, **{str(n): True}) for n, guess in enumerate(guesses)]
    fitness = Fitness({"quality": Metric(worst=0, best=100)})
    return Task(partial(added_effects, seed, version), fitness, actions, {}, noise)


@cache
def _digits(seed, version, settings):
    chosen, (x, y) = dict(settings), load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(y))[:900]
    x, y = x[order], y[order].copy()
    if version:
        # The changed objective: blurred, noisy scans, with a fifth of the training labels wrong.
        x = x + np.roll(x, 1, axis=1) + rng.normal(0, 4, x.shape)
        y[:500:5] = rng.integers(10, size=100)
    prepare = {"standard": scale, "unit": normalize, "binary": lambda x: (x > x.mean()) * 1.0}
    x = prepare.get(chosen["scaling"], np.asarray)(x)
    x = PCA(chosen["components"], svd_solver="full").fit_transform(x)
    model = KNeighborsClassifier(chosen["k"], weights=chosen["votes"], metric=chosen["distance"])
    model.fit(x[: chosen["rows"]], y[: chosen["rows"]])
    error = 1 - model.score(x[500:], y[500:])
    return {"error": error, "stored": chosen["rows"] * chosen["components"]}


def digits_metrics(seed, version, candidate):
    return _digits(seed, version, tuple(sorted(candidate.items())))


def digits(seed, version):
    """Settings of a real classifier, which interact. The stated impacts are blind guesses."""
    options = {
        "k": [1, 3, 5, 9, 25, 41],
        "components": [3, 10, 16, 24, 40, 64],
        "rows": [60, 250, 350, 500],
        "scaling": ["standard", "unit", "binary"],
        "distance": ["manhattan", "chebyshev", "cosine", "canberra"],
        "votes": ["distance"],
    }
    rng = np.random.default_rng([seed, 2])
    actions = [
        setting(f"Set {name} to {value}", rng.integers(1, 6), **{name: value})
        for name, values in options.items()
        for value in values
    ]
    start = {"k": 15, "components": 6, "rows": 150}
    start |= {"scaling": "none", "distance": "euclidean", "votes": "uniform"}
    fitness = Fitness(
        {
            "error": Metric(weight=4, worst=0.5, best=0.01, scale="log"),
            "stored": Metric(worst=40_000, best=100, scale="log"),
        }
    )
    return Task(partial(digits_metrics, seed, version), fitness, actions, start)


def noisy(truth, noise, candidate, seed):
    rng = np.random.default_rng([seed, *sorted(map(int, candidate))])
    return {name: value + rng.normal(0, noise) for name, value in truth(candidate).items()}


def curve(task, store, seed):
    """The evaluations used and the incumbent's true score, after each trial."""
    measure = partial(noisy, task.truth, task.noise) if task.noise else task.truth
    run = optimize(
        Goal(measure, task.fitness),
        Catalog(task.actions),
        task.start,
        stop=Stop(trials=400, patience=None),
        name="catalog",
        seed=seed,
        store=store,
        tracking=False,
        progress=False,
    )
    steps = run.state.steps
    return [(s.evaluations, task.fitness(task.truth(s.best.candidate)).value) for s in steps]


def cost_of(level, points):
    """The evaluations that reaching `level` took, and whether it was reached."""
    reached = [evaluations for evaluations, score in points if score >= level - 1e-9]
    return (reached[0], True) if reached else (points[-1][0], False)


def one_seed(family, seed):
    same, changed = family(seed, 0), family(seed, 1)
    with tempfile.TemporaryDirectory() as folder:
        first, second = (curve(same, f"{folder}/same", 2 * seed + n) for n in (0, 1))
        curve(same, f"{folder}/outdated", 2 * seed)
        outdated, fresh = (curve(changed, f"{folder}/{n}", seed) for n in ("outdated", "fresh"))
    again, reached = cost_of(first[-1][1], second)
    shared_level = min(outdated[-1][1], fresh[-1][1])
    return {
        "first": cost_of(first[-1][1], first)[0],
        "whole": first[-1][0],
        "second": again,
        "missed": not reached,
        "fresh": cost_of(shared_level, fresh)[0],
        "outdated": cost_of(shared_level, outdated)[0],
        "lead": outdated[-1][1] - fresh[-1][1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    families = {"switches": switches, "digits": digits, "noisy": partial(switches, noise=0.5)}
    for name, family in families.items():
        rows = [one_seed(family, seed) for seed in seeds]
        mean = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
        print(
            f"{name}: the first run reached its best after {mean['first']:.1f} of "
            f"{mean['whole']:.1f} evaluations, and the second after {mean['second']:.1f} "
            f"(ratio {mean['second'] / mean['first']:.2f}, target 0.33; "
            f"never in {sum(row['missed'] for row in rows)} of {len(rows)} seeds)\n"
            f"  changed objective: {mean['outdated']:.1f} with outdated memory, "
            f"{mean['fresh']:.1f} with none "
            f"(ratio {mean['outdated'] / mean['fresh']:.2f}, target 1.20; "
            f"final score {mean['lead']:+.2f})"
        )


if __name__ == "__main__":
    main()
