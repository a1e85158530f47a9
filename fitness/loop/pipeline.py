"""One trial, from its recorded proposal to its decision.

authorize -> reset, preflight -> floor -> measure -> decide -> record
"""

from fitness.core import events
from fitness.core.authority import Authorization, authorize
from fitness.core.candidate import candidate_key
from fitness.core.composite import Fitness
from fitness.core.trial import Changed, Status
from fitness.loop.attempt import Attempt
from fitness.loop.epochs import open_epoch
from fitness.loop.gate import Gate
from fitness.loop.ruler_trials import try_definition, try_instrument
from fitness.loop.session import Session
from fitness.loop.steps import Alone, Steps
from fitness.loop.target_trials import try_target

_CRASHES_TOLERATED = 2


def run_trial(session: Session, proposal: events.Proposed) -> Steps[None]:
    attempt = Attempt(session, proposal)
    decision = yield from _decide(attempt)
    if session.ruler_was_edited():
        return  # Its readings may come from either ruler, so it is tried again under the new one.
    session.record(decision)
    if not session.state.epoch.opened:
        yield from open_epoch(session)
    elif decision.status is Status.KEPT and session.readings_left(proposal.number) != 0:
        yield from Gate(session).measure(attempt.candidate)


def _decide(attempt: Attempt) -> Steps[events.Decided]:
    session, proposal = attempt.session, attempt.proposal
    if proposal.failure:
        return attempt.failed(proposal.failure, proposal.output, "optimizer")
    if session.state.crashes.get(proposal.number, 0) > _CRASHES_TOLERATED:
        return attempt.failed("the whole process died each time that it was measured")
    definition = Fitness.from_record(proposal.fitness) if proposal.fitness else None
    definitions = (session.state.fitness, definition) if definition else None
    rules = session.state.rules
    allowed = authorize(
        session.goal.authority, rules.mode, attempt.seen, attempt.candidate, definitions
    )
    attempt.changed = allowed.changed
    if refusal := proposal.refusal or allowed.refusal or _untimely(session, allowed):
        return attempt.decided(Status.REJECTED, refusal)
    if allowed.needs_review and not proposal.approves:
        return attempt.decided(Status.PENDING, allowed.needs_review)
    if allowed.changed is not Changed.TARGET:
        yield Alone()
    if not attempt.rebase():
        return attempt.failed("it conflicts with a change that was kept in the meantime")
    if definition:
        return try_definition(attempt, definition)
    earlier = session.state.epoch.settled.get(candidate_key(attempt.candidate))
    if earlier is not None:
        which = f"trial {earlier}" if earlier else "the baseline"
        return attempt.decided(Status.REJECTED, f"it is the same candidate as {which}")
    if allowed.changed is Changed.INSTRUMENT:
        return (yield from try_instrument(attempt))
    return (yield from try_target(attempt, allowed))


def _untimely(session: Session, allowed: Authorization) -> str:
    state = session.state
    if allowed.changed is Changed.INSTRUMENT and state.instrument.evidence is None:
        return "there are no references or calibration to judge a change to the instrument by"
    if allowed.changed is not Changed.INSTRUMENT and state.instrument_first:
        return (
            f"instrument first: its evidence is {state.instrument.evidence:.0f}, under the "
            f"threshold of {state.rules.threshold:g}, so only instrument trials are accepted"
        )
    return ""
