"""Decides a change to the ruler: the instrument or the definition. Neither is ever a gain."""

from fitness.core import events
from fitness.core.candidate import candidate_key
from fitness.core.composite import Fitness
from fitness.core.errors import UnusableReading
from fitness.core.trial import Status
from fitness.loop.attempt import Attempt
from fitness.loop.calibration import REOPENING_READINGS, Calibrator
from fitness.loop.gate import Gate
from fitness.loop.session import problem_of, standing_of
from fitness.loop.steps import Steps

_TOO_COSTLY = "too little budget is left to read baseline and incumbent under a new ruler"


def try_definition(attempt: Attempt, definition: Fitness) -> events.Decided:
    session, epoch = attempt.session, attempt.session.state.epoch
    try:
        anchored = definition.relative_to(epoch.baseline.metrics)
        anchored(epoch.baseline.metrics)
        standing = standing_of(anchored, epoch.incumbent.metrics)
    except UnusableReading as error:
        return attempt.decided(Status.REJECTED, f"the new definition cannot be scored: {error}")
    if not Gate(session).can_score(anchored):
        reason = "the new definition cannot be scored on the held-out data"
        return attempt.decided(Status.REJECTED, reason)
    if not _affordable(attempt, 0):
        return attempt.decided(Status.INCONCLUSIVE, _TOO_COSTLY)
    return attempt.decided(
        Status.KEPT,
        "the new definition is valid; it starts an epoch, and is no gain in itself",
        standing=standing,
        delta=0.0,
        deltas=dict.fromkeys(anchored.shares, 0.0),
        noise=session.state.noise,
        score_noise=session.state.score_noise,
    )


def try_instrument(attempt: Attempt) -> Steps[events.Decided]:
    session, state = attempt.session, attempt.session.state
    calibrator = Calibrator(session, attempt.number)
    incumbent = state.epoch.incumbent.candidate
    if not _affordable(attempt, calibrator.round_size + 2):
        return attempt.decided(Status.REJECTED, _TOO_COSTLY)
    seed = session.referee.recheck(candidate_key(incumbent)).seed
    first = yield from attempt.measure_first(seed, "probe")
    if failure := attempt.floor_failure(first):
        return failure
    if first.reading is None or first.reading.error:
        return attempt.unusable(first)
    status, reason = yield from _compare(attempt, calibrator)
    start = session.goal.authority.with_instrument_of(
        state.epoch.baseline.candidate, attempt.candidate
    )
    if status is Status.KEPT and state.epoch.incumbent.number:
        job = session.job("measure", start, seed, checks={})
        [result] = yield from session.insist([job], "probe", attempt.number)
        if problem_of(result):
            return attempt.unusable(result, "it cannot read the baseline: ")
    tried, kept = calibrator.score(attempt.candidate), status is Status.KEPT
    gained = tried.value - calibrator.score(incumbent).value
    return attempt.decided(
        status,
        reason,
        standing=standing_of(session.fitness, first.reading.metrics),
        delta=0.0 if kept else None,
        deltas=dict.fromkeys(session.fitness.shares, 0.0) if kept else {},
        progress=kept and gained > state.rules.limits.min_delta,
        instrument=tried if kept else None,
        tried_instrument=tried,
        feedback="\n".join(tried.faults) or first.reading.feedback,
        noise=state.noise,
        score_noise=state.score_noise,
    )


def _compare(attempt: Attempt, calibrator: Calibrator) -> Steps[tuple[Status, str]]:
    state = attempt.session.state
    pair = (attempt.candidate, state.epoch.incumbent.candidate)
    ruling = yield from calibrator.compare("evidence", *pair)
    after, before = ruling.challenger["evidence"], ruling.incumbent["evidence"]
    moved = f"from {before:.0f} to {after:.0f}"
    if ruling.challenger["blind"] == 1:
        # Saying "all is well" agrees with every known-good reference, which can be the most.
        return Status.REVERTED, "it reads known-good and known-bad references alike"
    if ruling.status is Status.KEPT:
        return Status.KEPT, f"the instrument's evidence rose {moved}"
    if after < before:
        return Status.REVERTED, f"the instrument's evidence fell {moved}"
    if state.instrument.reliability < 100 and _affordable(attempt, 4):
        steadier = yield from calibrator.compare("reliability", *pair)
        if steadier.status is Status.KEPT:
            return Status.KEPT, "the instrument's evidence held, and its reliability rose"
        if steadier.status is Status.INCONCLUSIVE:
            return Status.INCONCLUSIVE, "it looks more reliable, but noise hides the answer"
    if ruling.status is Status.INCONCLUSIVE:
        return Status.INCONCLUSIVE, f"its evidence went {moved}, but noise hides the answer"
    return Status.REVERTED, "neither the instrument's evidence nor its reliability rose"


def _affordable(attempt: Attempt, readings: int) -> bool:
    left = attempt.session.readings_left(attempt.number)
    return left is None or left >= readings + REOPENING_READINGS
