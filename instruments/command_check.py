"""A shell command as a check."""

from dataclasses import dataclass, replace

from fitness.core.candidate import digest
from fitness.core.errors import UnusableReading
from fitness.core.limits import MAX_FEEDBACK_CHARS
from fitness.core.protocols import Completed, Site
from fitness.core.reading import CheckResult
from fitness.core.values import clip
from fitness.instruments.junit import PYTEST_NOTICE, Reports
from fitness.instruments.placeholders import command_inputs, fill_placeholders
from fitness.system.output import plain_text, shown_output
from fitness.system.process import failure_reason
from fitness.system.secrets import mask_secrets


@dataclass(frozen=True)
class CommandCheck:
    """Passes if the command exits with 0."""

    command: str

    def fingerprint(self) -> str:
        return digest(self.command)

    def run(self, site: Site, timeout: float | None, stdin: str = "") -> CheckResult:
        parameters, env, folder = command_inputs(site)
        try:
            command = fill_placeholders(self.command, parameters)
        except UnusableReading as problem:
            return CheckResult(False, str(problem), complete=False)
        reports = Reports(site, command, folder)
        with reports.listening() as asking:
            completed = site.run(command, env=env | asking, stdin=stdin, timeout=timeout)
        stdout = plain_text(completed.stdout)
        tests, collected = reports.outcomes(stdout)
        if mask_secrets(names := "\n".join(tests)) != names:
            tests = {mask_secrets(name): outcome for name, outcome in tests.items()}
        # A failure that no test accounts for means that the run broke off, or never began.
        broke_off = not completed.ok and (completed.timed_out or "failed" not in tests.values())
        output = _output(replace(completed, stdout=PYTEST_NOTICE.sub("", stdout)), timeout)
        return CheckResult(completed.ok, output, tests, complete=collected and not broke_off)


def _output(completed: Completed, timeout: float | None) -> str:
    output = shown_output(completed)
    if completed.timed_out or not (output or completed.ok):
        return clip(f"{output}\n{failure_reason(completed, timeout)}".strip(), MAX_FEEDBACK_CHARS)
    return output
