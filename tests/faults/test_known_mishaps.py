"""What has cost the users of such loops a night. docs/reliability.md lists the other tests."""

import os
import random
import sys

from fault_rig import NAME, Launch, Night, only_in_full
from mlflow_rig import assert_exactly_once, client_of
from toy_goals import POINTS, QUIET, run_script, statuses

from fitness import Goal, Project, Stop, load, optimize
from fitness.core.limits import MAX_BRIEF_BYTES
from fitness.core.proposal import ProposalFailed


def test_a_change_of_seed_alone_is_hardly_ever_kept_and_never_a_gain():
    def measure(candidate, seed):
        return {"x": random.Random(f"{candidate['seed']} {seed}").gauss(50, 2)}

    candidates = [{"seed": number} for number in range(1, 41)]
    run = run_script(*candidates, goal=Goal(measure, POINTS), start={"seed": 0})
    assert statuses(run).count("kept") <= 2
    assert run.verdict == "EXHAUSTED"


def test_a_lucky_score_does_not_block_all_progress():
    luck = [12]

    def measure(candidate, seed):
        noise = random.Random(f"{candidate['x']} {seed}").gauss(0, 1)
        return {"x": candidate["x"] + noise + (luck.pop() if luck and candidate["x"] == 20 else 0)}

    run = run_script(20, 25, 26, 27, 28, goal=Goal(measure, POINTS))
    assert not luck
    assert run.best.candidate["x"] >= 25


def test_an_agent_that_always_crashes_is_asked_ever_more_slowly_and_every_try_counts():
    def propose(brief):
        raise ProposalFailed("it crashed")

    goal = Goal(lambda candidate: 1, POINTS)
    run = optimize(goal, propose, {"x": 1}, stop=Stop(trials=3), **QUIET)
    assert (statuses(run), run.stop_reason) == (["failed"] * 3, "trials")
    first, second, third = (proposal.elapsed for proposal in run.state.proposals.values())
    assert second - first >= 0.24
    assert third - second >= 0.49


_DEADLY = """
import os
from toy_goals import POINTS, Goal, run_script
goal = Goal(lambda candidate: os._exit(9) if candidate["x"] == 30 else candidate["x"], POINTS)
run_script(20, 30, 40, name="f", goal=goal)
"""


def test_a_trial_that_kills_the_process_does_not_stay_active_for_ever(tmp_path):
    codes, env = [], {"PYTHONPATH": os.pathsep.join(sys.path)}
    for _ in range(4):
        with Launch([sys.executable, "-c", _DEADLY], tmp_path, env) as launch:
            codes.append(launch.wait())
    assert codes == [9, 9, 9, 0]
    assert statuses(load("f")) == ["kept", "failed", "kept"]


def test_each_trial_has_a_fresh_agent_and_a_bounded_brief(tmp_path):
    agent = """
        [ -e "$TMPDIR/context" ] && exit 1
        cat > "$TMPDIR/context"
        yes "a long day" | head -20000
        echo "ACTION: $(wc -c < "$TMPDIR/context")"
        { echo $((10 + FITNESS_TRIAL)); seq $FITNESS_TRIAL 3 90000; } > value
    """
    scorer = 'seq 50000; echo "points: $(head -1 value)"'
    night = Night(tmp_path / "p", files={"agent.sh": agent, "score.sh": scorer})
    run = Project(night.folder).optimize(trials=3, **QUIET)
    assert statuses(run) == ["kept"] * 3
    assert all(0 < int(trial.action) <= MAX_BRIEF_BYTES for trial in run.trials)


@only_in_full
def test_an_inherited_mlflow_run_id_overwrites_nothing(tmp_path):
    uri = f"sqlite:///{tmp_path}/users.db"
    client = client_of(uri)
    theirs = client.get_run(client.create_run("0").info.run_id)
    env = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_RUN_ID": theirs.info.run_id, "FITNESS_TRACKING": "1"}
    scorer = '[ -z "$MLFLOW_RUN_ID" ] && echo "points: $(cat value)"'
    night = Night(tmp_path / "p", files={"score.sh": scorer}, **env)
    night.finish()
    assert_exactly_once(uri, night.store.read(NAME))
    assert client.get_run(theirs.info.run_id).to_dictionary() == theirs.to_dictionary()
