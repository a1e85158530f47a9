"""Credit for checks, test by test."""

from collections.abc import Mapping
from dataclasses import replace

from fitness.core.limits import MAX_FEEDBACK_CHARS
from fitness.core.reading import CheckResult
from fitness.core.values import clip, one_line


def reconcile(result: CheckResult, known: CheckResult | None) -> CheckResult:
    """`result` held to the tests that `known` ran: one that vanished or is newly skipped fails.

    New tests earn nothing, unless the known ones could not all be collected.
    """
    if known is None or not known.tests:
        return result
    tests = {} if known.complete else dict(result.tests)
    evaded = []
    for test, before in known.tests.items():
        now = result.tests.get(test, "skipped")
        if before == "skipped":
            tests[test] = before
        elif now == "skipped":
            tests[test] = "failed"
            evaded.append(test)
        else:
            tests[test] = now
    output = result.output
    if evaded and (result.passed or result.tests):
        names = one_line(", ".join(evaded), 300)
        output += f"\n{len(evaded)} vanished or newly skipped, which counts as failing: {names}"
    passed = result.passed and "failed" not in tests.values()
    complete = known.complete or result.complete
    return CheckResult(passed, clip(output, MAX_FEEDBACK_CHARS), tests, complete)


def credit(result: CheckResult) -> float:
    """The share of tests passed. Only a check that passes earns 1."""
    outcomes = [outcome for outcome in result.tests.values() if outcome != "skipped"]
    if result.passed and "failed" not in outcomes:
        return 1.0
    unexplained_failure = "failed" not in outcomes
    return outcomes.count("passed") / (len(outcomes) + unexplained_failure)


def red(results: Mapping[str, CheckResult]) -> list[str]:
    return [name for name, result in results.items() if not result.passed]


def red_output(results: Mapping[str, CheckResult]) -> str:
    """What the failing checks printed."""
    failing = red(results)
    share = max(200, MAX_FEEDBACK_CHARS // max(1, len(failing)))
    text = "\n".join(f"{name}: {clip(results[name].output.strip(), share)}" for name in failing)
    return clip(text, MAX_FEEDBACK_CHARS)


def without_passing_tests(results: Mapping[str, CheckResult]) -> dict[str, CheckResult]:
    """Smaller results, for trials that no later one is held to."""
    return {
        name: replace(result, tests={t: o for t, o in result.tests.items() if o == "failed"})
        for name, result in results.items()
    }
