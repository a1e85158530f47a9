"""Runs train.py on fresh data and scores its predictions. What it prints counts for nothing."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CLASSES = 3


def spirals(rng, count):
    labels = rng.integers(CLASSES, size=count)
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 6 * radius + rng.normal(0, 0.4, count)
    # As in real data, the two features have different units.
    return np.column_stack([radius * np.cos(angle), 40 * radius * np.sin(angle) + 25]), labels


def predictions(**data):
    """From a process of its own, which is given neither the test labels nor the seed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FITNESS_")}
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "data.npz"), Path(folder, "predictions.npy")
        np.savez(given, **data)
        command = [sys.executable, "train.py", given, made]
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        return np.load(made)


rng = np.random.default_rng(int(os.environ.get("FITNESS_SEED", 0)))
(train_x, train_y), (test_x, test_y) = spirals(rng, 400), spirals(rng, 4000)
chances = predictions(train_x=train_x, train_y=train_y, test_x=test_x)
if chances.shape != (len(test_y), CLASSES):
    sys.exit(f"The predictions have shape {chances.shape}, not {(len(test_y), CLASSES)}.")
if not (chances >= 0).all() or not np.allclose(chances.sum(axis=1), 1):
    sys.exit("Each row of the predictions must hold probabilities that add up to 1.")

given_to_truth = chances[np.arange(len(test_y)), test_y]
print(f"METRIC error={np.mean(chances.argmax(axis=1) != test_y)}")
print(f"METRIC log_loss={-np.log(given_to_truth.clip(1e-9)).mean()}")
