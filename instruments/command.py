"""A shell command as an instrument."""

import os
import time
from dataclasses import replace

from fitness.core.candidate import digest
from fitness.core.composite import Fitness
from fitness.core.errors import ConfigError, UnusableReading
from fitness.core.limits import MAX_FEEDBACK_CHARS
from fitness.core.protocols import Completed, Site
from fitness.core.reading import Reading
from fitness.core.values import clip
from fitness.instruments.driver import Driven, drive_corpus
from fitness.instruments.output_reader import OutputReader
from fitness.instruments.placeholders import command_inputs, fill_placeholders
from fitness.system.output import shown_output
from fitness.system.process import failure_reason
from fitness.system.secrets import mask_secrets
from fitness.system.untrusted_files import read_left_file

__all__ = ["CommandInstrument", "fill_placeholders"]


class CommandInstrument:
    """Runs `command`, after sending each file of the `corpus` folder to `drive` if there is one."""

    def __init__(
        self, command: str, *, drive: str | None = None, corpus: str | None = None
    ) -> None:
        if (drive is None) != (corpus is None):
            given, missing = ("drive", "corpus") if corpus is None else ("corpus", "drive")
            raise ConfigError(f"measure has {given} but no {missing}. Give both, or neither.")
        self.command, self.drive, self.corpus = command, drive, corpus
        self._reader = OutputReader()

    def fingerprint(self) -> str:
        return digest([self.command, self.drive, self.corpus])

    def read(self, site: Site, seed: int, fitness: Fitness, timeout: float | None) -> Reading:
        started = time.monotonic()
        try:
            completed, written, driven = self._run(site, seed, timeout)
        except UnusableReading as problem:
            return Reading(seed, error=str(problem), seconds=time.monotonic() - started)
        texts = [written] if written.strip() else [completed.stdout, completed.stderr]
        seconds = time.monotonic() - started
        output = shown_output(completed)
        reading = self._reader.read(texts, fitness, seed, seconds, output)
        error = None if completed.ok else failure_reason(completed, timeout)
        if driven and 0 < len(reading.cases) < driven.requests:
            error = error or f"{len(reading.cases)} cases came from {driven.requests} requests"
        feedback = reading.feedback if completed.ok else output or reading.feedback
        if driven and driven.failures:
            feedback = clip("\n".join([*driven.failures, feedback]), MAX_FEEDBACK_CHARS)
        if error:
            return Reading(seed, {}, feedback, {}, error, reading.cost, seconds)
        return replace(reading, feedback=feedback)

    def _run(
        self, site: Site, seed: int, timeout: float | None
    ) -> tuple[Completed, str, Driven | None]:
        """How the command ended, its result file and what driving found, under one deadline."""
        started = time.monotonic()

        def time_left() -> float | None:
            return None if timeout is None else timeout - (time.monotonic() - started)

        parameters, env, folder = command_inputs(site)
        env["FITNESS_SEED"] = str(seed)
        driven = None
        if self.drive and self.corpus:
            (folder / "tmp").mkdir()
            env["TMPDIR"] = str(folder / "tmp")
            drive, responses = fill_placeholders(self.drive, parameters), folder / "responses"
            driven = drive_corpus(site, drive, self.corpus, responses, env, time_left)
            env["FITNESS_RESPONSES"] = str(responses)
        # Named only now, and at random, so that the driven product cannot write the result.
        result = folder / f"result-{os.urandom(4).hex()}.json"
        env["FITNESS_RESULT"] = str(result)
        command = fill_placeholders(self.command, parameters)
        completed = site.run(command, env=env, timeout=time_left())
        written = read_left_file(result, site.scratch).decode(errors="replace")
        return completed, mask_secrets(written), driven
