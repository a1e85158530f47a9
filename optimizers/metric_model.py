"""A model of one metric: a Gaussian process on the scale that suits its readings best."""

from dataclasses import dataclass

import numpy as np

from fitness.core.metric import Metric
from fitness.optimizers.gaussian_process import Embedding, Evidence, Features, Kernel, Posterior, P
from fitness.optimizers.search_space import Array

P.update(
    warps=("linear", "log", "tail"),
    tail=0.5,
    bonus=2.0,
    tailbonus=0.0,
    rough=1.0,
    pess=0.0,
    infl=1.0,
)


class Warp:
    """An invertible map from a metric's values to standardized badness."""

    def __init__(self, kind: str, values: Array, rising: bool) -> None:
        self._sign = -1.0 if rising else 1.0
        self._side, self._edge = 0.0, 0.0
        if kind == "log":
            positive = values[values > 0]
            self._side = 1.0
            self._edge = (
                0.0
                if len(positive) == len(values)
                else min(values.min(), 0) - (positive.min() if len(positive) else 1) / 2
            )
        elif kind != "linear":
            badness = np.unique(self._sign * values)
            gap = badness[len(badness) // 2] - badness[0] or 1.0
            self._side = self._sign
            self._edge = badness[0] - P[kind] * gap
        self._centre, self._spread = 0.0, 1.0
        plain = self.forward(values)
        self._centre = plain.mean()
        self._spread = plain.std() if np.ptp(plain) else 0.1 * abs(self._centre) or 1.0
        self._centre += P["pess"] * self._spread

    def forward(self, values: Array) -> Array:
        if self._side:
            values = self._side * np.log(self._side * values - self._edge)
        return (self._sign * values - self._centre) / self._spread

    def backward(self, badness: Array) -> Array:
        values = self._sign * (self._centre + self._spread * badness)
        if self._side:
            values = self._side * (np.exp(np.minimum(self._side * values, 300)) + self._edge)
        return values

    def slope(self, values: Array) -> Array:
        stretch = self._side * values - self._edge if self._side else np.ones_like(values)
        return 1 / (self._spread * stretch)


@dataclass(frozen=True)
class Fit:
    """What is learned about a metric from time to time, and kept between suggestions."""

    warp: str
    kernel: Kernel


def _rising(metric: Metric) -> bool:
    return metric.direction == "maximize" if metric.direction else metric.at_most is None


def fit_metric(
    metric: Metric, embedding: Embedding, features: Features, values: Array, readings: Array
) -> Fit:
    evidence = Evidence(embedding, features, readings)
    kinds = [kind for kind in P["warps"] if kind != "log" or values.min() >= 0]
    warps = {kind: Warp(kind, values, _rising(metric)) for kind in kinds}

    def misfit(kind: str, knobs: Array) -> float:
        warp = warps[kind]
        loss = evidence.loss(knobs, warp.forward(values))[0] - np.log(warp.slope(values)).sum()
        return loss - P["bonus"] * (kind == metric.scale) - P["tailbonus"] * kind.startswith("tail")

    first = min(kinds, key=lambda kind: misfit(kind, evidence.prior))
    knobs = evidence.fit(warps[first].forward(values), evidence.prior)
    best = min(kinds, key=lambda kind: misfit(kind, knobs))
    if best != first:
        knobs = evidence.fit(warps[best].forward(values), knobs)
    return Fit(best, evidence.kernel(knobs))


class MetricModel:
    def __init__(
        self,
        metric: Metric,
        fit: Fit,
        features: Features,
        values: Array,
        readings: Array,
        noise: float,
        at: float,
    ) -> None:
        self._warp = warp = Warp(fit.warp, values, _rising(metric))
        targets = warp.forward(values)
        noise = float(noise * warp.slope(np.array([at]))[0]) ** 2
        self._rough = max(fit.kernel.nugget - noise, 1e-6)
        nuggets = np.full(len(features.place), self._rough + noise)
        nuggets[: len(values)] = (
            self._rough
            + noise / readings
            + fit.kernel.nugget * np.expm1(fit.kernel.tilt * (targets - targets.min())).clip(0)
        )
        self._posterior = Posterior(fit.kernel, features, targets, nuggets)
        self.denoised = warp.backward(
            targets - (noise / readings + (1 - P["rough"]) * self._rough) * self._posterior.weights
        )

    def draw(self, features: Features, normals: Array) -> Array:
        """Plausible values: a row for each point, and a column for each of `normals`."""
        mean, variance = self._posterior.predict(features)
        deviation = np.sqrt(variance + P["rough"] * self._rough) * P["infl"]
        return self._warp.backward(mean[:, None] + deviation[:, None] * normals)
