"""The keep rule in a search: `python benchmarks/noise/searching.py`.

`Search` runs twice on each problem: as it is, and with its points judged as edits are.
"""

import argparse
import random
import statistics
import tempfile
from dataclasses import replace
from itertools import count, pairwise

import worlds
from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler
from table import mean, useless
from worlds import START, UNITS, Outcome

from fitness import Goal, Stop, optimize
from fitness.optimizers import Search

SPACE = {name: FloatDistribution(0, 1) for name in "abcd"}
NOISES = {
    "Normal": worlds.gaussian,
    "Student's t, 3 degrees": worlds.student,
    "90% set by the seed": worlds.seeded,
    "Steps of 3": worlds.coarse,
}


def as_edits(search):
    return lambda brief: replace(search.propose(brief), standalone=False)


def run_search(optimizer, noise, depth, stop, seed) -> Outcome:
    """On a bowl with a random centre, from a corner that lies about `depth` deviations below."""
    rng, readings = random.Random(seed), count(1)
    centre = {name: rng.uniform(0.1, 0.9) for name in SPACE}

    def truth(candidate):
        return START - depth * sum((candidate[name] - centre[name]) ** 2 for name in SPACE)

    def measure(candidate, seed):
        return {"y": noise(rng, truth(candidate), seed, next(readings))}

    start = dict.fromkeys(SPACE, 0.0)
    with tempfile.TemporaryDirectory() as store:
        options = {"store": store, "tracking": False, "progress": False, "seed": seed}
        run = optimize(Goal(measure, UNITS), optimizer, start, stop=stop, **options)
        held = [truth(start), *(truth(t.candidate) for t in run.trials if t.status == "kept")]
        return Outcome(
            gain=held[-1] - START,
            keeps=len(held) - 1,
            useless=sum(after <= before for before, after in pairwise(held)),
            trials=len(run.trials),
            readings=next(readings) - 1,
            claimed=run.gain.estimate,
            improved=run.verdict == "IMPROVED",
            covered=run.gain.low - 1e-6 <= 100 * (held[-1] / held[0] - 1) <= run.gain.high + 1e-6,
        )


def compare(label, noise, runs):
    idle = [
        run_search(Search(SPACE, RandomSampler(s)), noise, 0, Stop(trials=60, patience=None), s)
        for s in range(4 * runs)
    ]
    print(f"{label}: {mean(idle, 'keeps'):.2f} false keeps, IMPROVED {mean(idle, 'improved'):.1%}")
    for rule, wrap in (("points", lambda search: search), ("edits", as_edits)):
        stop = Stop(evaluations=50, patience=None)
        found = [run_search(wrap(Search(SPACE)), noise, 30, stop, s) for s in range(runs)]
        error = statistics.stdev(outcome.gain for outcome in found) / runs**0.5
        print(
            f"  as {rule}: {-mean(found, 'gain'):.2f} ± {error:.2f} short of the best, "
            f"{mean(found, 'trials'):.0f} trials, useless {useless(found)}, "
            f"covered {mean(found, 'covered'):.0%}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="pure noise gets four times as many")
    runs = parser.parse_args().runs
    for label, noise in NOISES.items():
        compare(label, noise, runs)
