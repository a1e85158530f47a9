"""A shell command as an instrument."""

import os
from collections.abc import Mapping
from dataclasses import replace

from fitness.core.composite import Fitness
from fitness.core.errors import UnusableReading
from fitness.core.protocols import Site
from fitness.core.reading import Reading
from fitness.instruments.output_reader import OutputReader
from fitness.instruments.placeholders import command_inputs, fill_placeholders
from fitness.system.output import shown_output
from fitness.system.process import failure_reason
from fitness.system.secrets import mask_secrets
from fitness.system.untrusted_files import read_left_file


class CommandInstrument:
    def __init__(self, command: str) -> None:
        self.command = command
        self._reader = OutputReader()

    def fingerprint(self) -> str:
        return self.command

    def read(self, site: Site, seed: int, fitness: Fitness, timeout: float | None) -> Reading:
        return self.read_with(site, seed, fitness, timeout, {})

    def read_with(
        self, site: Site, seed: int, fitness: Fitness, timeout: float | None, env: Mapping[str, str]
    ) -> Reading:
        """`read`, with further variables in the command's environment."""
        parameters, inputs, folder = command_inputs(site)
        # Named only now, and at random, so that nothing run earlier can have written the result.
        result = folder / f"result-{os.urandom(4).hex()}.json"
        env = {**inputs, **env, "FITNESS_SEED": str(seed), "FITNESS_RESULT": str(result)}
        completed = site.run(fill_placeholders(self.command, parameters), env=env, timeout=timeout)
        try:
            written = mask_secrets(read_left_file(result, site.scratch).decode(errors="replace"))
        except UnusableReading as problem:
            return Reading(seed, error=str(problem), seconds=completed.seconds)
        texts = [written] if written.strip() else [completed.stdout, completed.stderr]
        output = shown_output(completed)
        reading = self._reader.read(texts, fitness, seed, completed.seconds, output)
        if completed.ok:
            return reading
        error, feedback = failure_reason(completed, timeout), output or reading.feedback
        return replace(reading, metrics={}, cases={}, feedback=feedback, error=error)
