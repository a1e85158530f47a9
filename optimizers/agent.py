"""A coding agent as an optimizer: a fresh process in a private checkout for each trial."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from fitness.core.brief import Brief
from fitness.core.candidate import Candidate, changed_names
from fitness.core.errors import BrokenEnvironment, ConfigError
from fitness.core.proposal import Proposal, ProposalFailed
from fitness.core.protocols import Completed
from fitness.core.values import parse_duration, require_choice
from fitness.optimizers.editing import (
    deadline,
    failure_output,
    require_cost,
    starting_point,
    trial_environment,
)
from fitness.optimizers.providers.presets import PRESETS, Occasion
from fitness.optimizers.providers.refusals import Refusal
from fitness.optimizers.providers.reply import own_lines, read_reply, reply_request
from fitness.optimizers.providers.transcripts import Transcript, provider_error
from fitness.system.process import failure_reason

if TYPE_CHECKING:
    from fitness.system.file_workspace import EditSite, FileWorkspace

_CANNOT_START = (126, 127)
# An agent's own error comes last. Earlier lines may be about the HTTP code that it is editing.
_CLOSING_LINES = 4


class _Attempt(NamedTuple):
    completed: Completed
    transcript: Transcript
    candidate: Candidate


class Agent:
    """Runs `command`, or a `preset` ("claude", "codex" or "gemini"), with the brief on its input.

    With `reports_cost`, the command prints the dollars that it spent on a `COST:` line.
    """

    concurrent = True
    source = "agent"

    def __init__(
        self,
        command: str | Sequence[str] | None = None,
        *,
        workspace: FileWorkspace,
        preset: str | None = None,
        model: str | None = None,
        timeout: float | str = "30m",
        reports_cost: bool = False,
    ) -> None:
        if not hasattr(workspace, "edit"):
            raise ConfigError(
                f"workspace is {workspace!r}. An agent needs a FileWorkspace to edit."
            )
        if bool(command) == bool(preset):
            given = "both a command and a preset" if command else "neither a command nor a preset"
            raise ConfigError(f"The agent has {given}. Give one. Presets: {', '.join(PRESETS)}.")
        self._timeout = parse_duration("timeout", timeout)
        self._driver: _Command | _Cli
        if command:
            if model:
                raise ConfigError("model is for presets. Name the model in the command instead.")
            self._driver = _Command(command, workspace, reports_cost)
        else:
            require_choice("preset", preset, list(PRESETS))
            self._driver = _Cli(str(preset), workspace, model)
        self.spending = self._driver.spending

    def propose(self, brief: Brief) -> Proposal:
        prompt = f"{str(brief).rstrip()}\n\n## Your reply\n\n{reply_request(brief)}"
        start, parent = starting_point(brief)
        timeout = deadline(self._timeout, brief)
        completed, transcript, candidate = self._driver.attempt(brief, start, prompt, timeout)
        if transcript.refusal:
            output = failure_output(transcript.reply, completed.stderr)
            cost = _cost_of_failure(completed, transcript, brief)
            error = transcript.refusal.error(*self._driver.addressee, cost=cost, output=output)
            if isinstance(error, ProposalFailed):
                error.source = self.source
            raise error
        require_cost(transcript.cost, brief, self._driver.why_cost_missing)
        reply = read_reply(transcript.reply, prompt)
        proposal = reply.proposal(brief, candidate, parent)
        return replace(proposal, cost=transcript.cost, tokens=transcript.tokens, source=self.source)


class _Command:
    addressee = ("the agent", "Log in to it, or set its key, and run again.")
    why_cost_missing = "The agent printed no line such as `COST: 0.12`"

    def __init__(
        self, command: str | Sequence[str], workspace: FileWorkspace, reports_cost: bool
    ) -> None:
        self._command, self._workspace, self._reports_cost = command, workspace, reports_cost
        unknown = "the agent's command reports no cost (print `COST: 0.12`, and set reports_cost)"
        self.spending = "reported" if reports_cost else unknown

    def attempt(self, brief: Brief, start: Candidate, prompt: str, timeout: float) -> _Attempt:
        with self._workspace.edit(start) as site:
            env = trial_environment(brief)
            completed = site.run(self._command, env=env, stdin=prompt, timeout=timeout)
            out, err = (own_lines(text, prompt) for text in (completed.stdout, completed.stderr))
            completed = replace(completed, stdout="\n".join(out), stderr="\n".join(err))
            if completed.returncode in _CANNOT_START:
                raise BrokenEnvironment(
                    f"The agent's command {failure_reason(completed, timeout)}. "
                    "Install what it runs, or correct the command."
                )
            cost = read_reply(completed.stdout, prompt).cost if self._reports_cost else None
            transcript = Transcript(completed.stdout, cost=cost)
            if not completed.ok:
                closing = "\n".join(out[-_CLOSING_LINES:] + err[-_CLOSING_LINES:])
                refusal = Refusal(failure_reason(completed, timeout), evidence=closing)
                transcript = replace(transcript, refusal=refusal)
            attempt = _with_edits(site, completed, transcript)
        # With edits in hand, an error in the output is one that the agent got over.
        if completed.ok and not changed_names(start, attempt.candidate):
            known = attempt.transcript.refusal or provider_error("\n".join(out + err))
            return attempt._replace(transcript=replace(transcript, refusal=known))
        return attempt


class _Cli:
    def __init__(self, name: str, workspace: FileWorkspace, model: str | None) -> None:
        self._name, self._preset, self._workspace = name, PRESETS[name], workspace
        self._model = model
        self._billed_model = model or self._preset.default_model()
        self.spending = self._preset.why_cost_unknown(self._billed_model) or "reported"
        self.addressee = (self._preset.title, self._preset.login_remedy)
        self.why_cost_missing = f"The price of what {self._preset.title} used is unknown"

    def attempt(self, brief: Brief, start: Candidate, prompt: str, timeout: float) -> _Attempt:
        preset, home = self._preset, self._preset.home
        if not (program := shutil.which(self._name)):
            raise BrokenEnvironment(
                f"{preset.title} is not installed: there is no `{self._name}` on PATH. "
                f"Run: npm install -g {preset.package}"
            )
        writable, hidden = home.find(home.logins), home.find(home.conversations)
        with (
            self._workspace.edit(start, writable=writable, hidden=hidden) as site,
            home.private_copy(site.scratch) as copy,
        ):
            confined = self._workspace.protection != "none"
            arguments, env = preset.prepare(Occasion(confined, brief.cost_left, copy))
            arguments += ["--model", self._model] if self._model else []
            env |= {home.variable: str(copy), **trial_environment(brief)}
            completed = site.run([program, *arguments], env=env, stdin=prompt, timeout=timeout)
            transcript = preset.read(completed, self._billed_model)
            if not transcript.refusal and not (completed.ok and transcript.finished):
                # Standard output is JSON, which would only clutter the reason.
                reason = failure_reason(replace(completed, stdout=""), timeout)
                reason = "it ended without a result" if completed.ok else reason
                transcript = replace(transcript, refusal=Refusal(reason))
            return _with_edits(site, completed, transcript)


def _with_edits(site: EditSite, completed: Completed, transcript: Transcript) -> _Attempt:
    try:
        candidate = site.candidate if transcript.refusal else site.snapshot()
    except ProposalFailed as failure:
        # A change that is too large has still been paid for.
        candidate, transcript = site.candidate, replace(transcript, refusal=Refusal(str(failure)))
    return _Attempt(completed, transcript, candidate)


def _cost_of_failure(completed: Completed, transcript: Transcript, brief: Brief) -> float:
    """A timeout that hides its cost is charged as the dearest attempt yet, so the budget holds."""
    if transcript.cost is None and completed.timed_out and brief.cost_left is not None:
        return max(
            (t.cost for t in brief.history if t.source.startswith(Agent.source)), default=0.0
        )
    return transcript.cost or 0.0
