"""Gaussian process regression, with a kernel made for the metrics of tuning problems.

The kernel sums a trend and a curve along each parameter, which few readings pin down, a Matérn 5/2
term for what parameters do together, and a nugget for what is too rough or too noisy to predict.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from fitness.optimizers.search_space import Array, Range, SearchSpace


class Prior(NamedTuple):
    """A normal distribution over the logarithm of a variance or an inverse squared length."""

    centre: float
    width: float

    def at(self, knob: float) -> float:
        return self.centre + self.width * knob


# These were tuned on benchmarks/search, without the problems that it sets aside.
_SHARPNESS = Prior(2.0, 1.0)
_TREND = Prior(0.8, 1.6)
_CURVE = Prior(-1.9, 1.6)
_JOINT = Prior(-0.5, 1.6)
_NUGGET = Prior(-6.0, 2.0)
_RELEVANCE_WIDTH = 1.4
_ADDITIVE_WIDTH = 0.4
_CHOICE_DISTANCE = 0.7
_CHOICE_TREND = 1.6
_FITTING_STEPS = 10

LEAST_NUGGET = 1e-6


class Features(NamedTuple):
    """Points as the kernel sees them, a row each."""

    place: Array
    """Coordinates, for the Matérn term."""
    shape: Array
    """The values of the trends and curves."""

    def rows(self, chosen: Array) -> "Features":
        return Features(self.place[chosen], self.shape[chosen])


class Embedding:
    """Turns the points of a space into features. Each feature has one parameter as its owner."""

    def __init__(self, space: SearchSpace) -> None:
        self.dimensions = len(space.axes)
        self._numbers = np.flatnonzero(~space.categorical)
        choosers = np.flatnonzero(space.categorical)
        choices = [(i, choice) for i in choosers for choice in range(int(space.counts[i]))]
        self._chooser, self._choice = np.array(choices, dtype=int).reshape(-1, 2).T
        self._share = 1 / space.counts[self._chooser]
        # Counts and sizes tend to act through their logarithm, even where their range is linear.
        ranges = [axis for axis in space.axes if isinstance(axis, Range)]
        growth = [axis.span / axis.low if axis.low > 0 and not axis.log else 0 for axis in ranges]
        self._growth = np.array(growth).clip(1e-6, 100)
        self.place_owner = np.concatenate([self._numbers, self._chooser])
        self.shape_owner = np.concatenate([self.place_owner, *[self._numbers] * 4])
        self.curved = np.arange(len(self.shape_owner)) >= len(self.place_owner) + len(self._numbers)

    def __call__(self, points: Array) -> Features:
        linear = points[:, self._numbers]
        linear[np.isnan(linear)] = 0.5
        logged = np.log1p(np.maximum(self._growth * linear, -0.5)) / np.log1p(self._growth) - 0.5
        linear -= 0.5
        place = 0.7 * linear + 0.3 * logged
        chosen = ((points[:, self._chooser] == self._choice) - self._share) * _CHOICE_DISTANCE
        trends = [0.5 * linear, _CHOICE_TREND * chosen, 0.87 * logged]
        angle = np.pi * place
        curves = [3 * place * place - 0.25, 0.15 * np.sin(3 * angle), 0.08 * np.cos(4 * angle)]
        return Features(np.hstack([place, chosen]), np.hstack(trends + curves))


@dataclass(frozen=True)
class Kernel:
    place_scale: Array
    shape_scale: Array
    amplitude: float
    nugget: float

    @classmethod
    def from_knobs(cls, embedding: Embedding, knobs: Array) -> "Kernel":
        """Knobs are standard normal under the prior: two for each parameter, and five shared."""
        size = embedding.dimensions
        sharpness, trend, curve, joint, nugget = knobs[2 * size :].tolist()
        relevance = _RELEVANCE_WIDTH * knobs[:size]
        place = relevance + (_SHARPNESS.at(sharpness) - np.log(size) / 2)
        shape = relevance + _ADDITIVE_WIDTH * knobs[size : 2 * size] + np.log(6 / size)
        kinds = np.where(embedding.curved, _CURVE.at(curve), _TREND.at(trend))
        return cls(
            np.exp(place / 2)[embedding.place_owner],
            np.exp((shape[embedding.shape_owner] + kinds) / 2),
            np.exp(_JOINT.at(joint)),
            np.exp(_NUGGET.at(nugget)) + LEAST_NUGGET,
        )

    def scaled(self, features: Features) -> Features:
        return Features(features.place * self.place_scale, features.shape * self.shape_scale)

    def between(self, one: Features, other: Features) -> Array:
        """The covariances of two sets of scaled features, without the nugget."""
        covariance = _matern(one.place, other.place)[0]
        covariance *= self.amplitude
        covariance += one.shape @ other.shape.T
        covariance += 1.0
        return covariance

    def variance(self, scaled: Features) -> Array:
        return 1.0 + self.amplitude + _squared_lengths(scaled.shape)


def _squared_lengths(rows: Array) -> Array:
    lengths: Array = np.einsum("ij,ij->i", rows, rows)
    return lengths


def squared_distances(one: Array, other: Array) -> Array:
    squares: Array = one @ (-2 * other.T)
    squares += _squared_lengths(one)[:, None]
    squares += _squared_lengths(other)
    np.abs(squares, out=squares)
    return squares


def _matern(one: Array, other: Array) -> tuple[Array, Array, Array]:
    """The correlations, with the distances and decays that their gradient needs."""
    distance = np.sqrt(squared_distances(one, other))
    decay = np.exp(-distance)
    return (1 + distance * (1 + distance / 3)) * decay, distance, decay


class Likelihood:
    """How well each kernel explains targets at some features."""

    def __init__(self, embedding: Embedding, features: Features) -> None:
        self._embedding, self._features = embedding, features
        self.neutral = np.zeros(2 * embedding.dimensions + 5)

    def fit(self, targets: Array, start: Array) -> Array:
        """The most probable knobs."""
        return minimize(
            self.loss,
            start,
            args=(targets,),
            method="L-BFGS-B",
            jac=True,
            bounds=[(-5, 5)] * len(start),
            options={"maxfun": _FITTING_STEPS, "maxiter": _FITTING_STEPS, "ftol": 1e-3},
        ).x

    def loss(self, knobs: Array, targets: Array) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        embedding, kernel = self._embedding, Kernel.from_knobs(self._embedding, knobs)
        place, shape = kernel.scaled(self._features)
        joint, distance, decay = _matern(place, place)
        whitener = _whitener(kernel.amplitude * joint + shape @ shape.T + 1.0, kernel.nugget)
        inverse = whitener.T @ whitener
        weights = inverse @ targets
        loss = (targets @ weights + knobs @ knobs) / 2 - np.log(whitener.diagonal()).sum()

        # Twice the gradient by each covariance (Rasmussen and Williams, equation 5.9).
        pull = inverse - weights[:, None] * weights
        slope = pull * decay * (1 + distance) * (-kernel.amplitude / 6)
        by_place = slope.sum(0) @ (place * place) - np.einsum("ij,ij->j", slope @ place, place)
        by_shape = np.einsum("ij,ij->j", pull @ shape, shape) / 2
        by_curve = by_shape @ embedding.curved
        additive = np.bincount(embedding.shape_owner, by_shape)
        relevance = _RELEVANCE_WIDTH * (np.bincount(embedding.place_owner, by_place) + additive)
        shared = [
            _SHARPNESS.width * by_place.sum(),
            _TREND.width * (by_shape.sum() - by_curve),
            _CURVE.width * by_curve,
            _JOINT.width * kernel.amplitude * np.vdot(pull, joint) / 2,
            _NUGGET.width * (kernel.nugget - LEAST_NUGGET) * pull.trace() / 2,
        ]
        return loss, knobs + np.concatenate([relevance, _ADDITIVE_WIDTH * additive, shared])


def _whitener(covariance: Array, nuggets: Array | float) -> Array:
    """The inverse of the Cholesky factor of `covariance` with `nuggets` on its diagonal."""
    diagonal = np.einsum("ii->i", covariance)
    # The second term keeps the matrix positive definite in floating point, at any amplitude.
    diagonal += nuggets + 1e-9 * diagonal.max()
    factor, _ = lapack.dpotrf(covariance, lower=True)
    inverse: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return inverse


class Posterior:
    """A process that has seen `targets` at the first rows of `features`.

    The remaining rows count as visited without a result: they shrink the variance around them and
    leave the mean alone.
    """

    def __init__(self, kernel: Kernel, features: Features, targets: Array, nuggets: Array) -> None:
        self._kernel, self._seen = kernel, kernel.scaled(features)
        self._whitener = _whitener(kernel.between(self._seen, self._seen), nuggets)
        known = self._whitener[: len(targets), : len(targets)]
        self.weights: Array = known.T @ (known @ targets)

    def predict(self, features: Features) -> tuple[Array, Array]:
        """The mean and the variance, without the nugget."""
        scaled = self._kernel.scaled(features)
        covariance = self._kernel.between(self._seen, scaled)
        variance = self._kernel.variance(scaled) - _squared_lengths((self._whitener @ covariance).T)
        return self.weights @ covariance[: len(self.weights)], np.maximum(variance, 1e-12)
