"""The keep rule beside keep-if-better: `python benchmarks/noise/table.py [PART ...]`.

Everything goes through `optimize`. The parts are gain, noise, effects, patience and exact.
"""

import argparse
import math
import statistics
from dataclasses import replace

import worlds
from worlds import Outcome, World, mixture, nothing, run_fitness, run_keep_if_better

NOISES = {
    "Student's t, 3 degrees": worlds.student,
    "Timing with stalls": worlds.stalls,
    "Rising 0.02 a reading": worlds.rising,
    "Falling 0.02 a reading": worlds.falling,
    "Waving by 2": worlds.waving,
    "90% set by the seed": worlds.seeded,
    "Steps of 3": worlds.coarse,
}
EFFECTS = {
    "8% help, 62% idle": mixture(1, helps=0.08, idle=0.62),
    "Normal, mean -0.5": lambda rng, number, gained: rng.gauss(-0.5, 1),
    "3% gain 2.5, the rest idle": lambda rng, number, gained: 2.5 * (rng.random() < 0.03),
    "Drying up": lambda rng, number, gained: mixture(3 * math.exp(-number / 60))(rng, 0, 0),
    "Independent points": lambda rng, number, gained: rng.gauss(0, 3) - gained,
}


def both(world: World, runs: int) -> tuple[list[Outcome], list[Outcome]]:
    seeds = range(runs)
    return [run_fitness(world, s) for s in seeds], [run_keep_if_better(world, s) for s in seeds]


def mean(outcomes: list[Outcome], field: str) -> float:
    return statistics.fmean(getattr(outcome, field) for outcome in outcomes)


def useless(outcomes: list[Outcome]) -> str:
    return f"{mean(outcomes, 'useless') / (mean(outcomes, 'keeps') or 1):.1%}"


def ratio(ours: list[Outcome], theirs: list[Outcome]) -> str:
    """The ratio of mean true gains, with its standard error."""
    value = mean(ours, "gain") / mean(theirs, "gain")
    residuals = [a.gain - value * b.gain for a, b in zip(ours, theirs, strict=True)]
    error = statistics.stdev(residuals) / math.sqrt(len(ours)) / mean(theirs, "gain")
    return f"{value:.3f} ± {error:.3f}"


def pure_noise(label: str, noise: worlds.Noise, runs: int) -> None:
    ours, theirs = both(World(nothing, noise, trials=60), runs)
    print(
        f"{label}, pure noise, {runs} runs: false keeps {mean(ours, 'keeps'):.2f} "
        f"(keep-if-better {mean(theirs, 'keeps'):.2f}), IMPROVED {mean(ours, 'improved'):.1%}, "
        f"readings a trial {mean(ours, 'readings') / 60:.2f}",
        flush=True,
    )


def gains(label: str, world: World, runs: int) -> None:
    ours, theirs = both(world, runs)
    print(
        f"{label}, {runs} runs: true gain {mean(ours, 'gain'):.1f} "
        f"(keep-if-better {mean(theirs, 'gain'):.1f}), ratio {ratio(ours, theirs)}, "
        f"useless {useless(ours)} ({useless(theirs)}), covered {mean(ours, 'covered'):.1%}, "
        f"claimed {mean(ours, 'claimed'):.1f} ({mean(theirs, 'claimed'):.1f}), "
        f"readings a trial {mean(ours, 'readings') / mean(ours, 'trials'):.2f}",
        flush=True,
    )


def gain_part(runs: int) -> None:
    pure_noise("Normal", worlds.gaussian, runs)
    for size in (0.5, 1, 3):
        gains(f"m = {size}", World(mixture(size)), runs // 3)


def noise_part(runs: int) -> None:
    for label, noise in NOISES.items():
        pure_noise(label, noise, runs // 5)
        gains(f"{label}, m = 1", World(mixture(1), noise), runs // 20)


def effects_part(runs: int) -> None:
    for label, effect in EFFECTS.items():
        gains(label, World(effect), runs // 20)
    gains("m = 1, costs unknown", World(mixture(1), costs_known=False), runs // 20)


def patience_part(runs: int) -> None:
    for size in (0.5, 1, 3):
        world, seeds = World(mixture(size)), range(runs // 15)
        patient = [run_fitness(replace(world, patience=True), seed) for seed in seeds]
        kept = ratio(patient, [run_fitness(world, seed) for seed in seeds])
        print(
            f"m = {size}, {len(seeds)} runs: default patience keeps {kept} of the gain", flush=True
        )
    idle = World(nothing, trials=1000, patience=True)
    trials = mean([run_fitness(idle, seed) for seed in range(runs // 15)], "trials")
    print(f"Pure noise: patience ends the run after {trials:.0f} trials")


def exact_part(runs: int) -> None:
    cases = {
        "nothing helps": nothing,
        "m = 1": mixture(1),
        "every idea gains a whole point": lambda rng, number, gained: 1.0,
    }
    for label, effect in cases.items():
        world = World(effect, worlds.exact, trials=100)
        most = max(run_fitness(world, seed).readings for seed in range(runs // 100))
        print(f"Deterministic, {label}: at most {most / 100:.2f} readings a trial")


PARTS = {
    "gain": gain_part,
    "noise": noise_part,
    "effects": effects_part,
    "patience": patience_part,
    "exact": exact_part,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--runs", type=int, default=1000, help="slower cases get a share of these")
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.runs)
