"""How far the target score can be trusted."""

from dataclasses import dataclass, field

# Repeats that scatter by this many points halve the repeatability.
_HALVING_NOISE = 5.0


@dataclass(frozen=True)
class InstrumentScore:
    """Evidence from references and calibration, and reliability from repeats. Both run 0-100."""

    evidence: float | None = None
    reliability: float = 100.0
    components: dict[str, float] = field(default_factory=dict)
    """The points of each reference and calibration metric."""
    faults: list[str] = field(default_factory=list)
    """Where the instrument disagrees with the evidence, in words."""

    @property
    def value(self) -> float:
        if self.evidence is None:
            return self.reliability
        return self.evidence * (1 - (100 - self.reliability) / 500)

    def __str__(self) -> str:
        if self.evidence is None:
            return f"{self.value:.0f} (unvalidated: reliability only)"
        parts = f"evidence {self.evidence:.0f}, reliability {self.reliability:.0f}"
        return f"{self.value:.0f} ({parts})"


def reliability(noise: float, usable_share: float) -> float:
    """From the deviation of repeated scores, and the share of repeats that were usable."""
    return 100 * usable_share / (1 + noise / _HALVING_NOISE)
