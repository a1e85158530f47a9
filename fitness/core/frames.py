"""Scoring a DataFrame of past results."""

import contextlib

import pandas as pd

from fitness.core.composite import Fitness
from fitness.core.errors import ConfigError, UnusableReading, suggest


def require_columns(frame: pd.DataFrame, names: list[str]) -> None:
    for name in names:
        if name not in frame.columns:
            columns = map(str, frame.columns)
            raise ConfigError(f"The table has no column {name!r}. {suggest(name, columns)}")


def score_frame(fitness: Fitness, frame: pd.DataFrame) -> pd.DataFrame:
    names = list(fitness.metrics)
    require_columns(frame, names)
    rows: list[dict[str, object]] = []
    has_origin = bool(fitness.origin)
    for cells in frame[names].itertuples(index=False, name=None):
        values = dict(zip(names, cells, strict=True))
        row: dict[str, object] = {"feasible": False}
        with contextlib.suppress(UnusableReading):
            if not has_origin:
                fitness, has_origin = fitness.relative_to(values), True
            score = fitness(values)
            row = {"score": score.value, "feasible": score.feasible, "weakest": score.weakest}
            row |= {f"points/{name}": points for name, points in score.components.items()}
        rows.append(row)
    columns = ["score", "feasible", "weakest", *(f"points/{name}" for name in fitness.shares)]
    scored = pd.DataFrame(rows, columns=columns)
    # A metric may itself be called "score", and its values must not be overwritten.
    added = {f"fitness/{c}" if c in names else c: scored[c].to_numpy() for c in columns}
    return frame.assign(**added)
