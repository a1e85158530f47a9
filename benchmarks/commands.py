"""How the loop, each command and each notebook call grow with the number of trials.

python benchmarks/commands.py
"""

import io
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import fitness
from fitness import Fitness, Goal, Metric, Proposal, Stop

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
SIZES = (100, 1_000, 10_000)
COMMANDS = (
    "--help",
    "status",
    "log",
    "log --json",
    "show 5",
    "memory",
    "compare",
    "report",
    "export",
)
QUALITY = Fitness({"error": Metric(3, worst=3, best=0), "size": Metric(worst=3, best=0)})
CALLS = {
    "load": lambda run: fitness.load(run.name, store=run.store.root),
    "display": lambda run: run._repr_html_(),
    "frame": lambda run: run.frame(),
    "plot": lambda run: run.plot().savefig(io.BytesIO()),
    "plot pareto": lambda run: run.plot("pareto").savefig(io.BytesIO()),
    "study": lambda run: run.study,
    "memory": lambda run: run.memory._repr_html_(),
    "rescore": lambda run: run.rescore({"error": 1}),
    "weight_ranges": lambda run: run.weight_ranges(),
}


def evaluate(candidate):
    return {
        "error": sum((v - 0.7) ** 2 for v in candidate.values()),
        "size": sum(candidate.values()),
    }


def grow(folder, trials):
    """Also the time per trial over each tenth of the run, with memory and open files."""
    chance, marks, process = random.Random(0), [], psutil.Process()

    def mark(trial):
        if trial.number % (trials // 10) == 0:
            marks.append((time.perf_counter(), process.memory_info().rss / 1e6, process.num_fds()))

    fitness.optimize(
        Goal(evaluate, QUALITY),
        lambda brief: Proposal({name: chance.random() for name in "abc"}),
        dict.fromkeys("abc", 0.0),
        stop=Stop(trials=trials, patience=None),
        store=folder / ".fitness",
        tracking=False,
        progress=False,
        callbacks=[mark],
    )
    return marks


def fastest(action, repeats=3):
    def once():
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return min(once() for _ in range(repeats))


def python(*arguments, cwd=None):
    command = [sys.executable, *arguments]
    return fastest(lambda: subprocess.run(command, cwd=cwd, check=True, capture_output=True))


def call(action, folder):
    runs = [fitness.load(store=folder / ".fitness") for _ in range(2)]
    return fastest(lambda: action(runs.pop()), repeats=2)


def main(root):
    folders = {size: root / str(size) for size in SIZES}
    marks = [grow(folder, size) for size, folder in folders.items()][-1]
    for label, (before, after) in (("1,000 to 2,000", marks[:2]), ("9,000 to 10,000", marks[-2:])):
        each = after[0] - before[0]
        print(f"Trials {label}: {each:.2f} ms each, {after[1]:.0f} MB, {after[2]} open files")
    print(f"python -c 'import mlflow': {python('-c', 'import mlflow'):.2f} s\n")
    print("| Seconds |", " | ".join(f"{size:,} trials" for size in SIZES), "|\n|---|---|---|---|")
    for command in COMMANDS:
        times = (python("-m", "fitness", *command.split(), cwd=f) for f in folders.values())
        print(f"| `fitness {command}` |", " | ".join(f"{seconds:.2f}" for seconds in times), "|")
    for name, action in CALLS.items():
        times = (call(action, folder) for folder in folders.values())
        print(f"| {name} |", " | ".join(f"{seconds:.2f}" for seconds in times), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        main(Path(root))
