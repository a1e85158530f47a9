"""What a run and its predecessors have learned."""

from collections.abc import Sequence

from fitness.core.trial import Trial


class Memory:
    """A view over trials. `baseline` carries the present run's id and ruler."""

    def __init__(
        self, history: Sequence[Trial], recalled: Sequence[Trial], baseline: Trial
    ) -> None:
        self.history, self.recalled, self.baseline = history, recalled, baseline
