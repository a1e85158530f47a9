"""Gaussian process regression, with a kernel made for the metrics of tuning problems.

The kernel sums a trend and a curve along each parameter, which few readings pin down, a Matérn term
for what parameters do together, and a nugget for what is too rough or too noisy to predict.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from fitness.optimizers.search_space import Array, Choices, SearchSpace

P = dict(
    nu=2.5,
    r0=1.2,
    rs=1.2,
    rc=1.0,
    dev=0.7,
    lin=0.0,
    cur=-1.0,
    mat=-0.7,
    nug=-4.5,
    nugs=2.0,
    amp=1.5,
    het=0.0,
    hets=0.0,
    cat=0.5,
    inwarp=0.5,
    iters=15,
    rd=0.5,
)


class Features(NamedTuple):
    """Points as the kernel sees them, a row each."""

    place: Array
    shape: Array

    def rows(self, chosen: Array | slice) -> "Features":
        return Features(self.place[chosen], self.shape[chosen])


class Embedding:
    """Turns the points of a space into features."""

    def __init__(self, space: SearchSpace) -> None:
        self.dimensions = len(space.axes)
        self._numbers = np.flatnonzero(~space.categorical)
        choices = [
            (index, choice)
            for index, axis in enumerate(space.axes)
            if isinstance(axis, Choices)
            for choice in range(len(axis.choices))
        ]
        self._chooser, self._choice = np.array(choices, dtype=int).reshape(-1, 2).T
        self._share = 1 / space.counts[self._chooser]
        # Counts and sizes act through their logarithm, even where their range is given as linear.
        self._growth = np.array(
            [
                min(axis.span / axis.low, 100) if axis.low > 0 and not axis.log else 0
                for axis in space.axes
                if not isinstance(axis, Choices)
            ]
        ).clip(1e-6)
        self.place_owner = np.concatenate([self._numbers, self._chooser])
        self.shape_owner = np.concatenate([self.place_owner, *[self._numbers] * 4])
        self.curved = np.arange(len(self.shape_owner)) >= len(self.place_owner) + len(self._numbers)

    def __call__(self, points: Array) -> Features:
        linear = points[:, self._numbers]
        linear[np.isnan(linear)] = 0.5
        logged = np.log1p(self._growth * np.maximum(linear, -0.5 / self._growth))
        logged /= np.log1p(self._growth)
        place = linear + P["inwarp"] * (logged - linear) - 0.5
        chosen = ((points[:, self._chooser] == self._choice) - self._share) * P["cat"]
        square = place * place
        curves = [
            3 * square - 0.25,
            0.15 * np.sin(3 * np.pi * place),
            0.08 * np.cos(4 * np.pi * place),
        ]
        trends = [0.7 * (linear - 0.5), chosen, 0.7 * (logged - 0.5)]
        return Features(np.hstack([place, chosen]), np.hstack(trends + curves))


@dataclass(frozen=True)
class Kernel:
    place_scale: Array
    shape_scale: Array
    amplitude: float
    nugget: float
    tilt: float

    def scaled(self, features: Features) -> Features:
        return Features(features.place * self.place_scale, features.shape * self.shape_scale)

    def between(self, one: Features, other: Features) -> Array:
        """The covariances of two sets of scaled features, without the nugget."""
        covariance = _matern(one.place, other.place)[0]
        covariance *= self.amplitude
        covariance += one.shape @ other.shape.T
        covariance += 1.0
        return covariance

    def own(self, features: Features) -> Array:
        return 1.0 + self.amplitude + np.einsum("ij,ij->i", features.shape, features.shape)


def _matern(one: Array, other: Array) -> tuple[Array, Array, Array]:
    distance = one @ (-2 * other.T)
    distance += np.einsum("ij,ij->i", one, one)[:, None]
    distance += np.einsum("ij,ij->i", other, other)
    np.sqrt(np.abs(distance, out=distance), out=distance)
    decay = np.exp(-distance)
    if P["nu"] == 1.5:
        return (1 + distance) * decay, distance, decay
    return (1 + distance * (1 + distance / 3)) * decay, distance, decay


class Evidence:
    """How well each kernel explains some targets. A kernel is given by standard normal `knobs`."""

    def __init__(self, embedding: Embedding, features: Features, readings: Array) -> None:
        self.embedding, self.features, self.readings = embedding, features, readings
        self.prior = np.zeros(2 * embedding.dimensions + 6)

    def kernel(self, knobs: Array) -> Kernel:
        embedding, size = self.embedding, self.embedding.dimensions
        common, trend, curve, joint, nugget, tilt = knobs[2 * size :].tolist()
        relevance = P["rs"] * knobs[:size]
        place = relevance + (
            P["rc"] * common + P["r0"] + np.log(5 if P["nu"] == 2.5 else 3) - P["rd"] * np.log(size)
        )
        shape = relevance + P["dev"] * knobs[size : 2 * size] + np.log(6 / size)
        kinds = np.where(embedding.curved, P["cur"] + P["amp"] * curve, P["lin"] + P["amp"] * trend)
        return Kernel(
            np.exp(place / 2)[embedding.place_owner],
            np.exp((shape[embedding.shape_owner] + kinds) / 2),
            np.exp(P["mat"] + P["amp"] * joint),
            np.exp(P["nug"] + P["nugs"] * nugget) + 1e-6,
            P["het"] + P["hets"] * tilt,
        )

    def fit(self, targets: Array, start: Array) -> Array:
        """The most probable knobs."""
        options = {"maxfun": P["iters"], "maxiter": P["iters"], "ftol": 1e-3}
        bounds = [(-5, 5)] * len(start)
        return minimize(
            self.loss, start, (targets,), "L-BFGS-B", jac=True, bounds=bounds, options=options
        ).x

    def loss(self, knobs: Array, targets: Array) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        kernel, embedding = self.kernel(knobs), self.embedding
        place, shape = kernel.scaled(self.features)
        joint, distance, decay = _matern(place, place)
        nuggets = kernel.nugget * np.exp(kernel.tilt * (targets - targets.min()))
        covariance = kernel.amplitude * joint + shape @ shape.T + 1.0
        whitener = _whitener(covariance, nuggets)
        inverse = whitener.T @ whitener
        weights = inverse @ targets
        loss = (targets @ weights + knobs @ knobs) / 2 - np.log(whitener.diagonal()).sum()

        pull = inverse - weights[:, None] * weights
        slope = pull * decay * (-kernel.amplitude / 2)
        if P["nu"] == 2.5:
            slope *= (1 + distance) / 3
        by_place = slope.sum(0) @ (place * place) - np.einsum("ij,ij->j", slope @ place, place)
        by_shape = np.einsum("ij,ij->j", pull @ shape, shape) / 2
        additive = np.bincount(embedding.shape_owner, by_shape)
        by_nugget = pull.diagonal() * nuggets / 2
        by_curve = by_shape @ embedding.curved
        shared = [
            P["rc"] * by_place.sum(),
            P["amp"] * (by_shape.sum() - by_curve),
            P["amp"] * by_curve,
            P["amp"] * kernel.amplitude * np.vdot(pull, joint) / 2,
            P["nugs"] * by_nugget.sum() * (1 - 1e-6 / kernel.nugget),
            P["hets"] * by_nugget @ (targets - targets.min()),
        ]
        relevance = P["rs"] * (np.bincount(embedding.place_owner, by_place) + additive)
        return loss, knobs + np.concatenate([relevance, P["dev"] * additive, shared])


def _whitener(covariance: Array, nuggets: Array) -> Array:
    """The inverse of the Cholesky factor of `covariance` with `nuggets` on its diagonal."""
    diagonal = np.einsum("ii->i", covariance)
    # The second term keeps the matrix positive definite in floating point, at any amplitude.
    diagonal += nuggets + 1e-10 * diagonal.max()
    factor, _ = lapack.dpotrf(covariance, lower=True)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


class Posterior:
    """A process that has seen `targets` at the first rows of `features`.

    The remaining rows are taken as visited without a result: they shrink the variance around them
    and leave the mean alone.
    """

    def __init__(self, kernel: Kernel, features: Features, targets: Array, nuggets: Array) -> None:
        self.kernel, self.seen = kernel, kernel.scaled(features)
        self._whitener = _whitener(kernel.between(self.seen, self.seen), nuggets)
        known = self._whitener[: len(targets), : len(targets)]
        self.weights = known.T @ (known @ targets)

    def predict(self, features: Features) -> tuple[Array, Array]:
        """The mean and the variance, without the nugget."""
        scaled = self.kernel.scaled(features)
        covariance = self.kernel.between(self.seen, scaled)
        explained = self._whitener @ covariance
        variance = self.kernel.own(scaled) - np.einsum("ij,ij->j", explained, explained)
        return self.weights @ covariance[: len(self.weights)], np.maximum(variance, 1e-12)
