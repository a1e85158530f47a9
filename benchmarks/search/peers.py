"""Runs of Optuna's samplers, on the same score and with the hard limits as constraints."""

import warnings

import numpy as np
import optuna
from problem import Crash

SAMPLERS = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}


def run_peer(peer, problem, seed, evaluations, sampler_seed):
    """After each evaluation, the true worth of the candidate that has read best so far."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[peer](seed=sampler_seed))
    study.enqueue_trial(problem.start(seed))
    random = np.random.default_rng([sampler_seed, 2])
    curve, best_rank, held = [], (-np.inf,), 0.0
    for _ in range(evaluations):
        trial = study.ask(dict(problem.space))
        try:
            truth = problem.truth(dict(trial.params))
        except Crash:
            # Samplers ignore failed trials and would return to them. A poor score teaches them.
            _constrain(trial, problem.fitness, None)
            study.tell(trial, min(0.0, *(t.value for t in study.trials[:-1])))
        else:
            score = problem.fitness(problem.with_noise(truth, random))
            _constrain(trial, problem.fitness, score.metrics)
            study.tell(trial, score.value)
            if score.rank > best_rank:
                best_rank, held = score.rank, problem.worth(truth)
        curve.append(held)
    return curve


def _constrain(trial, fitness, metrics):
    for name, metric in fitness.metrics.items():
        if metric.at_most is not None:
            trial.set_constraint(name, metrics[name] / metric.at_most - 1 if metrics else 1.0)
