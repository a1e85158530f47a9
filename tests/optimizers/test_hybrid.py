import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from proposer_rig import MORE_X, brief_after, quietly

from fitness import Goal, Proposal, Stop
from fitness.core.errors import ConfigError
from fitness.core.goal import Action
from fitness.core.proposal import ProposalFailed
from fitness.core.reading import CheckResult
from fitness.optimizers import Catalog, Hybrid, Reflect, Search


def stepper(name, step):
    """Changes x by `step(trial number)`."""

    def propose(brief):
        return Proposal({"x": brief.best["x"] + step(brief.number), "trial": brief.number}, name)

    propose.__name__ = name
    return propose


def sources(*members, trials):
    goal, stop = Goal(lambda c: {"x": c["x"]}, MORE_X), Stop(trials=trials, patience=None)
    return [trial.source for trial in quietly(goal, Hybrid(*members), {"x": 0}, stop=stop).trials]


def test_trials_follow_the_gains_and_the_other_is_still_tried():
    early = stepper("early", lambda number: 0.5 if number <= 40 else -1)
    late = stepper("late", lambda number: -1 if number <= 40 else 0.5)
    used = sources(late, early, trials=100)
    assert used[:2] == ["late", "early"]
    assert 29 <= used[:40].count("early") <= 37
    assert 29 <= used[60:].count("late") <= 37


def test_the_size_of_the_gains_counts_and_not_their_number():
    tiny, rare = stepper("tiny", lambda _: 0.01), stepper("rare", lambda n: -1 if n % 3 < 1 else 1)
    assert sources(tiny, rare, trials=60).count("rare") > 42


def test_a_long_plateau_evens_the_shares():
    once = stepper("once", lambda number: 9 if number == 1 else -1)
    assert 17 <= sources(once, stepper("never", lambda _: -1), trials=100)[60:].count("once") <= 23


def test_the_others_carry_on_when_one_is_out_of_ideas():
    assert sources(lambda _: None, stepper("busy", lambda _: 1), trials=5) == ["busy"] * 5
    assert Hybrid(lambda _: None, lambda _: None).propose(brief_after()) is None


@pytest.mark.parametrize(
    "state", [{"instrument_first": True}, {"floor": {"tests": CheckResult(False)}}]
)
def test_a_search_sits_out_a_repair(state):
    hybrid = Hybrid(Search({"x": FloatDistribution(0, 1)}), stepper("agent", lambda _: 1))
    briefs = [brief_after(candidate={"x": 0.5}, number=n, **state) for n in range(1, 20)]
    assert {hybrid.propose(brief).source for brief in briefs} == {"agent"}


def test_a_search_and_a_model_improve_one_candidate_together():
    def measure(c):
        return {"x": 40 * c["rate"] + 10 * ["plain", "bold"].index(c["font"]) + len(c["prompt"])}

    def model(prompt):
        return prompt.split("<current_text>\n")[1].split("\n")[0] + "!"

    space = {"rate": FloatDistribution(0, 1), "font": CategoricalDistribution(["plain", "bold"])}
    hybrid = Hybrid(Reflect(model), Search(space))
    start = {"rate": 0.1, "font": "plain", "prompt": "Go"}
    run = quietly(Goal(measure, MORE_X), hybrid, start, stop=Stop(trials=14))
    assert hybrid.space == space
    assert {trial.source for trial in run.trials if trial.status == "kept"} == {"reflect", "search"}
    assert "failed" not in [trial.status for trial in run.trials]
    assert run.best.candidate["prompt"].endswith("!") and run.best.candidate["rate"] > 0.1


def test_members_of_one_kind_are_told_apart_even_when_they_fail():
    def failing(brief):
        raise ProposalFailed("no")

    with pytest.raises(ProposalFailed) as failure:
        Hybrid(failing, Hybrid(failing)).propose(brief_after(number=2))
    assert failure.value.source == "failing-2"


@pytest.mark.parametrize(
    ("spendings", "expected"),
    [(["free", "free"], "free"), (["free", "reported"], "reported"), (["reported", "why"], "why")],
)
def test_spending_is_that_of_the_least_known_member(spendings, expected):
    members = [SimpleNamespace(propose=print, spending=spending) for spending in spendings]
    assert Hybrid(*members).spending == expected


def test_workers_that_ask_at_once_take_turns_and_get_different_proposals():
    inside = Counter()

    def slowly(candidate, name):
        inside["now"] += 1
        time.sleep(0.01)
        inside["most"] = max(inside["most"], inside["now"])
        inside["now"] -= 1
        return {name: 1}

    catalog = Catalog([Action(name, 1, lambda c, n=name: slowly(c, n)) for name in "abcd"])
    hybrid = Hybrid(catalog, SimpleNamespace(propose=lambda _: None, concurrent=True))
    with ThreadPoolExecutor(4) as pool:
        proposals = pool.map(hybrid.propose, [brief_after(number=n) for n in range(1, 5)])
    assert sorted(proposal.action for proposal in proposals) == list("abcd")
    assert hybrid.concurrent and inside["most"] == 1


@pytest.mark.parametrize("members", [(), ([print],), (Catalog,), (lambda _: {"x": 1},)])
def test_what_is_no_optimizer_is_refused(members):
    with pytest.raises(ConfigError):
        Hybrid(*members).propose(brief_after())
