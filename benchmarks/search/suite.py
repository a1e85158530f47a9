"""Search beside Optuna's samplers on every problem."""

from functools import partial

import numpy as np
from curves import (
    CACHE,
    cached,
    geometric_mean,
    print_table,
    resampled_speed_ups,
    speed_up,
    with_interval,
)
from formulas import FORMULAS
from ours import run_search, version
from peers import run_peer
from real_tasks import REAL_TASKS

PROBLEMS = [*REAL_TASKS, *FORMULAS]
EVALUATIONS = 100
NAMES = {"search": "Search", "tpe": "TPESampler", "gp": "GPSampler"}
GROUPS = {
    "All": lambda problem: True,
    "Real tasks": lambda problem: problem.real,
    "Formulas": lambda problem: not problem.real,
    "Set aside": lambda problem: problem.set_aside,
    "Real tasks set aside": lambda problem: problem.real and problem.set_aside,
    "Without noise": lambda problem: not problem.noise,
}


def curves_of(method, problem, seeds):
    def run(seed):
        if method == "search":
            return run_search(problem, seed, EVALUATIONS)
        peer, _, again = method.partition("-")
        return run_peer(peer, problem, seed, EVALUATIONS, seed + 1000 * bool(again))

    folder = version() if method == "search" else method
    return np.array([cached(folder, problem.name, s, partial(run, s)) for s in range(seeds)])


def compare(seeds, gp_seeds):
    counts = {"search": seeds, "tpe": seeds, "tpe-again": seeds, "gp": gp_seeds}
    curves = [{m: curves_of(m, problem, n) for m, n in counts.items() if n} for problem in PROBLEMS]
    pairs = [("search", "tpe"), ("search", "gp"), ("tpe-again", "tpe")]
    random = np.random.default_rng(0)
    columns = {}
    for ours, theirs in (pair for pair in pairs if counts[pair[1]]):
        title = f"{NAMES.get(ours, 'TPE on other seeds')} over {NAMES[theirs]}"
        columns[title] = (
            np.array([speed_up(each[ours], each[theirs]) for each in curves]),
            np.array([resampled_speed_ups(each[ours], each[theirs], random) for each in curves]),
        )
    rows = [(_label(problem), [index]) for index, problem in enumerate(PROBLEMS)]
    for title, belongs in GROUPS.items():
        rows.append((f"**{title}**", [i for i, problem in enumerate(PROBLEMS) if belongs(problem)]))
    cells = [
        [
            with_interval(geometric_mean(found[members]), geometric_mean(again[members], axis=0))
            for found, again in columns.values()
        ]
        for _, members in rows
    ]
    print_table(["Problem", *columns], [[t, *row] for (t, _), row in zip(rows, cells, strict=True)])
    plot([problem.name for problem in PROBLEMS], curves, CACHE / "suite.png")


def _label(problem):
    traits = {
        "real": problem.real,
        "noisy": problem.noise,
        "hard limit": any(metric.limited for metric in problem.fitness.metrics.values()),
        "set aside": problem.set_aside,
    }
    words = [str(len(problem.space)), *(trait for trait, has in traits.items() if has)]
    return f"{problem.name} ({', '.join(words)})"


def plot(titles, curves, path):
    """Mean curves, each with a band of one standard error."""
    from matplotlib.figure import Figure

    across = min(5, len(titles))
    down = -(-len(titles) // across)
    figure = Figure(figsize=(1.5 + 3 * across, 0.6 + 2.6 * down), layout="constrained")
    panels = figure.subplots(down, across, squeeze=False).flat
    for panel, title, methods in zip(panels, titles, curves, strict=False):
        for method in (method for method in NAMES if method in methods):
            runs = methods[method]
            mean, error = runs.mean(axis=0), runs.std(axis=0) / np.sqrt(len(runs))
            counts = np.arange(1, len(mean) + 1)
            panel.plot(counts, mean, label=NAMES[method])
            panel.fill_between(counts, mean - error, mean + error, alpha=0.2)
        bottom = methods["tpe"].mean(axis=0)[11]
        top = max(runs.mean(axis=0).max() for runs in methods.values())
        panel.set(title=title, ylim=(bottom, top + 0.1 * (top - bottom)))
    figure.axes[0].legend(loc="lower right")
    figure.supxlabel("evaluations")
    figure.supylabel("score")
    figure.savefig(path, dpi=80)
    print(f"Plot: {path}\n")
