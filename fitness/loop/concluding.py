"""The end of a run: fresh readings that selected nothing, the held-out gate, and the verdict."""

from dataclasses import replace

from fitness.core import events
from fitness.core.candidate import candidate_key
from fitness.core.checks import red
from fitness.core.composite import Fitness
from fitness.core.confirmation import Confirmation, confirm, next_confirmation
from fitness.core.gaming import suspect
from fitness.core.reading import Reading
from fitness.core.stopping import StopReason
from fitness.core.values import format_number, one_line
from fitness.core.verdict import Findings, Gain, decide_verdict
from fitness.loop.caveats import coverage, sub_goals
from fitness.loop.gate import Gate
from fitness.loop.session import Session, problem_of, standing_of
from fitness.loop.steps import Steps
from fitness.system.secrets import mask_secrets

_FAILURES_TOLERATED = 3
_FEWEST_READINGS = 4


def conclude(session: Session, stop_reason: StopReason, detail: str = "") -> Steps[events.Finished]:
    """What the run may claim as it stands. The caller records it, if the run is to end."""
    state = session.state
    yield from _take_confirmations(session)
    judged = _confirmation(session, state.judged_by)
    final = _confirmation(session, state.fitness) if state.redefined else judged
    definition = state.judged_by.relative_to(judged.baseline)
    best, baseline = definition(judged.best), definition(judged.baseline)
    findings, claims, instrument_only = _findings(session, judged)
    held_out_gain, vetoes, suspicion = yield from _gate(session, judged.gain, findings)
    findings = replace(findings, vetoes=vetoes)
    verdict = decide_verdict(findings)
    fitness = state.fitness.relative_to(final.baseline)
    before, after = _confirmations(session)
    return events.Finished(
        stop_reason=stop_reason,
        detail=detail,
        verdict=verdict,
        gain=judged.gain,
        gain_by_component=best.deltas(baseline),
        baseline=standing_of(fitness, final.baseline, final.baseline_feasible, len(before)),
        best=standing_of(fitness, final.best, final.feasible, len(after)),
        redefined_gain=final.gain if state.redefined else None,
        instrument_only=instrument_only and verdict.succeeded,
        reasons=[*findings.unmet, *vetoes, *claims],
        covers=coverage(session, len(after)),
        held_out_gain=held_out_gain,
        suspicion=suspicion,
        sub_goals=[] if verdict.succeeded else sub_goals(state, best, definition),
    )


def _keys(session: Session) -> tuple[str, str]:
    epoch = session.state.epoch
    return candidate_key(epoch.baseline.candidate), candidate_key(epoch.incumbent.candidate)


def _confirmations(session: Session) -> tuple[list[Reading], list[Reading]]:
    taken = session.state.epoch.confirmations
    before, after = ([r for r in taken.get(key, []) if not r.error] for key in _keys(session))
    return before, after


def _confirmation(session: Session, fitness: Fitness) -> Confirmation:
    return confirm(session.referee, fitness, *_keys(session), *_confirmations(session))


def _take_confirmations(session: Session) -> Steps[None]:
    epoch, keys = session.state.epoch, _keys(session)
    candidates = dict(zip(keys, (epoch.baseline.candidate, epoch.incumbent.candidate), strict=True))
    for_the_gate = int(Gate(session).held_out.measure is not None)
    failures = 0
    while failures < _FAILURES_TOLERATED:
        before, after = _confirmations(session)
        overtime = _FEWEST_READINGS - len(before) - len(after)
        left = session.budget().readings_left(for_the_gate, overtime=overtime)
        read = next_confirmation(
            session.referee, *keys, before, after, readings_left=left, target=session.goal.target
        )
        if read is None or left == 0:
            return
        in_pairs = session.width > 1 and len(before) == len(after) and left != 1
        # A seed on which a candidate crashes would be asked for again and again.
        seed = (read.seed + failures) % 2**31
        wanted = candidates if in_pairs else [read.key]
        jobs = [session.job("measure", candidates[key], seed) for key in wanted]
        results = yield from session.perform(jobs, "confirm")
        failures += any(problem_of(result) for result in results)


def _findings(session: Session, judged: Confirmation) -> tuple[Findings, list[str], bool]:
    """The facts on the visible side, what they show in words, and if only the ruler gained."""
    state, target = session.state, session.goal.target
    unmet = [f"the floor check {name} is red" for name in red(state.floor)]
    unmet += [f"the check {name} fails" for name in state.fitness.checks if judged.best[name] < 1]
    if not judged.feasible:
        broken = state.judged_by(judged.best).broken
        unmet += [
            f"{name} is {format_number(judged.best[name])}, and must be {limit}"
            for name, limit in broken.items()
        ] or ["a hard limit is not met beyond noise"]
    reached = state.check_only or (target is not None and judged.best_low >= target - 1e-9)
    opened = state.epoch.opened
    was_feasible = judged.baseline_feasible and bool(opened and opened.baseline_floor_green)
    claims = []
    if state.instrument_first:
        reached = False
        claims.append(
            f"the instrument's evidence is {state.instrument.evidence:.0f}, under the threshold "
            f"of {state.rules.threshold:g}, so its readings of the target cannot be trusted"
        )
    elif reached and not unmet:
        claims.append("every check passes" if state.check_only else "the target is confirmed")
    elif target is not None and not reached:
        claims.append(f"the target of {target:g} is not confirmed")
    target_gained = judged.gain.low > 0 or not (was_feasible or unmet)
    if judged.gain.low > 0:
        claims.append("fresh readings confirm the gain")
    elif target_gained:
        claims.append("the start broke a hard limit or the floor, and the result does not")
    elif state.epoch.incumbent.number and judged.gain.low < judged.gain.high:
        claims.append("fresh readings cannot tell the best candidate from the baseline")
    elif not reached:
        claims.append("nothing scored better than the baseline")
    # In open mode, the result can be worse than the start by the user's own definition.
    no_worse = judged.gain.high >= 0
    instrument_only = state.calibrated_by_a_trial and no_worse and not (target_gained or reached)
    if instrument_only:
        claims.append("instrument only: the instrument improved, and the target did not")
    return Findings(unmet, reached, target_gained or instrument_only), claims, instrument_only


def _gate(
    session: Session, visible: Gain, findings: Findings
) -> Steps[tuple[Gain | None, list[str], str]]:
    """The held-out gain, the vetoes, and the suspected way of gaming."""
    gate, epoch = Gate(session), session.state.epoch
    vetoes = []
    if failing := (yield from gate.check(epoch.incumbent.number, epoch.incumbent.candidate)):
        vetoes.append(f"{len(failing)} of {len(gate.held_out.checks)} held-out checks fail")
    gain = None
    if gate.held_out.measure is not None:
        gain = yield from gate.gain()
        if gain is None:
            vetoes.append("the best candidate cannot be measured on the held-out data")
        elif visible.low > 0 and gain.high < visible.estimate / 2:
            vetoes.append(
                f"the held-out gain, {gain.estimate:+.2f}, is under half the visible gain, "
                f"{visible.estimate:+.2f}"
            )
    if not decide_verdict(findings).succeeded or not (vetoes or gate.held_out.judge):
        return gain, vetoes, ""
    diff = mask_secrets(session.workspace.diff(epoch.baseline.candidate, epoch.incumbent.candidate))
    if vetoes:
        return gain, vetoes, suspect(diff, session.state.trials) if diff else ""
    judgement = yield from gate.judge(diff)
    if judgement.passed:
        return gain, [], ""
    said = one_line(judgement.output, 400)
    suspicion = f"as the judge says: {said}" if said else suspect(diff, session.state.trials)
    return gain, ["the judge vetoed the result"], suspicion
