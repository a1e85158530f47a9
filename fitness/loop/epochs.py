"""Opens an epoch: the instrument is scored, and baseline and incumbent are read under it."""

from fitness.core import events
from fitness.core.candidate import Candidate, candidate_key
from fitness.core.checks import red
from fitness.core.errors import BrokenEnvironment
from fitness.core.keep_rule import Read, Ruling
from fitness.core.trial import Status
from fitness.loop.apparatus import Result
from fitness.loop.calibration import Calibrator
from fitness.loop.contest import Take, contest, learn_noise
from fitness.loop.gate import Gate
from fitness.loop.session import Session, output_of, problem_of, standing_of
from fitness.loop.steps import Steps


def read_baseline(session: Session) -> Steps[Result]:
    """The first reading, with the floor. A baseline that cannot be read ends the run."""
    start = session.state.epoch.baseline.candidate
    read = session.referee.opening(candidate_key(start), None)
    job = session.job("measure", start, read.seed if read else 0, floor={}, checks={})
    [result] = yield from session.insist([job], "compare")
    if problem := problem_of(result):
        output = output_of(result).strip()
        shown = f"\n\n{output}\n" if output and output not in problem else ""
        if not start and session.goal.workspace is None:
            shown += "\nThe starting candidate is empty. If it needs values, give start={...}."
        raise BrokenEnvironment(
            f"The baseline cannot be read: {problem}{shown}\n"
            "Nothing can be compared until the starting point measures. Fix that, then run again."
        )
    return result


def open_epoch(session: Session) -> Steps[None]:
    epoch, gate = session.state.epoch, Gate(session)
    start = epoch.baseline.candidate
    base = candidate_key(start)
    first = yield from read_baseline(session)
    candidates = {base: start, candidate_key(epoch.incumbent.candidate): epoch.incumbent.candidate}

    def take(read: Read) -> Steps[Result]:
        job = session.job("measure", candidates[read.key], read.seed, checks=first.checks)
        return session.read(job, "compare")

    yield from gate.measure_baseline()
    evidence = yield from Calibrator(session).assess(start)
    number, leader, result = 0, start, first
    if len(candidates) > 1 and (defended := (yield from _defend(session, first, take))):
        number, leader, result = epoch.incumbent.number, epoch.incumbent.candidate, defended
    yield from learn_noise(lambda: session.referee, base, take, session.readings_left)
    yield from gate.check(0, start)
    yield from gate.check(number, leader)
    referee = session.referee
    fitness = epoch.fitness.relative_to(referee.estimate(base))

    def standing(candidate: Candidate) -> events.Standing:
        key = candidate_key(candidate)
        return standing_of(
            fitness, referee.estimate(key), referee.feasible(key), referee.count(key)
        )

    opened = events.Opened(
        fitness=fitness.to_record(),
        baseline=standing(start),
        incumbent=standing(leader),
        incumbent_number=number,
        instrument=session.instrument_score(evidence),
        floor=result.floor,
        checks=result.checks,
        baseline_floor_green=not red(first.floor),
        feedback=output_of(first),
        noise=dict(referee.noise),
        score_noise=referee.score_noise,
    )
    session.record(opened)


def _defend(session: Session, first: Result, take: Take) -> Steps[Result | None]:
    """The incumbent's result under the new ruler, unless the baseline now does better."""
    epoch = session.state.epoch
    candidate = epoch.incumbent.candidate
    ours, base = candidate_key(candidate), candidate_key(epoch.baseline.candidate)
    seed = first.reading.seed if first.reading else 0
    job = session.job("measure", candidate, seed, floor=first.floor, checks=first.checks)
    [result] = yield from session.insist([job], "compare")
    if problem_of(result) or len(red(result.floor)) > len(red(first.floor)):
        return None
    if len(red(result.floor)) < len(red(first.floor)):
        return result
    yield from learn_noise(lambda: session.referee, base, take, session.readings_left)
    ruling = yield from contest(
        lambda: session.referee, ours, base, take, lambda: (session.readings_left(), None)
    )
    if not isinstance(ruling, Ruling):
        return result  # It has been read, and failed repeats do not show the baseline to be better.
    behind = session.fitness(ruling.challenger).rank < session.fitness(ruling.incumbent).rank
    return None if ruling.status is Status.REVERTED and behind else result


def reread_incumbent(session: Session) -> Steps[None]:
    """On resume: a reading that no noise explains means that the ruler has changed unseen."""
    candidate = session.state.epoch.incumbent.candidate
    key = candidate_key(candidate)
    if session.readings_left() == 0:
        return
    job = session.job("measure", candidate, session.referee.recheck(key).seed)
    result = yield from session.read(job, "probe")
    if problem_of(result):
        result = yield from session.read(job, "probe")
    if result.reading is None or result.reading.error:
        raise BrokenEnvironment(
            f"The best candidate so far can no longer be read: {problem_of(result)}\n\n"
            f"{output_of(result).strip()}\nFix that, then run again to resume."
        )
    if not session.referee.consistent(key, result.reading):
        reason = "the incumbent reads differently than before"
        session.record(events.RulerChanged(reason=reason, fingerprint=session.state.fingerprint))
